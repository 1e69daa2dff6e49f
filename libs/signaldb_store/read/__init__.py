"""Reads runs, results and spans."""
