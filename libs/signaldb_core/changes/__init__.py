"""What changed between two runs, and what their regressed cases have in common. No model is called."""
