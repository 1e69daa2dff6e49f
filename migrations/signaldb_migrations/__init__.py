"""The store's Alembic history. Revisions are numbered 0001, 0002 and so on."""

from pathlib import Path

from sqlalchemy import Connection

__all__ = ["HEAD", "VERSION_TABLE", "upgrade"]

HEAD = "0002"
VERSION_TABLE = "signaldb_version"


def upgrade(connection: Connection) -> None:
    """Apply the missing revisions within the caller's transaction."""
    # Alembic is slow to import, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
