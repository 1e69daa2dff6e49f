"""Runs lined up case by case, and what changed between two."""
