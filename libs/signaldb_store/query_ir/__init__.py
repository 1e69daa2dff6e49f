"""Compiles Query IR documents to SQL that means the same on both engines, with every value bound."""

from signaldb_store.engines.sql import bounded
from signaldb_store.query_ir.queries import Queries
from signaldb_store.query_ir.sources import ResultLayout
from signaldb_store.query_ir.spans import matching_spans

__all__ = ["Queries", "ResultLayout", "bounded", "matching_spans"]
