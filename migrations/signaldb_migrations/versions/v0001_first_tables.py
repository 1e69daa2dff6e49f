"""The first tables."""

import uuid
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
BIGINT, INT, FLOAT, BOOL = sa.BigInteger, sa.Integer, sa.Double, sa.Boolean


def _keys(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, primary_key=True, autoincrement=False) for name in names.split()]


def _required(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _optional(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, quote=True) for name in names.split()]


def _result_columns() -> list[sa.Column[Any]]:
    return [
        *_required(BIGINT, "tenant dataset batch"),
        *_required(INT, "position"),
        *_required(BIGINT, "arrived_ns"),
        *_optional(BIGINT, "origin trace_hash time_ns observed_ns"),
        *_optional(TEXT, "trace_id span_id"),
        *_optional(INT, "trace_flags severity_number"),
        *_optional(TEXT, "severity_text body attributes"),
        *_optional(INT, "kind"),
        *_optional(TEXT, "source agent version set set_version case_id"),
        *_optional(BIGINT, "trial"),
        *_optional(TEXT, "name evaluator"),
        *_optional(FLOAT, "score"),
        *_optional(TEXT, "label verdict error explanation direction"),
        *_optional(FLOAT, "scale_min scale_max latency_ms"),
        *_optional(BIGINT, "tokens_in tokens_out"),
        *_optional(FLOAT, "cost_usd"),
        *_optional(TEXT, "category input output task_error"),
    ]


def upgrade() -> None:
    op.execute("CREATE SEQUENCE ids")
    info = op.create_table(
        "store_info",
        *_keys(TEXT, "uuid"),
        *_required(INT, "oldest_format"),
        *_required(BOOL, "first_key_issued"),
    )
    op.create_table(
        "wal_positions",
        *_keys(TEXT, "wal_id"),
        *_required(BIGINT, "sequence"),
        *_optional(BOOL, "is_open"),
        *_optional(BIGINT, "stored_until_ns"),
    )
    op.create_table(
        "tenants",
        *_keys(BIGINT, "tenant"),
        *_required(TEXT, "id name default_dataset"),
        *_optional(INT, "retention_days records_per_second"),
        sa.UniqueConstraint("id"),
    )
    op.create_table("datasets", *_keys(BIGINT, "tenant"), *_keys(TEXT, "id"), *_required(BIGINT, "dataset"))
    op.create_table(
        "api_keys",
        *_keys(TEXT, "key_hash"),
        *_required(BIGINT, "tenant"),
        *_required(TEXT, "id"),
        *_optional(TEXT, "name"),
        *_required(TEXT, "scopes"),
        *_optional(TEXT, "dataset_ids"),
        *_required(BIGINT, "created_ns"),
    )
    op.create_table(
        "sign_ins",
        *_keys(BIGINT, "tenant"),
        *_keys(TEXT, "token_hash"),
        *_required(TEXT, "key_hash"),
        *_required(BOOL, "is_link"),
        *_required(BIGINT, "created_ns seen_ns"),
    )
    op.create_table(
        "ingests",
        *_keys(BIGINT, "tenant dataset"),
        *_keys(TEXT, "ingest_id"),
        *_required(BIGINT, "arrived_ns"),
        *_optional(TEXT, "upload_run_id"),
    )
    op.create_table(
        "quarantined",
        *_keys(BIGINT, "tenant dataset"),
        *_keys(TEXT, "ingest_id run_id"),
        *_required(BIGINT, "arrived_ns"),
        *_required(TEXT, "reason"),
    )
    op.create_table(
        "rejections",
        *_required(BIGINT, "tenant dataset arrived_ns"),
        *_required(TEXT, "signal reason detail"),
        *_required(BIGINT, "count"),
    )
    op.create_table(
        "runs",
        *_keys(BIGINT, "tenant dataset"),
        *_keys(TEXT, "run_id"),
        *_required(BIGINT, "run"),
        *_optional(TEXT, "agent version set set_version"),
        *_optional(BIGINT, "agent_ns version_ns set_ns set_version_ns"),
        *_required(BIGINT, "started_ns last_result_ns last_arrival_ns first_batch last_batch results"),
        *_optional(BIGINT, "closed_ns pinned_ns"),
    )
    op.create_table(
        "deleted_runs",
        *_keys(BIGINT, "tenant dataset"),
        *_keys(TEXT, "run_id"),
        *_required(BIGINT, "deleted_ns"),
    )
    op.create_table(
        "hours", *_keys(BIGINT, "tenant dataset hour"), *_required(BIGINT, "result_changes span_changes")
    )
    op.create_table(
        "origins",
        *_keys(BIGINT, "tenant dataset origin"),
        *_optional(TEXT, "service_name resource_attributes resource_schema_url scope_name scope_version"),
        *_optional(TEXT, "scope_attributes scope_schema_url"),
    )
    op.create_table("results", *_result_columns(), *_optional(BIGINT, "run"))
    op.create_table(
        "waiting_results",
        *_result_columns(),
        *_optional(TEXT, "run_id awaited_span_id"),
        *_optional(INT, "ranks climbed"),
        *_optional(BOOL, "only_in_trial"),
        *_required(BIGINT, "id size"),
    )
    op.create_table(
        "logs",
        *_required(BIGINT, "tenant dataset batch"),
        *_required(INT, "position"),
        *_required(BIGINT, "arrived_ns"),
        *_optional(BIGINT, "origin trace_hash time_ns observed_ns"),
        *_optional(TEXT, "trace_id span_id"),
        *_optional(INT, "trace_flags"),
        *_optional(TEXT, "event_name"),
        *_optional(INT, "severity_number"),
        *_optional(TEXT, "severity_text body attributes"),
    )
    op.create_table(
        "spans",
        *_required(BIGINT, "tenant dataset batch"),
        *_required(INT, "position"),
        *_required(BIGINT, "arrived_ns"),
        *_optional(BIGINT, "origin trace_hash"),
        *_optional(TEXT, "trace_id span_id parent_span_id name"),
        *_optional(BIGINT, "start_ns end_ns"),
        *_optional(INT, "status_code"),
        *_optional(TEXT, "role operation tool_name provider model"),
        *_optional(BIGINT, "tokens_in tokens_out"),
        *_optional(FLOAT, "cost_usd"),
        *_optional(INT, "kind"),
        *_optional(TEXT, "status_message trace_state"),
        *_optional(INT, "trace_flags"),
        *_optional(TEXT, "attributes events links claims"),
    )
    op.create_table(
        "processors",
        *_keys(BIGINT, "tenant"),
        *_keys(TEXT, "name"),
        *_optional(TEXT, "dataset_id"),
        *_required(BOOL, "enabled"),
        *_required(TEXT, "spec"),
        *_required(BIGINT, "created_ns updated_ns"),
    )
    op.create_table(
        "evaluator_settings",
        *_keys(BIGINT, "tenant dataset"),
        *_keys(TEXT, "name"),
        *_required(TEXT, "settings"),
    )
    op.create_table(
        "eval_sets",
        *_keys(BIGINT, "tenant dataset"),
        *_keys(TEXT, "name"),
        *_required(BIGINT, "eval_set"),
        *_required(TEXT, "agent"),
        *_optional(TEXT, "description"),
        *_required(BIGINT, "revision created_ns updated_ns"),
    )
    op.create_table(
        "eval_set_revisions",
        *_keys(BIGINT, "tenant dataset eval_set revision"),
        *_required(TEXT, "version"),
        *_required(
            BIGINT, "created_ns from_trace from_upload hand_written added changed removed next_number"
        ),
        *_required(TEXT, "numbers"),
    )
    op.create_table(
        "eval_cases",
        *_keys(BIGINT, "tenant dataset eval_set number"),
        *_required(TEXT, "case_id digest"),
        *_required(BIGINT, "size"),
        *_required(TEXT, "source"),
        *_optional(TEXT, "trace_id category tags"),
        *_required(TEXT, "body"),
    )
    op.create_table(
        "rollups",
        *_keys(BIGINT, "tenant dataset"),
        *_keys(TEXT, "kind"),
        *_keys(BIGINT, "subject"),
        *_required(TEXT, "body"),
    )
    op.execute(info.insert().values(uuid=str(uuid.uuid4()), oldest_format=1, first_key_issued=False))
    _create_indexes()


