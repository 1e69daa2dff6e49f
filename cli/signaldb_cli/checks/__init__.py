"""Comparing and gating from the command line, and the conditions on a run's figures."""
