"""Runs: finding, uploading, exporting and changing them."""
