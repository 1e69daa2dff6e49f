"""Notices of records that are valid, but whose sender seems to have misspelt a name that makes them count."""

import re
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import islice

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core import semconv
from signaldb_core.records import columns
from signaldb_store.write import notices
from signaldb_store.write.notices import Notice

_KEYS = {"run_id": semconv.EVAL_RUN_ID, "case_id": semconv.EVAL_CASE_ID, "set": semconv.EVAL_SET}
# Keeps the search off the many records that could not match.
_SUSPECT = r'(?i)"[^"]{0,40}(?:signal|eval\.set|run.?id|case.?id)[^"]{0,40}":'
_ALIKE = 0.88
# A commit's groups of suspects that are looked at, so that no sender can slow it.
_MOST_GROUPS = 50
_NEEDED = pa.schema(
    [(name, pa.int64()) for name in ("tenant", "dataset", "batch", "origin", "arrived_ns")]
    + [(name, pa.string()) for name in ("attributes", "event_name", "source", *_KEYS)]
)


def of_logs(logs: pa.Table, results: pa.Table) -> list[Notice]:
    """Logs that hold a result's fields under another event name."""
    if "attributes" not in logs.column_names:
        return []
    logs = columns.complete(logs, _NEEDED)
    logs = logs.filter(pc.match_substring(logs["attributes"], f'"{semconv.EVALUATION_NAME}":'))
    names = logs["event_name"].fill_null("")
    found = []
    for name in names.unique()[:_MOST_GROUPS].to_pylist():
        own = logs.filter(pc.equal(names, name))
        # Some senders repeat each result as an event of another name.
        if results.num_rows and not _is_like(name, semconv.EVALUATION_RESULT):
            own = own.filter(~pc.field("batch").isin(results["batch"].unique()))
        if own.num_rows and name != semconv.EVALUATION_RESULT:
            named = f"the event name {name[:60]!r}" if name else "no known event name"
            detail = f"a log has {semconv.EVALUATION_NAME} but {named}, so it is not scored"
            for notice in notices.of_records(own, own["batch"].is_valid(), "logs", "unknown_event", detail):
                first = own.filter(pc.field("dataset") == notice["dataset"])["attributes"][0].as_py()
                run_ids = _as_run_ids(orjson.loads(first).get(semconv.EVAL_RUN_ID))
                found.append(notice | {"run_ids": run_ids})
    return found


def of_results(results: pa.Table, origins: pa.Table) -> list[Notice]:
    """Results that lack a run, case or set, and have an attribute that looks like the one for it."""
    if not results.num_rows:
        return []
    results = columns.complete(results, _NEEDED)
    if not any(results[column].null_count for column in _KEYS):
        return []
    origins = origins.filter(pc.match_substring_regex(origins["resource_attributes"], _SUSPECT))
    resources = dict(
        zip(origins["origin"].to_pylist(), origins["resource_attributes"].to_pylist(), strict=True)
    )
    suspects = results.filter(
        (pc.field("run_id").is_null() | pc.field("case_id").is_null() | pc.field("set").is_null())
        & (
            pc.match_substring_regex(pc.field("attributes"), _SUSPECT)
            | pc.field("origin").isin(pa.array(list(resources), pa.int64()))
        )
    )
    found = []
    groups = suspects.group_by(["dataset", "origin"], use_threads=False).aggregate([])
    for group in groups.slice(0, _MOST_GROUPS).to_pylist():
        same_origin = (
            pc.field("origin").is_null() if group["origin"] is None else pc.field("origin") == group["origin"]
        )
        own = suspects.filter((pc.field("dataset") == group["dataset"]) & same_origin)
        [first] = own.slice(0, 1).to_pylist()
        sent = orjson.loads(first["attributes"] or "{}") | orjson.loads(resources.get(first["origin"], "{}"))
        for column, meant in _KEYS.items():
            # A bare `run_id` is common in production, so it counts only beside a sign of an offline run.
            offline = bool(first["case_id"] or first["run_id"] or first["set"])
            like = (key for key in islice(sent, 200) if len(key) < 60 and _stands_for(key, meant, offline))
            if first[column] is None and (key := next(like, None)):
                detail = f"a result has {key!r}, which means nothing here, and lacks {meant}"
                noted = notices.of_records(own, own[column].is_null(), "logs", "unknown_attribute", detail)
                run_ids = _as_run_ids(sent[key]) if column == "run_id" else notices.runs_among(own)
                found += [notice | {"run_ids": run_ids} for notice in noted]
    return found


def _as_run_ids(sent: object) -> str | None:
    return orjson.dumps([sent[:256]]).decode() if isinstance(sent, str) else None


@lru_cache(maxsize=4096)
def _stands_for(key: str, meant: str, even_its_end: bool) -> bool:
    if key in (*_KEYS.values(), semconv.EVAL_SET_VERSION, semconv.EVAL_CASE_SUBSET):
        return False
    is_end = even_its_end and len(_letters(key)) > 4 and _letters(meant).endswith(_letters(key))
    return is_end or (
        _is_like(key, meant) and max(_KEYS.values(), key=lambda each: _likeness(key, each)) == meant
    )


def _is_like(name: str, meant: str) -> bool:
    return _likeness(name[:60], meant) >= _ALIKE


def _likeness(name: str, meant: str) -> float:
    return SequenceMatcher(None, _letters(name), _letters(meant)).ratio()


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())
