"""The parts of a record that statements can read and write."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from opentelemetry.proto.logs.v1.logs_pb2 import SeverityNumber
from opentelemetry.proto.trace.v1 import trace_pb2

from signaldb_core.models.ingests import PROCESSOR_FAILED
from signaldb_core.redaction.redactor import FIELD_MARK
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes
from signaldb_ingest.processors.ottl.runtime import Getter, StatementFailure, Subject, type_name
from signaldb_ingest.processors.ottl.syntax import BadStatement, Node, unknown, unquote

CONSTANTS: dict[str, Any] = {
    "true": True,
    "false": False,
    "nil": None,
    **dict(SeverityNumber.items()),
    **dict(trace_pb2.Span.SpanKind.items()),
    **dict(trace_pb2.Status.StatusCode.items()),
}

_COLUMNS = {key: column.name for key, column in known.RESULT_COLUMNS.items()}
_ERROR_KEY = "error.type"

# Each path's holder in a `Subject`, its field there, and what that holds.
_SHARED: dict[str, tuple[str, str, Any]] = {
    "attributes": ("record", "attributes", dict),
    "resource.attributes": ("origin", "resource", dict),
    "instrumentation_scope.attributes": ("origin", "scope_attributes", dict),
    "instrumentation_scope.name": ("origin", "scope_name", str),
    "instrumentation_scope.version": ("origin", "scope_version", str),
}
_PATHS = {
    "metrics": _SHARED,
    "traces": _SHARED
    | {
        "span.attributes": ("record", "attributes", dict),
        "span.name": ("record", "name", str),
        "span.kind": ("record", "kind", range(6)),
        "span.status.code": ("record", "status_code", range(3)),
        "span.status.message": ("record", "status_message", str),
    },
    "logs": _SHARED
    | {
        "log.attributes": ("record", "attributes", dict),
        "log.body": ("record", "body", object),
        "body": ("record", "body", object),
        "log.severity_text": ("record", "severity_text", str),
        "log.severity_number": ("record", "severity_number", range(25)),
    },
}


@dataclass(frozen=True, slots=True)
class Path:
    """A part of a record. `clear` removes its value, and says whether there was one."""

    get: Getter
    put: Callable[[Subject, Any], None]
    clear: Callable[[Subject], bool]
    is_map: bool
    in_origin: bool


def resolve(node: Node, signal: str) -> Path:
    name, *keys = node.children
    if name not in _PATHS[signal]:
        raise unknown(f"{signal} path", name, _PATHS[signal], node)
    holder, field, holds = _PATHS[signal][name]
    get, holder_of = attrgetter(f"{holder}.{field}"), attrgetter(holder)
    if keys and holds is not dict:
        raise BadStatement(f"`{name}` has no keys: only attributes do", keys[0].start_pos)
    if keys[1:]:
        raise BadStatement("nested paths are not supported: give one key", keys[1].start_pos)
    if keys:
        key = unquote(keys[0])

        def put_key(subject: Subject, value: Any) -> None:
            attributes = get(subject)
            subject.budget.replace(attributes.get(key), value)
            if key not in attributes:
                subject.budget.replace("", key)
            attributes[key] = value

        def clear_key(subject: Subject) -> bool:
            return _remove(get(subject), key)

        return Path(lambda subject: get(subject).get(key), put_key, clear_key, False, holder == "origin")

    def put(subject: Subject, value: Any) -> None:
        if holds is str and not isinstance(value, str):
            raise StatementFailure(f"{name} takes text, not {type_name(value)}")
        if isinstance(holds, range) and (type(value) is not int or value not in holds):
            raise StatementFailure(f"{name} takes a whole number from 0 to {holds[-1]}")
        subject.budget.replace(get(subject), value)
        setattr(holder_of(subject), field, value)

    def clear(subject: Subject) -> bool:
        # A kind, status or severity can hold no secret, and a span that failed must stay one.
        if isinstance(holds, range) or get(subject) in (None, ""):
            return False
        setattr(holder_of(subject), field, "" if holds is str else None)
        return True

    return Path(get, put, clear, holds is dict, holder == "origin")


def _remove(attributes: Attributes, key: str) -> bool:
    """No failure or lost judgement may look like a pass afterwards."""
    if attributes.get(key) in (None, ""):
        return False
    old, column = attributes.pop(key), _COLUMNS.get(key)
    if column in ("error", "task_error") and known.failure(old):
        attributes[key] = FIELD_MARK
    elif column in ("score", "label", "verdict") and not known.failure(attributes.get(_ERROR_KEY) or False):
        attributes[_ERROR_KEY] = PROCESSOR_FAILED
    return True
