"""Agents and evaluators over time."""
