"""Cached tokens on spans, and tags and what a judge used on results. No row is rewritten."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens", "total_tokens"):
        op.add_column("spans", sa.Column(name, sa.BigInteger))
    for table in ("results", "waiting_results"):
        op.add_column(table, sa.Column("judge_tokens", sa.BigInteger))
        op.add_column(table, sa.Column("judge_cost_usd", sa.Double))
        op.add_column(table, sa.Column("tags", TEXT))
    op.execute("DELETE FROM rollups")  # Their costs price cached tokens in full.
