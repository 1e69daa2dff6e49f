"""How batches become rows, and how rows go again."""
