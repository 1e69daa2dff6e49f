"""Stored eval sets, and what they add to the runs that replay them."""
