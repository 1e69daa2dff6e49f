"""Shows what processors would make of an OTLP/JSON export, as OTLP/JSON."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import Any

import orjson

from signaldb_core.errors import BadData
from signaldb_core.models.processors import ProcessorTestResult, StatementOutcome
from signaldb_ingest.limits import Refused, Tally
from signaldb_ingest.otlp.from_json import ENVELOPES, JsonReader, Object
from signaldb_ingest.otlp.records import Attributes, Log, Origin, SpanRecord
from signaldb_ingest.processors.chain import Chain, Processing
from signaldb_ingest.processors.redact import redact_record


def try_out(chain: Chain, signal: str, body: bytes) -> ProcessorTestResult:
    processing, redacted, processed = Processing(chain), 0, []
    for record, sent in _read(body, signal):
        pair = record, processing.apply(record, sent)
        if redactor := chain.redactor:
            before = orjson.dumps(pair)
            pair = redact_record(record, redactor), redact_record(pair[1], redactor)
            redacted += orjson.dumps(pair) != before
        processed.append(pair)
    outcomes = [
        StatementOutcome(
            processor=step.spec.name,
            index=step.index,
            matched=processing.matched[step],
            errors=processing.errors[step],
            first_error=processing.first_errors.get(step),
        )
        for step in chain.steps[signal]
    ]
    outcomes += (StatementOutcome(processor=n, index=0, matched=redacted, errors=0) for n in chain.redacting)
    return ProcessorTestResult(payload=_export(processed, signal), statements=outcomes)


def _read(body: bytes, signal: str) -> list[tuple[Log | SpanRecord, Origin]]:
    tally = Tally()
    reader = JsonReader(tally)
    decode: Callable[[Any], Log | SpanRecord] = reader.log if signal == "logs" else reader.span
    try:
        records = [(reader.read(decode, r), s.origin) for s in reader.scopes(body, signal) for r in s.records]
    except Refused as refusal:
        raise BadData(f"the payload holds a record that cannot be read: {refusal}") from None
    if tally.rejected:
        raise BadData(f"the payload cannot be read: {tally.rejections()[0].detail}")
    if not records:
        raise BadData(f"the payload holds no records: they go in {'[].'.join(ENVELOPES[signal])}")
    return records


def _export(processed: list[tuple[Log | SpanRecord, Origin]], signal: str) -> Object:
    resources_key, scopes_key, records_key = ENVELOPES[signal]
    resources = []
    for resource, within in groupby(processed, lambda pair: _resource(pair[1])):
        scopes = [
            scope | {records_key: [_record(record) for record, _ in pairs]}
            for scope, pairs in groupby(within, lambda pair: _scope(pair[1]))
        ]
        resources.append(resource | {scopes_key: scopes})
    return {resources_key: resources}


def _filled(**fields: Any) -> Object:
    """Protobuf's JSON leaves out a field that holds its default."""
    return {name: value for name, value in fields.items() if value}


def _resource(origin: Origin) -> Object:
    return _filled(resource=_filled(attributes=_pairs(origin.resource)), schemaUrl=origin.resource_schema_url)


def _scope(origin: Origin) -> Object:
    scope = _filled(
        name=origin.scope_name, version=origin.scope_version, attributes=_pairs(origin.scope_attributes)
    )
    return _filled(scope=scope, schemaUrl=origin.scope_schema_url)


def _record(record: Log | SpanRecord) -> Object:
    ids = _filled(traceId=record.trace_id, spanId=record.span_id, flags=record.flags)
    if isinstance(record, Log):
        return ids | _filled(
            timeUnixNano=_time(record.time_ns),
            observedTimeUnixNano=_time(record.observed_ns),
            eventName=record.event_name,
            severityNumber=record.severity_number,
            severityText=record.severity_text,
            body=_value(record.body),
            attributes=_pairs(record.attributes),
        )
    return ids | _filled(
        parentSpanId=record.parent_span_id,
        traceState=record.trace_state,
        name=record.name,
        kind=record.kind,
        startTimeUnixNano=_time(record.start_ns),
        endTimeUnixNano=_time(record.end_ns),
        status=_filled(code=record.status_code, message=record.status_message),
        attributes=_pairs(record.attributes),
        events=[
            _filled(name=event.name, timeUnixNano=_time(event.time_ns), attributes=_pairs(event.attributes))
            for event in record.events
        ],
        links=[
            _filled(traceId=link.trace_id, spanId=link.span_id, attributes=_pairs(link.attributes))
            for link in record.links
        ],
    )


def _time(time_ns: int) -> str | None:
    return str(time_ns) if time_ns else None


def _pairs(attributes: Attributes) -> list[Object]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> Object:
    match value:
        case str():
            return {"stringValue": value}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float() if math.isfinite(value):
            return {"doubleValue": value}
        case float():
            return {"doubleValue": "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"}
        case list():
            return {"arrayValue": {"values": list(map(_value, value))}}
        case dict():
            return {"kvlistValue": {"values": _pairs(value)}}
    return {}
