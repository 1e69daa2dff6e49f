"""Finds secrets in text and in nested values, and takes them out."""
