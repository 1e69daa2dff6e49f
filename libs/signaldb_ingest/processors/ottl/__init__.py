"""The subset of the OpenTelemetry Transformation Language that processors are written in."""

from signaldb_ingest.processors.ottl.compiler import Statement, compile_statement
from signaldb_ingest.processors.ottl.differences import refuse_differences
from signaldb_ingest.processors.ottl.runtime import Budget, StatementFailure, Subject
from signaldb_ingest.processors.ottl.syntax import BadStatement

__all__ = [
    "BadStatement",
    "Budget",
    "Statement",
    "StatementFailure",
    "Subject",
    "compile_statement",
    "refuse_differences",
]
