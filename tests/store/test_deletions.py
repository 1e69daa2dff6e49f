import io
import time
import zipfile
from contextlib import closing
from dataclasses import replace
from itertools import islice
from uuid import uuid4

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from signaldb_core.errors import Conflict
from signaldb_core.models.accounts import TenantChange
from signaldb_core.models.query import read_query
from signaldb_core.records.columns import NO_ROWS
from signaldb_core.times import DAY
from signaldb_store import Store, audit, backups, tables, without_waiting
from signaldb_store.query_ir.sources import ResultLayout
from signaldb_store.read import exported
from signaldb_store.write import retention, stretches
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


def finish(store, key):
    list(store.deletions.finish(key))
    assert key not in store.deletions.unfinished()


def seen(store, key):
    """How many results each read that names no run finds."""
    query = read_query(
        {"irVersion": 4, "from": "logs", "range": {"from": "0", "to": "now"}, "result": "rows"}
    )
    listed = store.queries.run(key, query, ResultLayout("result", {}), time.time_ns() + DAY)
    return len(listed.rows), store.records.of_trace(key, trace_id("doomed", 9), 10).num_rows


@pytest.mark.lengthy
def test_a_large_run_is_gone_at_once_and_its_rows_go_in_steps_that_survive_a_stop(store):
    key = new_caller(store)[1].dataset_key
    store.commits.commit(batches(key, "doomed"), None)
    assert seen(store, key) == (10, 1)
    store.deletions.delete_run(run := store.runs.get(key, "doomed"))
    assert (store.runs.get(key, "doomed"), seen(store, key), rows(store, key)) == (None, (0, 0), [10, 10])

    assert [rows(store, key) for _ in islice(store.deletions.finish(key), 2)] == [[10, 9], [10, 8]]
    with pytest.raises(Conflict, match="deleted while"):
        list(exported.everything(store.database, run))
    finish(store, key)
    assert rows(store, key) == [0, 0]


def test_removing_a_runs_results_holds_up_none_of_its_tenants_commits(store):
    key = new_caller(store)[1].dataset_key
    with store.database.removing_unseen(key.tenant), without_waiting():
        store.commits.commit(batches(key, "run", 1), None)
    assert rows(store, key) == [1, 1]


@pytest.mark.lengthy
@pytest.mark.parametrize("steps_between", [0, 3, 11])
def test_a_run_that_is_sent_again_while_its_rows_are_being_removed_is_whole(store, steps_between):
    key = new_caller(store)[1].dataset_key
    sent = batches(key, "doomed")
    store.commits.commit(sent, None)
    store.deletions.delete_run(store.runs.get(key, "doomed"))
    steps = store.deletions.finish(key)
    for left_out in ("results", "spans", "spans"):
        again = {"arrived_ns": time.time_ns(), left_out: NO_ROWS}
        store.commits.commit([replace(batch, ingest_id=uuid4().hex, **again) for batch in sent], None)
        list(islice(steps, steps_between))
    finish(store, key)
    run = store.runs.get(key, "doomed")
    assert (run.results, rows(store, key)[0], store.records.traces_of(run).outlines().num_rows) == (
        10,
        10,
        10,
    )


@pytest.mark.lengthy
def test_a_backup_between_two_steps_restores_no_part_of_the_run(store, tmp_path):
    key = new_caller(store)[1].dataset_key
    store.commits.commit(batches(key, "doomed"), None)
    store.deletions.delete_run(store.runs.get(key, "doomed"))
    next(store.deletions.finish(key))
    (tmp_path / "backup.zip").write_bytes(b"".join(backups.write_backup(store.database)))
    with closing(Store.open(data_dir=tmp_path / "restored")) as restored:
        backups.restore(restored.database, tmp_path / "backup.zip")
        assert seen(restored, key) == (0, 0)
        finish(restored, key)
        assert rows(restored, key) == [0, 0]


def test_a_trace_stays_while_another_run_or_production_refers_to_it(tenant):
    store, key = tenant.server.store, tenant.dataset_key
    store.commits.commit(batches(key, "doomed", 4), None)
    tenant.put(
        [{"run_id": run_id, "trace_id": trace_id("doomed", n)} for n, run_id in enumerate(["kept", None])]
    )
    tenant.http.delete("/evals/run", params={"id": "doomed"}).raise_for_status()
    assert rows(store, key) == [2, 2]


@pytest.mark.lengthy
def test_a_server_removes_large_runs_and_the_traces_that_they_shared_by_itself(tenant):
    store, key = tenant.server.store, tenant.dataset_key
    store.commits.commit(batches(key, "doomed", 5), None)
    tenant.put([{"run_id": "twin", "trace_id": trace_id("doomed", n)} for n in range(5)])
    for run_id in ("doomed", "twin"):
        tenant.http.delete("/evals/run", params={"id": run_id}).raise_for_status()
    eventually(lambda: rows(store, key) == [0, 0])


def test_a_deleted_tenant_is_in_no_backup_and_its_rows_go_in_steps_that_survive_a_stop(store):
    doomed, kept = new_caller(store)[1], new_caller(store)[1].dataset_key
    key = doomed.dataset_key
    store.commits.commit([*batches(key, "run"), *batches(kept, "run", 3)], None)
    store.accounts.delete_tenant(doomed.tenant_id)

    archive = zipfile.ZipFile(io.BytesIO(b"".join(backups.write_backup(store.database))))
    parts = [pq.read_table(archive.open(name)) for name in archive.namelist() if name.endswith(".parquet")]
    owners = {tenant for part in parts for tenant in part["tenant"].to_pylist()}
    assert owners == {kept.tenant, audit.NO_TENANT}

    left = [10]
    for _ in store.deletions.finish(key):
        if (count := rows(store, key)[0]) < left[-1]:
            left.append(count)
        if count == 2:
            break
    assert left == [10, 6, 2]
    list(store.deletions.finish(key))
    assert set(rows(store, key, *tables.data_tables())) == {0}
    assert (store.deletions.unfinished(), rows(store, kept)) == (set(), [3, 3])


@pytest.mark.lengthy
def test_a_tenant_that_is_restored_before_its_rows_were_removed_is_not_emptied(store, tmp_path):
    caller = new_caller(store)[1]
    store.commits.commit(batches(caller.dataset_key, "run", 2), None)
    (tmp_path / "backup.zip").write_bytes(b"".join(backups.write_backup(store.database)))
    store.accounts.delete_tenant(caller.tenant_id)
    backups.restore(store.database, tmp_path / "backup.zip")
    finish(store, caller.dataset_key)
    assert rows(store, caller.dataset_key) == [2, 2]


@pytest.mark.lengthy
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
