"""The schema, as the newest migration leaves it. A test holds the two equal.

Every data table leads with `tenant`, and every statement filters on it, so that Citus can shard by it.
"""

from typing import Any

import pyarrow as pa
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, MetaData, Sequence, Table, Text
from sqlalchemy.sql import ColumnElement, FromClause
from sqlalchemy.types import TypeEngine

from signaldb_core.access import DatasetKey
from signaldb_core.records import columns
from signaldb_core.scoring.tallies import TALLIES

metadata = MetaData()

# Tenants, datasets, runs and batches draw their internal ids from here, so that none is ever reused.
ids = Sequence("ids", metadata=metadata)

# DuckDB sorts text by code point; this makes Postgres do the same.
TEXT = Text().with_variant(Text(collation="C"), "postgresql")
SQL_TYPES: dict[pa.DataType, TypeEngine[Any]] = {
    pa.string(): TEXT,
    pa.int64(): BigInteger(),
    pa.int32(): Integer(),
    pa.float64(): Double(),
    pa.bool_(): Boolean(),
}


def _key(name: str, kind: Any = BigInteger) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = BigInteger) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _columns(schema: pa.Schema, *, without: tuple[str, ...]) -> list[Column[Any]]:
    return [Column(f.name, SQL_TYPES[f.type], quote=True) for f in schema if f.name not in without]


def _identity() -> list[Column[Any]]:
    """See `record_ids`. Only rows of format 1 lack an id, until `backfill` has run."""
    return [Column("record_id", BigInteger), Column("sent_ns", BigInteger)]


def _records(name: str, schema: pa.Schema, *extra: Column[Any]) -> Table:
    """No primary key: on DuckDB one makes appends several times slower, and serves no read."""
    return Table(
        name,
        metadata,
        _required("tenant"),
        _required("dataset"),
        _required("batch"),
        _required("position", Integer),
        _required("arrived_ns"),
        Column("origin", BigInteger),
        Column("trace_hash", BigInteger),
        *extra,
        *_columns(schema, without=("origin", "run_id")),
    )


store_info = Table(
    "store_info",
    metadata,
    _key("uuid", TEXT),
    # A program whose STORE_FORMAT is lower than this must not open the store.
    _required("oldest_format", Integer),
    _required("first_key_issued", Boolean),
)

# The Postgres servers that have given out ids, by when they started, in microseconds.
server_starts = Table("server_starts", metadata, _key("started"))

wal_positions = Table(
    "wal_positions",
    metadata,
    _key("wal_id", TEXT),
    _required("sequence"),
    # True from a writer's start until it has drained: its log may hold acknowledged batches.
    Column("is_open", Boolean),
    # The batches that it may hold arrived after this time.
    Column("stored_until_ns", BigInteger),
    # The tenants whose batches are stored beyond `sequence`, as JSON pairs of tenant and sequence.
    Column("ahead", TEXT),
)

tenants = Table(
    "tenants",
    metadata,
    _key("tenant"),
    Column("id", TEXT, nullable=False, unique=True),
    _required("name", TEXT),
    _required("default_dataset", TEXT),
    Column("retention_days", Integer),
    Column("records_per_second", Integer),
)

datasets = Table("datasets", metadata, _key("tenant"), _key("id", TEXT), _required("dataset"))

# Datasets whose rows a job has yet to remove. No name leads to them.
deleted_datasets = Table("deleted_datasets", metadata, _key("tenant"), _key("dataset"))

api_keys = Table(
    "api_keys",
    metadata,
    _key("key_hash", TEXT),
    _required("tenant"),
    _required("id", TEXT),
    Column("name", TEXT),
    _required("scopes", TEXT),  # Separated by spaces, as `dataset_ids` is.
    Column("dataset_ids", TEXT),
    _required("created_ns"),
    Column("created_by", TEXT),  # An actor's id. Null for a key of format 1.
    Column("member_id", TEXT),  # For a personal key.
    Column("expires_ns", BigInteger),
    Column("last_used_ns", BigInteger),
    Column("replaced_by", TEXT),  # The id of the key that a rotation made of it.
)

