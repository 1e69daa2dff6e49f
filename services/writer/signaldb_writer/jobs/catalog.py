"""The jobs that a server's writers share."""

import time

from signaldb_store import Store
from signaldb_store.write import retention
from signaldb_writer.jobs.job import Job


def shared_jobs(store: Store) -> list[Job]:
    database = store.database
    return [
        Job(
            name="retention",
            datasets=lambda: retention.limited_datasets(database),
            every_seconds=3600,
            steps=lambda dataset_key: retention.expire(database, dataset_key, time.time_ns()),
        ),
    ]
