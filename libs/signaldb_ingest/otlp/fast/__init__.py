"""Reads ordinary protobuf records with NumPy. It has no rules of its own, and must equal `otlp.rows`."""