# A removed member's row stays: it keeps single sign-on from letting them in again.
members = Table(
    "members",
    metadata,
    _key("id", TEXT),
    _required("tenant"),
    _required("email", TEXT),
    Column("name", TEXT),
    _required("role", TEXT),
    _required("created_ns"),
    Column("signed_in_ns", BigInteger),
    Column("removed_ns", BigInteger),
    # Who the member is to the provider of single sign-on, and until when its word for them holds.
    Column("issuer", TEXT),
    Column("subject", TEXT),
    Column("vouched_until_ns", BigInteger),
    # The link that has yet to be used, and the id of the actor who made it.
    Column("invitation_hash", TEXT),
    Column("invitation_expires_ns", BigInteger),
    Column("invited_by", TEXT),
)

# It has no `dataset`, since an entry outlives the dataset that it tells of.
audit_log = Table(
    "audit_log",
    metadata,
    _key("tenant"),
    _key("time_ns"),
    _key("id", TEXT),
    *(_required(name, TEXT) for name in ("actor", "actor_name", "action", "target")),
    *(Column(name, TEXT) for name in ("key_id", "dataset_id", "detail")),
)

# One row for each tenant that a browser is signed in to. A row is worth nothing once its key is revoked.
sign_ins = Table(
    "sign_ins",
    metadata,
    _key("tenant"),
    _key("token_hash", TEXT),
    _required("key_hash", TEXT),  # Or `member:ID`, for a member who signed in without a key.
    _required("is_link", Boolean),
    _required("created_ns"),
    _required("seen_ns"),
)

# Kept beside the keys, with which they are read. One outlives its dataset, and covers a new one of that name.
processors = Table(
    "processors",
    metadata,
    _key("tenant"),
    _key("name", TEXT),
    Column("dataset_id", TEXT),  # Null for every dataset.
    _required("enabled", Boolean),
    _required("spec", TEXT),  # JSON.
    _required("created_ns"),
    _required("updated_ns"),
)

ingests = Table(
    "ingests",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("ingest_id", TEXT),
    _required("arrived_ns"),
    Column("upload_run_id", TEXT),
)

# One row for each run in a batch that was set aside; `run_id` is empty for a batch without runs.
quarantined = Table(
    "quarantined",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("ingest_id", TEXT),
    _key("run_id", TEXT),
    _required("arrived_ns"),
    _required("reason", TEXT),
)

rejections = Table(
    "rejections",
    metadata,
    _required("tenant"),
    _required("dataset"),
    _required("arrived_ns"),
    _required("signal", TEXT),
    _required("reason", TEXT),
    _required("detail", TEXT),
    _required("count"),
    Column("run_ids", TEXT),  # JSON.
)

# For each of these the earliest result with a value wins, so a run also keeps that result's time.
RUN_IDENTITY = ("agent", "version", "set", "set_version", "case_subset")

runs = Table(
    "runs",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("run_id", TEXT),
    _required("run"),
    *(Column(name, TEXT, quote=True) for name in RUN_IDENTITY),
    *(Column(f"{name}_ns", BigInteger) for name in RUN_IDENTITY),
    _required("started_ns"),
    _required("last_result_ns"),
    _required("last_arrival_ns"),
    _required("first_batch"),
    _required("last_batch"),
    _required("results"),  # Also tells whether what is derived from the run is behind.
    Column("closed_ns", BigInteger),
    Column("pinned_ns", BigInteger),
)

deleted_runs = Table(
    "deleted_runs", metadata, _key("tenant"), _key("dataset"), _key("run_id", TEXT), _required("deleted_ns")
)

# Runs that are gone from `runs`, but whose results and traces have yet to be removed.
removed_runs = Table(
    "removed_runs",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("run"),
    _required("first_batch"),
    _required("last_batch"),
    _required("cutoff"),  # Batches that were stored after the deletion have higher numbers.
)

# Counts changes to each hour's production results and spans, which tells whether its tallies are behind.
hours = Table(
    "hours",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("hour"),
    _required("result_changes"),
    _required("span_changes"),
)

# Each distinct resource and scope once, under a hash of its content.
origins = Table(
    "origins",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("origin"),
    *_columns(columns.ORIGINS, without=("origin",)),
)

# Origins that a pass of retention found unused. A commit that uses one takes it off.
unused_origins = Table(
    "unused_origins", metadata, _key("tenant"), _key("dataset"), _key("origin"), _required("mark")
)

