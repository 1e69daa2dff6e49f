"""Shards the data tables by tenant across a Citus cluster."""

import sqlalchemy as sa

from signaldb_core.errors import CannotStart
from signaldb_store import tables
from signaldb_store.engines.database import Database, driver_error


def distribute(database: Database) -> list[str]:
    """Return the tables that were not sharded yet. Accounts and WAL positions stay on the coordinator."""
    try:
        with database.write() as connection:
            if not connection.scalar(sa.text("SELECT count(*) FROM pg_extension WHERE extname = 'citus'")):
                raise CannotStart(
                    "the database has no Citus: run CREATE EXTENSION citus in it on every node,"
                    " and add the workers, before --distribute"
                )
            done = set(
                connection.scalars(
                    sa.text("SELECT logicalrelid::text FROM pg_dist_partition WHERE partmethod = 'h'")
                )
            )
            names = [table.name for table in tables.data_tables() if table.name not in done]
            for name in names:
                # Tables with the same kind of key are placed together, so a tenant's joins stay on one node.
                connection.execute(
                    sa.text("SELECT create_distributed_table(:name, 'tenant')"), {"name": name}
                )
        with database.write() as connection:
            # Citus leaves the rows that it copied on the coordinator, unseen, and beyond any later delete.
            for table in tables.data_tables():
                emptying = sa.text("SELECT truncate_local_data_after_distributing_table(:name)")
                connection.execute(emptying, {"name": table.name})
    except sa.exc.DBAPIError as error:
        raise CannotStart(f"Citus refused: {str(driver_error(error)).splitlines()[0]}") from None
    return names
