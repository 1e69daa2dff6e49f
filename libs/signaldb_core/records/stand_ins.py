"""What a rejected result leaves in its run: an error, so that the run's gate counts it as lost."""

from typing import Any

import xxhash

from signaldb_core.records.columns import REJECTED, SEARCH, TASK_ERROR
from signaldb_core.records.identity import FIELDS
from signaldb_core.text import excerpt, fits

Row = dict[str, Any]

_KEPT = (
    *(
        *FIELDS,
        *SEARCH.names,
        "name",
        "position",
        "time_ns",
        "origin",
        "trace_id",
        "span_id",
        "kind",
        "source",
    ),
    *(
        "tenant",
        "dataset",
        "batch",
        "arrived_ns",
        "trace_hash",
        "record_id",
        "sent_ns",
    ),  # If it was stored to wait.
)


def stand_ins(result: Row) -> list[Row]:
    """One, unless the result is of no run, and no span can yet give it one."""
    row = {name: result[name] for name in _KEPT if result.get(name) not in (None, "")}
    if "awaited_span_id" not in row and ("run_id" not in row or "only_in_trial" in row):
        return []
    for name, value in row.items():
        if isinstance(value, str) and not fits(value):
            if name == "run_id":
                return []
            row[name] = f"{excerpt(value, 50)}~{xxhash.xxh32_hexdigest(value.encode())}"
    return [row | {"task_error" if row["kind"] == TASK_ERROR else "error": REJECTED}]