results = _records("results", columns.RESULTS, Column("run", BigInteger), *_identity())
# Results that await a span. Each moves to `results` once its identity is settled.
waiting_results = _records(
    "waiting_results",
    columns.SENT_RESULTS,
    Column("run_id", TEXT),
    _required("id"),
    _required("size"),
    *_identity(),
)
logs = _records("logs", columns.LOGS, *_identity())
spans = _records("spans", columns.SPANS)

evaluator_settings = Table(
    "evaluator_settings",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("name", TEXT),
    _required("settings", TEXT),  # JSON.
)

# Each agent's gate policy.
policies = Table(
    "policies",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("agent", TEXT),
    _required("policy", TEXT),  # JSON.
    _required("updated_ns"),
)

# What the gate decided about each candidate `run`. A row outlives its baseline.
decisions = Table(
    "decisions",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("run"),
    _key("digest", TEXT),
    _required("baseline"),
    _required("decision", TEXT),
    _required("decided_ns"),
    _required("body", TEXT),  # JSON.
)

# People's verdicts on a judgement: one evaluator on one trial of a run's case, or on a production trace.
reviews = Table(
    "reviews",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("id", TEXT),
    Column("run", BigInteger),
    *(Column(name, TEXT, quote=True) for name in ("run_id", "set", "case_id")),
    Column("trial", BigInteger),
    # Only in production: the trace, and the hours that its results are in.
    Column("trace_id", TEXT),
    *(Column(name, BigInteger) for name in ("first_hour", "last_hour")),
    _required("name", TEXT),  # The evaluator.
    Column("result", BigInteger),  # In a run, the `record_id` of the judgement's first result.
    Column("answer", BigInteger),  # The hash by which it carries over, if it can: see `derived.answers`.
    _required("topic"),  # Reviews that must agree share it: the answer, else a hash of the judgement.
    _required("verdict", TEXT),
    Column("note", TEXT),
    _required("settles", Boolean),
    # What the judge had said at the time, and its implementation.
    Column("judge_verdict", TEXT),
    Column("judge_score", Double),
    Column("judge", TEXT),
    # The item of a queue that it answers, if any.
    Column("queue", TEXT),
    Column("item", BigInteger),
    *(_required(name, TEXT) for name in ("author", "author_name")),
    _required("created_ns"),
    Column("withdrawn_ns", BigInteger),
    Column("withdrawn_by", TEXT),
)

# A dataset's `mark` changes with its reviews, which tells whether what was worked out from them is behind.
review_changes = Table("review_changes", metadata, _key("tenant"), _key("dataset"), _required("mark"))

# Answers for people to review. `run` and `baseline` are null where there is none.
review_queues = Table(
    "review_queues",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("name", TEXT),
    *(_required(name, TEXT) for name in ("kind", "evaluator")),
    *(Column(name, BigInteger) for name in ("run", "baseline")),
    _required("created_ns"),
    *(_required(name, TEXT) for name in ("contents", "turns")),  # JSON.
)

# Where a dataset's alerts are sent. `url` and the secrets are never shown again.
webhooks = Table(
    "webhooks",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("name", TEXT),
    *(_required(name, TEXT) for name in ("url", "format", "secret")),
    _required("events", TEXT),  # Separated by spaces.
    _required("agents", TEXT),  # JSON; an empty list for all.
    _required("enabled", Boolean),
    # After a rotation, messages are signed with this one too for a while.
    Column("old_secret", TEXT),
    Column("old_secret_until_ns", BigInteger),
    *map(_required, ("last_number", "created_ns", "updated_ns")),
)

# The outbox: one row for each event and webhook, which gets them in the order of `number`.
webhook_deliveries = Table(
    "webhook_deliveries",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("id", TEXT),
    _required("webhook", TEXT),
    _required("number"),
    _required("event", TEXT),
    Column("alert", TEXT),  # JSON; null for a test.
    _required("state", TEXT),
    *map(_required, ("attempts", "created_ns", "queued_ns", "due_ns")),
    # The attempt that is under way. If its writer dies, another takes over at `due_ns`.
    Column("claim", TEXT),
    *(Column(name, BigInteger) for name in ("attempted_ns", "status")),
    Column("error", TEXT),
)

# What watches one agent's evaluator in production. An empty `evaluator` is the agent itself, and an empty
# `agent` stands for results that name none.
monitors = Table(
    "monitors",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("agent", TEXT),
    _key("evaluator", TEXT),
    # JSON: what people have set, the state after the closed hours, and the state after all results.
    *(_required(name, TEXT) for name in ("settings", "settled", "latest")),
)

