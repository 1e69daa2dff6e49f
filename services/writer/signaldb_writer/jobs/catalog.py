"""The jobs that a server's writers share."""

import time

from signaldb_store import Store
from signaldb_store.derived.backlog import ReadModelBacklog
from signaldb_store.monitors.schedule import MonitorSchedule
from signaldb_store.write import backfill, retention
from signaldb_writer.jobs.job import Job, LocalJob

_ROOM_FOR_COMMITS = 0.05


def shared_jobs(store: Store) -> list[Job | LocalJob]:
    database = store.database
    backlog = ReadModelBacklog(database, store.read_model, in_burst=store.commits.in_burst)
    monitors = MonitorSchedule(database, store.read_model, store.commits.in_burst)
    # Opening the store has given all records their ids. A writer of format 1 that was left running adds more.
    late_records = LocalJob("backfill", 60, lambda: backfill.run(database), at_start=False)
    return [
        Job(
            name="read_model",
            datasets=backlog.datasets,
            every_seconds=0.5,
            steps=backlog.steps,
            seconds_after_commit=0.5,
        ),
        Job(
            name="monitors",
            datasets=monitors.datasets,
            every_seconds=1,
            steps=monitors.steps,
            seconds_after_commit=1,
        ),
        Job(
            name="retention",
            datasets=lambda: retention.limited_datasets(database),
            every_seconds=3600,
            steps=lambda dataset_key: retention.expire(database, dataset_key, time.time_ns()),
            pause_seconds=_ROOM_FOR_COMMITS,
        ),
        Job(
            name="deletions",
            datasets=store.deletions.unfinished,
            every_seconds=2,
            steps=store.deletions.finish,
            pause_seconds=_ROOM_FOR_COMMITS,
        ),
        LocalJob("index_spans", 1, database.index_spans),
        *([late_records] if database.is_server else []),
    ]
