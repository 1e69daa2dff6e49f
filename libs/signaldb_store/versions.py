"""Whether this program may open a store."""

from typing import Literal

import sqlalchemy as sa

import signaldb_migrations
from signaldb_core.errors import CannotStart
from signaldb_store import tables

# A migration that older programs cannot live with raises the store's `oldest_format` to its number.
# One that only adds leaves it alone, so that old and new programs can run side by side.
STORE_FORMAT = int(signaldb_migrations.HEAD)


def check(connection: sa.Connection) -> Literal["empty", "older", "current"]:
    present = connection.scalar(
        sa.text(
            "SELECT count(*) FROM information_schema.tables"
            " WHERE table_name = 'store_info' AND table_schema = current_schema()"
        )
    )
    if not present:
        return "empty"
    oldest = connection.execute(sa.select(tables.store_info.c.oldest_format)).scalar_one()
    if oldest > STORE_FORMAT:
        raise CannotStart(
            f"this store needs a newer program (it has format {oldest}, and this release reads up to"
            f" {STORE_FORMAT}): upgrade signaldb-evals. Nothing was changed"
        )
    revision = connection.execute(sa.text(f"SELECT version_num FROM {signaldb_migrations.VERSION_TABLE}"))
    return "older" if int(revision.scalar_one()) < STORE_FORMAT else "current"
