"""Review queues, and the judge's report."""
