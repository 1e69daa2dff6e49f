"""Metrics are not stored, but the answer must say how many data points it rejects."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from signaldb_core.errors import BadData
from signaldb_ingest.limits import Refused, Tally
from signaldb_ingest.otlp import from_json, wire

# The field numbers from an export down to its points: resources, scopes, metrics, their kinds, points.
_PATH = ((1,), (2,), (2,), (5, 7, 9, 10, 11), (1,))
_KINDS = ("gauge", "sum", "histogram", "exponentialHistogram", "summary")


def count_data_points(body: bytes, is_json: bool, tally: Tally) -> int:
    try:
        return sum(_in_json(from_json.parse(body))) if is_json else _in_protobuf(body, 0, len(body), 0, tally)
    except (DecodeError, Refused) as error:
        raise BadData(f"the body is not an OTLP metrics export: {error}") from None


def _in_protobuf(body: bytes, start: int, end: int, level: int, tally: Tally) -> int:
    points = 0
    for number, first, last in wire.fields(body, start, end, tally):
        tally.add_values(1)
        if number in _PATH[level]:
            points += 1 if level == len(_PATH) - 1 else _in_protobuf(body, first, last, level + 1, tally)
    return points


def _in_json(document: Any) -> Iterator[int]:
    for resource in from_json.get(document, "resourceMetrics", list):
        for scope in from_json.get(resource, "scopeMetrics", list):
            for metric in from_json.get(scope, "metrics", list):
                for kind in _KINDS:
                    yield len(from_json.get(from_json.get(metric, kind, dict), "dataPoints", list))
