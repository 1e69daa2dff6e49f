"""Statistical tests and intervals, which know nothing of runs."""
