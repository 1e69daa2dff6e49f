"""Stored eval sets and their versions."""