# How far a dataset's monitors have read. Whoever changes them or their alerts raises `revision` first.
monitor_progress = Table(
    "monitor_progress",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _required("revision"),
    _required("body", TEXT),  # JSON.
)

alerts = Table(
    "alerts",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("id", TEXT),
    *(_required(name, TEXT) for name in ("agent", "evaluator", "figure", "state")),
    _required("muted", Boolean),
    _required("fired_ns"),
    _required("body", TEXT),  # JSON.
)

eval_sets = Table(
    "eval_sets",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("name", TEXT),
    _required("eval_set"),
    _required("agent", TEXT),
    Column("description", TEXT),
    Column("saved_from", TEXT),  # JSON, for a set of a comparison's regressions.
    Column("hide_references", Boolean),
    _required("revision"),  # The current one.
    _required("created_ns"),
    _required("updated_ns"),
)

# One row for each change to a set's cases. Rows never change.
eval_set_revisions = Table(
    "eval_set_revisions",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("eval_set"),
    _key("revision"),
    _required("version", TEXT),
    _required("created_ns"),
    *map(_required, ("from_trace", "from_upload", "hand_written", "added", "changed", "removed")),
    _required("next_number"),  # This revision and those before it have used all lower case numbers.
    _required("numbers", TEXT),  # Its cases in order, as ranges like "0:40 200:201 41:200".
)

# Revisions share these rows, which never change.
eval_cases = Table(
    "eval_cases",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("eval_set"),
    _key("number"),
    _required("case_id", TEXT),
    _required("digest", TEXT),
    _required("size"),
    _required("source", TEXT),
    Column("trace_id", TEXT),
    Column("category", TEXT),
    Column("tags", TEXT),  # JSON; null for none.
    _required("body", TEXT),  # The whole case, as JSON.
)

# The rest are derived from the records: outside backups and the compatibility promise. A `subject` is a
# run's internal id or, where `kind` says so, an hour. `signaldb_store.derived` says what each holds.


def _derived(name: str, *own: Column[Any]) -> Table:
    return Table(name, metadata, _required("tenant"), _required("dataset"), *own)


rollups = Table(
    "rollups",
    metadata,
    _key("tenant"),
    _key("dataset"),
    _key("kind", TEXT),
    _key("subject"),
    _required("body", TEXT),
)
tallies = _derived(
    "tallies",
    _required("kind", TEXT),
    _required("subject"),
    *_columns(TALLIES, without=("subject",)),
    *(Column(name, BigInteger) for name in ("changes", "spans", "program")),
    Column("settings", TEXT),
    Column("reviews", BigInteger),
)
trial_usage = _derived(
    "trial_usage",
    *map(_required, ("subject", "version", "trial")),
    *(Column(name, Double) for name in ("latency_ms", "tokens_in", "tokens_out", "cost_usd")),
    Column("priced", Boolean),
)
case_inputs = _derived("case_inputs", *map(_required, ("subject", "version", "case_hash", "input_hash")))
result_answers = _derived("result_answers", *map(_required, ("subject", "result", "answer")))
span_marks = _derived("span_marks", *map(_required, ("subject", "mark")))
trace_arrivals = _derived("trace_arrivals", *map(_required, ("token", "size")), _required("traces", TEXT))
DERIVED = (rollups, tallies, trial_usage, case_inputs, result_answers, span_marks, trace_arrivals)


def data_tables() -> list[Table]:
    """The tables whose rows belong to one dataset."""
    return [
        table
        for table in metadata.sorted_tables
        if "dataset" in table.c and table not in (datasets, deleted_datasets)
    ]


def same_dataset(left: FromClause, right: FromClause) -> ColumnElement[bool]:
    return (left.c.tenant == right.c.tenant) & (left.c.dataset == right.c.dataset)


def within(table: FromClause, dataset_key: DatasetKey) -> ColumnElement[bool]:
    return (table.c.tenant == dataset_key.tenant) & (table.c.dataset == dataset_key.dataset)


def key_values(dataset_key: DatasetKey) -> dict[str, int]:
    return {"tenant": dataset_key.tenant, "dataset": dataset_key.dataset}
