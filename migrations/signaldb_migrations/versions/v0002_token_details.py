"""Format 2. No record is rewritten here: `signaldb_store.write.backfill` does that afterwards, in steps."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
KEY = {"primary_key": True, "autoincrement": False}


def _columns(kind: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, quote=True, **options) for name in names.split()]


def upgrade() -> None:
    if op.get_bind().dialect.name == "duckdb":
        op.drop_index("spans_by_trace")
        op.create_table(
            "trace_batches", sa.Column("trace_hash", sa.BigInteger), sa.Column("batch", sa.BigInteger)
        )
    for name in ("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens", "total_tokens"):
        op.add_column("spans", sa.Column(name, sa.BigInteger))
    for table in ("results", "waiting_results"):
        op.add_column(table, sa.Column("judge_tokens", sa.BigInteger))
        op.add_column(table, sa.Column("judge_cost_usd", sa.Double))
        for name in ("tags", "case_subset", "input_ref", "output_ref"):
            op.add_column(table, sa.Column(name, TEXT))
    op.add_column("runs", sa.Column("case_subset", TEXT))
    op.add_column("runs", sa.Column("case_subset_ns", sa.BigInteger))
    op.add_column("eval_sets", sa.Column("saved_from", TEXT))
    op.add_column("eval_sets", sa.Column("hide_references", sa.Boolean))
    op.execute("DELETE FROM rollups")  # Their costs price cached tokens in full.
    op.add_column("rejections", sa.Column("run_ids", TEXT))
    _add_record_ids()
    _add_writers_state()
    _add_read_model()
    _add_people()
    _add_decisions()
    _add_review_queues()
    _add_reviews()
    _add_monitors()
    _add_webhooks()


def _add_record_ids() -> None:
    for table in ("results", "waiting_results", "logs"):
        op.add_column(table, sa.Column("record_id", sa.BigInteger))
        op.add_column(table, sa.Column("sent_ns", sa.BigInteger))
    if op.get_bind().dialect.name == "postgresql":
        for name, table, last, condition in (
            ("untimed_results", "results", "record_id", "sent_ns IS NOT NULL"),
            ("untimed_logs", "logs", "record_id", "sent_ns IS NOT NULL"),
            ("results_without_id", "results", "batch", "record_id IS NULL"),
            ("waiting_without_id", "waiting_results", "batch", "record_id IS NULL"),
            ("logs_without_id", "logs", "batch", "record_id IS NULL"),
        ):
            op.create_index(name, table, ["tenant", "dataset", last], postgresql_where=sa.text(condition))
    op.execute("UPDATE store_info SET oldest_format = 2")


def _add_read_model() -> None:
    def required(names: str) -> list[sa.Column[Any]]:
        return _columns(sa.BigInteger, names, nullable=False)

    op.create_table(
        "tallies",
        *required("tenant dataset"),
        *_columns(TEXT, "kind", nullable=False),
        *required("subject"),
        *_columns(sa.BigInteger, "part"),
        *_columns(TEXT, "agent version name"),
        *_columns(sa.BigInteger, "first_ns last_ns results errors scored labelled task_errors live_trials"),
        *_columns(sa.BigInteger, "corrected"),
        *_columns(sa.Double, "mean"),
        *_columns(TEXT, "labels implementations span_types categories direction"),
        *_columns(sa.Double, "scale_min scale_max lowest highest"),
        *_columns(sa.Boolean, "separable"),
        *_columns(sa.BigInteger, "passes fails live_passes live_verdicts judged_trials passed_trials trials"),
        *_columns(sa.Boolean, "direction_in_doubt pass_rate_in_doubt"),
        *_columns(sa.BigInteger, "changes spans program"),
        *_columns(TEXT, "settings"),
        *_columns(sa.BigInteger, "reviews"),
    )
    op.create_table(
        "trial_usage",
        *required("tenant dataset subject version trial"),
        *_columns(sa.Double, "latency_ms tokens_in tokens_out cost_usd"),
        *_columns(sa.Boolean, "priced"),
    )
    op.create_table("case_inputs", *required("tenant dataset subject version case_hash input_hash"))
    op.create_table("result_answers", *required("tenant dataset subject result answer"))
    op.create_table("span_marks", *required("tenant dataset subject mark"))
    op.create_table(
        "trace_arrivals", *required("tenant dataset token size"), *_columns(TEXT, "traces", nullable=False)
    )
    if op.get_bind().dialect.name == "postgresql":
        op.create_index("tallies_by_subject", "tallies", ["tenant", "dataset", "kind", "subject"])
        for table in ("trial_usage", "case_inputs", "result_answers", "span_marks"):
            op.create_index(f"{table}_by_subject", table, ["tenant", "dataset", "subject"])
        op.create_index("trace_arrivals_by_token", "trace_arrivals", ["tenant", "dataset", "token"])
        op.create_index("eval_cases_by_id", "eval_cases", ["eval_set", "case_id"])
        of_gen_ai = sa.text("operation IS NOT NULL")
        op.create_index("spans_by_batch", "spans", ["tenant", "dataset", "batch"], postgresql_where=of_gen_ai)
        op.drop_index("results_by_run")
        in_a_run = sa.text("run IS NOT NULL")
        op.create_index("results_by_case", "results", ["tenant", "run", "case_id"], postgresql_where=in_a_run)


def _add_decisions() -> None:
    def key(name: str, kind: Any = sa.BigInteger) -> sa.Column[Any]:
        return sa.Column(name, kind, primary_key=True, autoincrement=False)

    op.create_table(
        "policies",
        *(key("tenant"), key("dataset"), key("agent", TEXT)),
        sa.Column("policy", TEXT, nullable=False),
        sa.Column("updated_ns", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "decisions",
        *(key("tenant"), key("dataset"), key("run"), key("digest", TEXT)),
        sa.Column("baseline", sa.BigInteger, nullable=False),
        sa.Column("decision", TEXT, nullable=False),
        sa.Column("decided_ns", sa.BigInteger, nullable=False),
        sa.Column("body", TEXT, nullable=False),
    )


def _add_review_queues() -> None:
    op.create_table(
        "review_queues",
        *(
            sa.Column(name, sa.BigInteger, primary_key=True, autoincrement=False)
            for name in ("tenant", "dataset")
        ),
        sa.Column("name", TEXT, primary_key=True),
        *(sa.Column(name, TEXT, nullable=False) for name in ("kind", "evaluator")),
        *(sa.Column(name, sa.BigInteger) for name in ("run", "baseline")),
        sa.Column("created_ns", sa.BigInteger, nullable=False),
        *(sa.Column(name, TEXT, nullable=False) for name in ("contents", "turns")),
    )


def _add_writers_state() -> None:
    def keys(*names: str) -> list[sa.Column[int]]:
        return [sa.Column(name, sa.BigInteger, primary_key=True, autoincrement=False) for name in names]

    op.create_table("server_starts", *keys("started"))
    op.add_column("wal_positions", sa.Column("ahead", TEXT))
    op.create_table("deleted_datasets", *keys("tenant", "dataset"))
    batches = (
        sa.Column(name, sa.BigInteger, nullable=False) for name in ("first_batch", "last_batch", "cutoff")
    )
    op.create_table("removed_runs", *keys("tenant", "dataset", "run"), *batches)
    mark = sa.Column("mark", sa.BigInteger, nullable=False)
    op.create_table("unused_origins", *keys("tenant", "dataset", "origin"), mark)


def _add_people() -> None:
    for column in (
        *_columns(TEXT, "created_by member_id"),
        *_columns(sa.BigInteger, "expires_ns last_used_ns"),
        *_columns(TEXT, "replaced_by"),
    ):
        op.add_column("api_keys", column)
    op.create_table(
        "members",
        *_columns(TEXT, "id", **KEY),
        *_columns(sa.BigInteger, "tenant", nullable=False),
        *_columns(TEXT, "email", nullable=False),
        *_columns(TEXT, "name"),
        *_columns(TEXT, "role", nullable=False),
        *_columns(sa.BigInteger, "created_ns", nullable=False),
        *_columns(sa.BigInteger, "signed_in_ns removed_ns"),
        *_columns(TEXT, "issuer subject"),
        *_columns(sa.BigInteger, "vouched_until_ns"),
        *_columns(TEXT, "invitation_hash"),
        *_columns(sa.BigInteger, "invitation_expires_ns"),
        *_columns(TEXT, "invited_by"),
    )
    op.create_table(
        "audit_log",
        *_columns(sa.BigInteger, "tenant time_ns", **KEY),
        *_columns(TEXT, "id", **KEY),
        *_columns(TEXT, "actor actor_name action target", nullable=False),
        *_columns(TEXT, "key_id dataset_id detail"),
    )


def _add_reviews() -> None:
    op.create_table(
        "reviews",
        *_columns(sa.BigInteger, "tenant dataset", **KEY),
        *_columns(TEXT, "id", **KEY),
        *_columns(sa.BigInteger, "run"),
        *_columns(TEXT, "run_id set case_id"),
        *_columns(sa.BigInteger, "trial"),
        *_columns(TEXT, "trace_id"),
        *_columns(sa.BigInteger, "first_hour last_hour"),
        *_columns(TEXT, "name", nullable=False),
        *_columns(sa.BigInteger, "result answer"),
        *_columns(sa.BigInteger, "topic", nullable=False),
        *_columns(TEXT, "verdict", nullable=False),
        *_columns(TEXT, "note"),
        *_columns(sa.Boolean, "settles", nullable=False),
        *_columns(TEXT, "judge_verdict"),
        *_columns(sa.Double, "judge_score"),
        *_columns(TEXT, "judge queue"),
        *_columns(sa.BigInteger, "item"),
        *_columns(TEXT, "author author_name", nullable=False),
        *_columns(sa.BigInteger, "created_ns", nullable=False),
        *_columns(sa.BigInteger, "withdrawn_ns"),
        *_columns(TEXT, "withdrawn_by"),
    )
    op.create_table(
        "review_changes",
        *_columns(sa.BigInteger, "tenant dataset", **KEY),
        *_columns(sa.BigInteger, "mark", nullable=False),
    )


def _add_webhooks() -> None:
    op.create_table(
        "webhooks",
        *_columns(sa.BigInteger, "tenant dataset", **KEY),
        *_columns(TEXT, "name", **KEY),
        *_columns(TEXT, "url format secret events agents", nullable=False),
        *_columns(sa.Boolean, "enabled", nullable=False),
        *_columns(TEXT, "old_secret"),
        *_columns(sa.BigInteger, "old_secret_until_ns"),
        *_columns(sa.BigInteger, "last_number created_ns updated_ns", nullable=False),
    )
    op.create_table(
        "webhook_deliveries",
        *_columns(sa.BigInteger, "tenant dataset", **KEY),
        *_columns(TEXT, "id", **KEY),
        *_columns(TEXT, "webhook", nullable=False),
        *_columns(sa.BigInteger, "number", nullable=False),
        *_columns(TEXT, "event", nullable=False),
        *_columns(TEXT, "alert"),
        *_columns(TEXT, "state", nullable=False),
        *_columns(sa.BigInteger, "attempts created_ns queued_ns due_ns", nullable=False),
        *_columns(TEXT, "claim"),
        *_columns(sa.BigInteger, "attempted_ns status"),
        *_columns(TEXT, "error"),
    )
    if op.get_bind().dialect.name == "postgresql":
        in_order, pending = ["tenant", "dataset", "webhook", "number"], sa.text("state = 'pending'")
        op.create_index("pending_deliveries", "webhook_deliveries", in_order, postgresql_where=pending)


def _add_monitors() -> None:
    op.create_table(
        "monitors",
        *_columns(sa.BigInteger, "tenant dataset", **KEY),
        *_columns(TEXT, "agent evaluator", **KEY),
        *_columns(TEXT, "settings settled latest", nullable=False),
    )
    op.create_table(
        "monitor_progress",
        *_columns(sa.BigInteger, "tenant dataset", **KEY),
        *_columns(sa.BigInteger, "revision", nullable=False),
        *_columns(TEXT, "body", nullable=False),
    )
    op.create_table(
        "alerts",
        *_columns(sa.BigInteger, "tenant dataset", **KEY),
        *_columns(TEXT, "id", **KEY),
        *_columns(TEXT, "agent evaluator figure state", nullable=False),
        *_columns(sa.Boolean, "muted", nullable=False),
        *_columns(sa.BigInteger, "fired_ns", nullable=False),
        *_columns(TEXT, "body", nullable=False),
    )
