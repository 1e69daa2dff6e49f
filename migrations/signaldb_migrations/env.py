"""Run by Alembic, with the connection that `upgrade` was given."""

from alembic import context

from signaldb_migrations import VERSION_TABLE

connection = context.config.attributes["connection"]
if connection.dialect.name == "duckdb":
    import duckdb_sqlalchemy.alembic_impl  # noqa: F401  Importing it teaches Alembic the dialect.

context.configure(connection=connection, version_table=VERSION_TABLE)
with context.begin_transaction():
    context.run_migrations()
