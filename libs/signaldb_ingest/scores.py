"""Scores that are sent for a trace afterwards. They are read as an export, so processors treat both alike."""

from collections.abc import Sequence

import orjson
import pyarrow as pa

from signaldb_core import semconv
from signaldb_core.models.scores import NewScore
from signaldb_core.records import columns
from signaldb_core.records.identity import FIELDS, OURS, WHOLE_TRACE, Search
from signaldb_core.times import from_datetime
from signaldb_ingest.otlp.attributes import RESULT_COLUMNS

_SCOPE = "signaldb.scores"
_KEYS = {column.name: key for key, column in RESULT_COLUMNS.items()}
_VALUES = {str: "stringValue", int: "intValue", float: "doubleValue"}
_ONCE = {"key": semconv.EVAL_ONCE, "value": {"boolValue": True}}
_OF_PRODUCTION = ("agent", "version")


def as_export(scores: Sequence[NewScore]) -> bytes:
    """OTLP's JSON. The same scores always give the same bytes, and so the same ingest id."""
    records = [
        {
            "eventName": semconv.EVALUATION_RESULT,
            "timeUnixNano": str(from_datetime(score.time) if score.time else 0),
            "traceId": score.trace_id,
            "spanId": score.span_id or "",
            "attributes": [
                {"key": _KEYS[name], "value": {_VALUES[type(value)]: value}}
                for name, value in score
                if name in _KEYS and value is not None
            ]
            + [_ONCE] * score.once,
        }
        for score in scores
    ]
    return orjson.dumps(
        {"resourceLogs": [{"scopeLogs": [{"scope": {"name": _SCOPE}, "logRecords": records}]}]}
    )


def awaiting_traces(results: pa.Table) -> pa.Table:
    """Each result awaits its trace for what it lacks, and is in no run, whatever a processor says."""
    dropped = {*FIELDS, *columns.SEARCH.names} - set(_OF_PRODUCTION)
    results = results.drop_columns([name for name in results.column_names if name in dropped])
    given = columns.complete(results, columns.RESULTS).select(_OF_PRODUCTION).to_pylist()
    searches = []
    for row in given:
        search = Search({})
        search.offer({name: value for name, value in row.items() if value is not None}, OURS)
        searches.append({"awaited_span_id": WHOLE_TRACE, "ranks": search.ranks, "climbed": 0})
    state = pa.Table.from_pylist(searches, columns.SEARCH)
    for name in ("awaited_span_id", "ranks", "climbed"):
        results = results.append_column(name, state[name])
    return results
