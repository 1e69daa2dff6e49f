"""Calls to language models, for tasks and judges."""
