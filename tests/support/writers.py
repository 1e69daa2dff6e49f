"""A real writer on a real store, which a test can cut off from it."""

import threading
from contextlib import contextmanager

import pytest
from prometheus_client import REGISTRY

from signaldb_core.errors import Unavailable
from signaldb_ingest.pipeline import for_writer
from signaldb_store.write import retention
from signaldb_writer.local import LocalWriter
from signaldb_writer.settings import WriterSettings
from support.batches import make_batch


def batch_of(dataset_key, *case_ids, run_id="run", **fields):
    return make_batch(
        dataset_key, [{"run_id": run_id, "case_id": c, "name": "correct", **fields} for c in case_ids]
    )


@contextmanager
def writing(store, data_dir, *, jobs=(), drain=10, **settings):
    data_dir.mkdir(exist_ok=True)
    writer = LocalWriter(store, data_dir, WriterSettings(**settings), jobs)
    try:
        yield writer
    finally:
        writer.close(drain)


@contextmanager
def commits_failing(store):
    """Yields an event that is set once a commit has been turned away."""
    tried = threading.Event()

    def refuse(*_):
        tried.set()
        raise Unavailable("the database is unavailable")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store.commits, "commit", refuse)
        yield tried


def leave_in_log(store, data_dir, batches):
    """Have the batches acknowledged by a writer that stops before it can store them."""
    with commits_failing(store), writing(store, data_dir, drain=0) as writer:
        for batch in batches:
            writer.submit(for_writer(batch)).result()
    return writer.wal_id


def apply_retention(database, now_ns):
    for dataset_key in retention.limited_datasets(database):
        list(retention.expire(database, dataset_key, now_ns))


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"signaldb_{name}", labels) or 0
