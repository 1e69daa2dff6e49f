import io
import time
import zipfile

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from signaldb_core.models.accounts import TenantChange
from signaldb_core.times import DAY
from signaldb_store import backups, tables
from signaldb_store.write import deletions, retention, stretches
from support.batches import make_batch, new_caller
from support.scenario import span_id, trace_id
from support.servers import eventually


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(stretches, "ROWS_A_STEP", {"postgresql": 4, "duckdb": 4})


def batches(dataset_key, run_id, count=10, **fields):
    """A result with its trace in each."""
    links = [{"trace_id": trace_id(run_id, n), "span_id": span_id(1)} for n in range(count)]
    return [
        make_batch(dataset_key, [{"run_id": run_id, "case_id": str(n), **link}], spans=[link], **fields)
        for n, link in enumerate(links)
    ]


def rows(store, dataset_key, *of):
    with store.database.read() as connection:
        return [
            connection.scalar(sa.select(sa.func.count()).where(tables.within(table, dataset_key)))
            for table in of or (tables.results, tables.spans)
        ]


def test_no_read_sees_a_part_of_a_run_and_a_failure_midway_leaves_it_whole(tenant, monkeypatch):
    store, key, seen, real = tenant.server.store, tenant.dataset_key, [], deletions._remove_traces
    store.commits.commit(batches(key, "doomed"), None)

    def step(*arguments):
        real(*arguments)
        seen.append(rows(store, key))
        if len(seen) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(deletions, "_remove_traces", step)
    with pytest.raises(KeyboardInterrupt):
        store.deletions.delete_run(store.runs.get(key, "doomed"))
    tenant.http.delete("/evals/run", params={"id": "doomed"}).raise_for_status()
    assert seen == [[10, 10]] * 5
    assert rows(store, key) == [0, 0]


def test_a_trace_stays_while_another_run_or_production_refers_to_it(tenant):
    store, key = tenant.server.store, tenant.dataset_key
    store.commits.commit(batches(key, "doomed"), None)
    tenant.put(
        [{"run_id": run_id, "trace_id": trace_id("doomed", n)} for n, run_id in enumerate(["kept", None])]
    )
    tenant.http.delete("/evals/run", params={"id": "doomed"}).raise_for_status()
    assert rows(store, key) == [2, 2]


def test_a_deleted_tenant_is_in_no_backup_and_its_rows_go_in_steps_that_survive_a_stop(store):
    doomed, kept = new_caller(store)[1], new_caller(store)[1].dataset_key
    key = doomed.dataset_key
    store.commits.commit([*batches(key, "run"), *batches(kept, "run", 3)], None)
    store.accounts.delete_tenant(doomed.tenant_id)

    archive = zipfile.ZipFile(io.BytesIO(b"".join(backups.write_backup(store.database))))
    parts = [pq.read_table(archive.open(name)) for name in archive.namelist() if name.endswith(".parquet")]
    assert {tenant for part in parts for tenant in part["tenant"].to_pylist()} == {kept.tenant}

    left = [10]
    for _ in store.deletions.empty_dataset(key):
        if (count := rows(store, key)[0]) < left[-1]:
            left.append(count)
        if count == 2:
            break
    assert left == [10, 6, 2]
    list(store.deletions.empty_dataset(key))
    assert set(rows(store, key, *tables.data_tables())) == {0}
    assert (store.deletions.deleted_datasets(), rows(store, kept)) == ([], [3, 3])


def test_a_server_empties_a_deleted_dataset_by_itself(tenant):
    store = tenant.server.store
    store.commits.commit(batches(tenant.dataset_key, "run", 2), None)
    store.accounts.delete_tenant(tenant.id)
    eventually(lambda: rows(store, tenant.dataset_key) == [0, 0])


def test_retention_goes_in_steps_and_stops_when_the_limit_is_lifted(tenant):
    store, key = tenant.server.store, tenant.dataset_key
    store.commits.commit(batches(key, None), None)
    store.accounts.change_tenant(tenant.id, TenantChange(retention_days=1))
    steps = retention.expire(store.database, key, time.time_ns() + 2 * DAY)
    next(steps)
    assert rows(store, key) == [6, 10]
    store.accounts.change_tenant(tenant.id, TenantChange(retention_days=None))
    assert (list(steps), rows(store, key)) == ([], [6, 10])


@pytest.mark.parametrize("steps_before", [2, 3, 4])
def test_an_origin_that_a_commit_uses_during_retention_stays(tenant, steps_before):
    store, key, now = tenant.server.store, tenant.dataset_key, time.time_ns()
    origins = [{"origin": n, "service_name": name} for n, name in enumerate(["again", "gone"])]
    tenant.put(logs=[{"origin": 0}, {"origin": 1}], origins=origins, arrived_ns=now - 2 * DAY)
    store.accounts.change_tenant(tenant.id, TenantChange(retention_days=1))
    steps = retention.expire(store.database, key, now)
    for _ in range(steps_before):
        next(steps)
    tenant.put(logs=[{"origin": 0}], origins=origins[:1])
    list(steps)
    with store.database.read() as connection:
        names = sa.select(tables.origins.c.service_name).where(tables.within(tables.origins, key))
        assert connection.scalars(names).all() == ["again"]