def _create_indexes() -> None:
    if op.get_bind().dialect.name == "duckdb":
        # Its zone maps serve every other read, and each index slows appends.
        op.create_index("spans_by_trace", "spans", ["trace_hash"])
        return
    # Postgres takes a tenant that its statistics lack for one row, and would read all of its results or
    # spans again for each row of a join. So none of their indexes serves a search by tenant alone.
    for name, table, columns, condition in (
        ("results_by_run", "results", "tenant run", "run IS NOT NULL"),
        ("results_by_time", "results", "tenant dataset time_ns", "time_ns IS NOT NULL"),
        ("results_by_trace", "results", "trace_hash tenant", "trace_hash IS NOT NULL"),
        ("waiting_by_trace", "waiting_results", "tenant dataset trace_hash", None),
        ("waiting_by_run", "waiting_results", "tenant dataset run_id", "run_id IS NOT NULL"),
        ("waiting_by_age", "waiting_results", "arrived_ns", None),
        ("logs_by_time", "logs", "tenant dataset time_ns", None),
        ("spans_by_trace", "spans", "trace_hash tenant span_id", None),
        ("spans_by_time", "spans", "tenant dataset start_ns", "start_ns IS NOT NULL"),
        ("runs_by_start", "runs", "tenant dataset started_ns", None),
        ("ingests_by_age", "ingests", "arrived_ns", "upload_run_id IS NULL"),
        ("rejections_by_time", "rejections", "tenant dataset arrived_ns", None),
    ):
        op.create_index(
            name, table, columns.split(), postgresql_where=sa.text(condition) if condition else None
        )
