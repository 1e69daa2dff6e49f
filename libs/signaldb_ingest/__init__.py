"""Turns OTLP exports and uploaded rows into batches for a writer."""
