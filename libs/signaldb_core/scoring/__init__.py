"""One run under the pass rule: its verdicts, trials, cells, figures and usage."""
