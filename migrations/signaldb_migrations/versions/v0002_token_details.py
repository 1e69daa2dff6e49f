"""Format 2. No record is rewritten here: `signaldb_store.write.backfill` does that afterwards, in steps."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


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
        op.add_column(table, sa.Column("tags", TEXT))
    op.execute("DELETE FROM rollups")  # Their costs price cached tokens in full.
    _add_record_ids()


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
