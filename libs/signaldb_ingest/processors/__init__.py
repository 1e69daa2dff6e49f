"""Runs a dataset's processors on what it is sent: OTTL statements on each record, then `redact`."""

from signaldb_ingest.processors.batches import Rewriter, finished
from signaldb_ingest.processors.chain import Chain, Processing, load

__all__ = ["Chain", "Processing", "Rewriter", "finished", "load"]
