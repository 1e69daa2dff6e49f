"""Monitors and their alerts: what is stored of them, and the work of keeping them up to date."""
