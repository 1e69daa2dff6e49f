"""Runs a dataset's processors on what it is sent: OTTL statements on each record, then `redact`."""
