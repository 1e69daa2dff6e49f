"""Turns OTLP exports and uploaded rows into batches for a writer."""

from signaldb_ingest.otlp.export import read_export
from signaldb_ingest.rate_limiter import RateLimiter
from signaldb_ingest.writer import Writer

__all__ = ["RateLimiter", "Writer", "read_export"]
