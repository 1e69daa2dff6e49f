"""Backups. They need the admin key."""

from typing import IO

from signaldb_client.connection import Connection, Progress


class BackupCalls(Connection):
    def backup(self, into: IO[bytes], *, progress: Progress | None = None) -> None:
        """Write a snapshot of the whole store. After an error, `into` may hold a part."""
        self._download("/backup", {}, into, progress)
