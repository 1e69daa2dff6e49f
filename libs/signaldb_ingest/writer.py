"""What the services that receive data need from a writer, in this process or another."""

from concurrent.futures import Future
from typing import Protocol

from signaldb_core.access import DatasetKey
from signaldb_ingest.codec import EncodedBatch


class Writer(Protocol):
    """Makes batches durable, and says when they can be read."""

    def submit(self, batch: EncodedBatch) -> Future[None]:
        """Start making the batch durable, without blocking. The future completes once it is.

        Submitting a batch again stores nothing twice. The future fails with `Unavailable` when the
        backlog is full or no writer answers; the batch may then still be stored. It cannot be cancelled.
        """

    def submit_to_all(self, batch: EncodedBatch) -> None:
        """Have every writer that answers within a few seconds log the batch, ahead of any later ones."""

    def trouble(self, dataset_key: DatasetKey | None = None) -> str | None:
        """Why the store is not taking this dataset's batches, or anyone's. Fit for a tenant to read."""

    def wait_until_stored(self, timeout: float, dataset_key: DatasetKey | None = None) -> bool:
        """Wait until all that any writer has acknowledged so far is queryable, or was set aside.

        Given a dataset key, it waits for that dataset's batches only.
        """
