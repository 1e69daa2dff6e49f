"""What ingest health is told of records that were refused, changed or dropped: rows of `rejections`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.models.ingests import DUPLICATE as DUPLICATE_REASON
from signaldb_core.records import columns
from signaldb_core.records.arrays import Flags
from signaldb_core.records.batch import Batch
from signaldb_core.records.record_ids import EARLIEST_NS
from signaldb_core.times import to_datetime
from signaldb_store import tables
from signaldb_store.engines.database import Database, arrow_schema

Notice = dict[str, Any]

_RUNS_NAMED = 5

# Each is a reason and its detail.
DUPLICATE = (DUPLICATE_REASON, "these records were stored already")
RUN_DELETED = ("run_deleted", "these results were sent before their run was deleted")
TRACE_OF_RUN = ("trace_of_run", "these scores were dropped, as their traces proved to be an offline run's")


def save(database: Database, connection: sa.Connection, *notices: list[Notice]) -> None:
    if found := [notice for each in notices for notice in each]:
        schema = arrow_schema(tables.rejections.select())
        database.append(connection, tables.rejections, pa.Table.from_pylist(found, schema))


def of_batches(batches: Sequence[Batch]) -> list[Notice]:
    """What their senders were told."""
    found = []
    for batch in batches:
        if batch.rejections:
            about = _about(batch) | {"run_ids": runs_among(batch.results)}
            found += [about | asdict(rejection) for rejection in batch.rejections]
    return found


def of_resent(batches: Sequence[Batch]) -> list[Notice]:
    reason, detail = DUPLICATE
    return [_about(batch) | {"reason": reason, "detail": detail, "count": batch.rows} for batch in batches]


def of_records(records: pa.Table, chosen: Flags, signal: str, reason: str, detail: str) -> list[Notice]:
    """One notice for each dataset among the chosen rows. A result drawn from a span came as `traces`."""
    own = columns.subset(records, ("tenant", "dataset", "source", "arrived_ns")).filter(chosen)
    groups = own.group_by(own.column_names[:-1], use_threads=False)
    return [
        {"tenant": row["tenant"], "dataset": row["dataset"], "arrived_ns": row["arrived_ns_max"]}
        | {"signal": "traces" if row.get("source") in ("span", "span_event") else signal}
        | {"reason": reason, "detail": detail, "count": row["count_all"]}
        for row in groups.aggregate([("arrived_ns", "max"), ([], "count_all")]).to_pylist()
    ]


def of_impossible_times(records: pa.Table) -> list[Notice]:
    if "sent_ns" not in records.column_names:
        return []
    wrong = columns.subset(records, ("tenant", "dataset", "source", "arrived_ns", "sent_ns"))
    wrong = wrong.filter(pc.field("sent_ns") != 0)
    found = []
    for dataset in wrong["dataset"].unique():
        own = wrong.filter(pc.field("dataset") == dataset)
        sent_ns = own["sent_ns"][0].as_py()
        advice = "send nanoseconds since 1970" if sent_ns < EARLIEST_NS else "check the sender's clock"
        detail = (
            f"a record's time is {sent_ns}, which is {to_datetime(sent_ns):%Y-%m-%d %H:%M} UTC, so it counts"
            f" from when it arrived: {advice}"
        )
        found += of_records(own, own["sent_ns"].is_valid(), "logs", "impossible_time", detail)
    return found


def runs_among(results: pa.Table) -> str | None:
    """The value of a notice's `run_ids`."""
    if "run_id" not in results.column_names:
        return None
    run_ids = sorted(results["run_id"].unique().drop_null().to_pylist())
    return orjson.dumps(run_ids[:_RUNS_NAMED]).decode() if run_ids else None


def _about(batch: Batch) -> Notice:
    return tables.key_values(batch.dataset_key) | {"arrived_ns": batch.arrived_ns, "signal": batch.signal}
