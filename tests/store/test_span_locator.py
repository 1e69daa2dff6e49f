"""DuckDB finds a trace's spans without an index in memory."""

import random

import pytest
import sqlalchemy as sa

from signaldb_store import Store, backups
from signaldb_store.engines import span_locator
from support.batches import make_batch, new_caller

pytestmark = pytest.mark.parametrize("engine", ["duckdb"])


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    monkeypatch.setattr(span_locator, "SPANS_IN_A_STRETCH", 12)
    monkeypatch.setattr(span_locator, "_MAX_RANGES", 2)


def fill(store, dataset_keys, draw):
    """Traces whose spans are scattered over many batches, and over two tenants."""
    sent = {}
    for _ in range(4):
        batches = []
        for _ in range(7):
            key = draw.choice(dataset_keys)
            spans = [
                {"trace_id": f"{draw.randrange(1, 25):032x}", "span_id": draw.randbytes(8).hex()}
                for _ in range(3)
            ]
            for span in spans:
                sent.setdefault((key, span["trace_id"]), set()).add(span["span_id"])
            batches.append(make_batch(key, spans=spans))
        store.commits.commit(batches, None)
        while store.database.index_spans():
            pass
    return sent


def found(store, sent):
    return {
        (key, trace): set(store.records.outlines(key, [trace])["span_id"].to_pylist()) for key, trace in sent
    }


def hints(store):
    with store.database.read() as connection:
        return connection.scalar(sa.text("SELECT count(DISTINCT batch) FROM trace_batches"))


def test_every_span_of_a_trace_is_found_and_no_other_tenants(store, tmp_path):
    sent = fill(store, [new_caller(store)[1].dataset_key for _ in range(2)], random.Random(1))
    assert hints(store) == 28
    late = make_batch(next(iter(sent))[0], spans=[{"trace_id": next(iter(sent))[1], "span_id": "f" * 16}])
    store.commits.commit([late], None)
    next(iter(sent.values())).add("f" * 16)
    assert found(store, sent) == sent
    with store.database.read() as connection:
        indexes = connection.scalars(sa.text("SELECT table_name FROM duckdb_indexes()")).all()
    assert not {"spans", "results", "logs", "trace_batches"} & set(indexes)


@pytest.mark.lengthy
def test_a_backup_that_is_restored_over_deleted_tenants_is_found_whole(store, tmp_path):
    caller = new_caller(store)[1]
    sent = fill(store, [caller.dataset_key], random.Random(2))
    (tmp_path / "backup.zip").write_bytes(b"".join(backups.write_backup(store.database)))
    used = Store.open(data_dir=tmp_path / "used")
    caller = new_caller(used)[1]
    fill(used, [caller.dataset_key], random.Random(3))
    used.accounts.delete_tenant(caller.tenant_id)
    backups.restore(used.database, tmp_path / "backup.zip")
    assert found(used, sent) == sent
    used.close()
