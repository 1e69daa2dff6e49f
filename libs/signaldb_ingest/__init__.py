"""Turns OTLP exports and uploaded rows into batches for a writer."""

__all__: list[str] = []
