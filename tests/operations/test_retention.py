import time

import pytest
import sqlalchemy as sa

from signaldb_core.models.accounts import TenantChange
from signaldb_core.times import DAY, HOUR
from signaldb_ingest.pipeline import for_writer
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store import tables
from signaldb_store.write.retention import expire
from support.batches import make_batch, new_caller
from support.scenario import put_run, span_id, trace_id
from support.tenant import Tenant
from support.writers import apply_retention

PASSING = {"c": ({"score": 1.0}, [])}


def values(tenant, column):
    query = sa.select(column).where(tables.within(column.table, tenant.dataset_key))
    with tenant.server.store.database.read() as connection:
        return set(connection.scalars(query))


@pytest.mark.lengthy
def test_old_runs_go_whole_and_pinned_ones_stay_with_their_traces(tenant):
    store, unlimited, now = tenant.server.store, Tenant(tenant.server), time.time_ns()
    long_ago = {"arrived_ns": now - 31 * DAY}
    for each in (tenant, unlimited):
        for run_id in ("old", "pinned", "continued"):
            put_run(each, run_id, PASSING, **long_ago)
        put_run(each, "continued", PASSING)
        put_run(each, "backfilled", PASSING, hours_ago=24 * 90)
    tenant.http.put("/evals/run/pin", params={"id": "pinned"}).raise_for_status()
    store.accounts.change_tenant(tenant.id, TenantChange(retention_days=30))
    apply_retention(store.database, now)

    runs = tenant.get("/evals/runs", **{"from": "0"})["runs"]
    assert {run["run_id"]: run["results"] for run in runs} == {"pinned": 1, "continued": 2, "backfilled": 1}
    assert values(tenant, tables.spans.c.trace_id) == {trace_id(run["run_id"], "c") for run in runs}
    assert unlimited.get("/evals/runs", **{"from": "0"})["total_runs"] == 4


def test_old_production_records_go_and_the_overview_follows(tenant):
    store, now = tenant.server.store, time.time_ns()
    for age, trace in ((31, "a" * 32), (29, "b" * 32)):
        tenant.put(
            [{"name": "E", "score": 1.0, "time_ns": now - age * DAY - HOUR}],
            spans=[{"trace_id": trace, "span_id": span_id(1)}],
            logs=[{"body": str(age), "origin": 0}],
            origins=[{"origin": 0, "service_name": str(age)}],
            arrived_ns=now - age * DAY,
        )
    assert (
        tenant.get("/evals/agents", source="production", **{"from": "now-40d"})["agents"][0]["results"] == 2
    )
    store.accounts.change_tenant(tenant.id, TenantChange(retention_days=30))
    apply_retention(store.database, now)
    assert (
        tenant.get("/evals/agents", source="production", **{"from": "now-40d"})["agents"][0]["results"] == 1
    )
    assert values(tenant, tables.spans.c.trace_id) == {"b" * 32}
    assert values(tenant, tables.logs.c.body) == values(tenant, tables.origins.c.service_name) == {"29"}


@pytest.mark.lengthy
def test_a_review_of_production_expires_but_not_before_its_result_nor_one_of_a_pinned_run(tenant):
    store, unlimited, now = tenant.server.store, Tenant(tenant.server), time.time_ns()
    said = {"evaluator": "E", "verdict": "pass"}
    for each in (tenant, unlimited):
        each.put([{"name": "E", "score": 0.0, "trace_id": "a" * 32, "time_ns": now}], arrived_ns=now)
        each.upload("kept", [{"case_id": "c", "name": "E", "score": 0}])
        reviews = [said | {"trace": "a" * 32}, said | {"run": "kept", "case": "c"}]
        each.http.post("/evals/reviews", json={"reviews": reviews}).raise_for_status()
    tenant.http.put("/evals/run/pin", params={"id": "kept"}).raise_for_status()
    store.accounts.change_tenant(tenant.id, TenantChange(retention_days=300))
    for days, left in ((299, {None, "kept"}), (301, {"kept"})):
        list(expire(store.database, tenant.dataset_key, now + days * DAY))
        assert values(tenant, tables.reviews.c.run_id) == left
        assert tenant.get("/evals/judge", name="E")["reviewed"] == len(left)
    assert values(unlimited, tables.reviews.c.run_id) == {None, "kept"}


@pytest.mark.lengthy
def test_a_writer_applies_retention_by_itself(tmp_path):
    settings = Settings(data_dir=tmp_path, port=0, otlp_http_port=0, otlp_grpc_port=0)
    with Server(settings) as server:
        caller = new_caller(server.store)[1]
        server.writer.submit(
            for_writer(make_batch(caller.dataset_key, [{"run_id": "old"}], arrived_ns=1))
        ).result()
        assert server.writer.wait_until_stored(30) and server.store.runs.get(caller.dataset_key, "old")
        server.store.accounts.change_tenant(caller.tenant_id, TenantChange(retention_days=1))
    with Server(settings) as server:
        deadline = time.monotonic() + 30
        while server.store.runs.get(caller.dataset_key, "old"):
            assert time.monotonic() < deadline
            time.sleep(0.05)
