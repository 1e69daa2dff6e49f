"""Finds the cases that may be faults of their eval set."""
