"""Runs trials in threads or processes, and saves them as they end."""
