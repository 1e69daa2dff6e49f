"""Watching production: when a figure has got worse, where, and when it has recovered."""
