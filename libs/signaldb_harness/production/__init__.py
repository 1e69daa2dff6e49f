"""Scores production traces afterwards, on the user's machine."""
