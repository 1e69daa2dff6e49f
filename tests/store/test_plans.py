"""Postgres plans for one row when its statistics do not know a tenant, as they never know a new one.

These count the rows that each statement visits, which a plan for one row multiplies by hundreds.
"""

import json
import time

import psycopg
import pytest
import sqlalchemy as sa

from signaldb_core.models.accounts import TenantChange
from signaldb_core.times import DAY, HOUR
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store.derived import backlog
from support import postgres, production, queries
from support.scenario import span_id, trace_id
from support.tenant import Tenant
from support.writers import apply_retention

RUNS, CASES, SPANS_IN_TRACE = 60, 20, 2
TRACES = RUNS * CASES + 1000
REPORT_PLANS = {
    "session_preload_libraries": "auto_explain",
    "auto_explain.log_min_duration": "0",
    "auto_explain.log_analyze": "on",
    "auto_explain.log_timing": "off",
    "statement_timeout": "10s",
    "auto_explain.log_format": "json",
    "auto_explain.log_level": "notice",
}


def fill(tenant):
    """Many small runs and a large one, with a resource for every tenth trace."""
    cases = [(f"run-{n % RUNS}" if n < RUNS * CASES else "large", f"case-{n}") for n in range(TRACES)]
    rows = [{"trace_id": trace_id(*case), "origin": n // 10} for n, case in enumerate(cases)]
    tenant.put(
        [
            {"run_id": run, "case_id": case, "name": "E", "score": 1.0, "span_id": span_id(1), **row}
            for (run, case), row in zip(cases, rows, strict=True)
        ],
        spans=[{"span_id": span_id(n + 1), **row} for row in rows for n in range(SPANS_IN_TRACE)],
        origins=[{"origin": n, "service_name": f"service-{n}"} for n in range(TRACES // 10)],
    )


def visited(node):
    counted = ("Actual Rows", "Rows Removed by Filter", "Rows Removed by Join Filter")
    own = node["Actual Loops"] * sum(node.get(name, 0) for name in counted)
    return max([own, *map(visited, node.get("Plans", []))])


def use(tenant):
    store, count = tenant.server.store, queries.table
    assert tenant.get("/evals/run", id="large")["results"] == 1000
    tenant.get("/evals/compare", baseline="run-0", candidate="large")
    tenant.get("/evals/case", baseline="run-0", run="large", case="case-0")
    now = 0
    job = backlog.ReadModelBacklog(store.database, store.read_model, lambda: now)
    assert tenant.dataset_key in job.datasets()
    list(job.steps(tenant.dataset_key))
    now = 10
    assert list(job.steps(tenant.dataset_key))
    assert len(tenant.get("/evals/runs")["runs"]) == 50
    tenant.get(f"/traces/{trace_id('run-0', 'case-0')}")
    assert len(tenant.http.get("/evals/run/export", params={"id": "large"}).text.splitlines()) == 1000
    assert queries.rows(tenant, count(source="traces")) == [[TRACES * SPANS_IN_TRACE]]
    assert len(queries.rows(tenant, count(source="traces", by=["service.name"]))) == TRACES // 10
    assert len(queries.rows(tenant, count(by=["service.name"]))) == TRACES // 10
    assert len(queries.rows(tenant, count(by=["signaldb.eval.run_id"]))) == RUNS + 1
    tenant.http.delete("/evals/run", params={"id": "large"}).raise_for_status()
    tenant.http.put("/evals/run/pin", params={"id": "run-0"}).raise_for_status()
    store.accounts.change_tenant(tenant.id, TenantChange(retention_days=1))
    apply_retention(store.database, time.time_ns())
    apply_retention(store.database, time.time_ns() + 2 * DAY)
    assert queries.rows(tenant, count(source="traces")) == [[CASES * SPANS_IN_TRACE]]


@pytest.fixture(params=["nothing", "empty tables", "another tenant"])
def new_tenant(postgres_url, tmp_path, request, monkeypatch):
    """A filled tenant, and the plans of its statements so far. The parameter is what the statistics know."""
    monkeypatch.setattr(backlog, "_SEARCH_SECONDS", 3600)  # Or the server's own job could add its plans.
    with postgres.database(postgres_url) as url, psycopg.connect(url, autocommit=True) as admin:
        for name, value in REPORT_PLANS.items():
            admin.execute(f"ALTER DATABASE {admin.info.dbname} SET {name} = '{value}'")
        ports = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0}
        with Server(Settings(data_dir=tmp_path, database_url=url, **ports)) as server:
            for (table,) in admin.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
                admin.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
            if request.param == "another tenant":
                fill(Tenant(server))
            if request.param != "nothing":
                admin.execute("ANALYZE")
            fill(tenant := Tenant(server))

            plans, engine = [], server.store.database.engine

            def keep(notice):
                plans.append(json.loads(notice.message_primary.partition("plan:")[2]))

            sa.event.listen(engine, "connect", lambda connection, _: connection.add_notice_handler(keep))
            engine.dispose()
            yield tenant, plans


def work_of(plans):
    return {plan["Query Text"]: visited(plan["Plan"]) for plan in list(plans)}


@pytest.mark.lengthy
@pytest.mark.sampled(1)
def test_no_statement_multiplies_a_new_tenants_rows(new_tenant):
    tenant, plans = new_tenant
    use(tenant)

    work, stored = work_of(plans), TRACES * SPANS_IN_TRACE
    assert max(work.values()) >= stored
    assert {statement: rows for statement, rows in work.items() if rows > 5 * stored} == {}


@pytest.mark.lengthy
def test_deleting_a_run_that_is_all_in_one_trace_is_linear(new_tenant):
    tenant, plans = new_tenant
    links = [{"trace_id": "a" * 32, "span_id": span_id(n + 1)} for n in range(500)]
    tenant.put([{"run_id": "deep", "case_id": link["span_id"], **link} for link in links], spans=links)
    plans.clear()
    tenant.http.delete("/evals/run", params={"id": "deep"}).raise_for_status()

    assert 500 <= max(work_of(plans).values()) <= 5 * TRACES * SPANS_IN_TRACE


@pytest.mark.lengthy
def test_a_query_for_one_run_or_trace_passes_over_the_others(new_tenant):
    tenant, plans = new_tenant
    of_run = queries.where("signaldb.eval.run_id", "eq", "run-0")
    of_trace = queries.where("trace_id", "eq", trace_id("run-0", "case-0"))
    assert queries.rows(tenant, queries.table(of_run)) == [[CASES]]
    assert queries.rows(tenant, queries.table(of_trace)) == [[1]]
    assert queries.rows(tenant, queries.table(of_trace, source="traces")) == [[SPANS_IN_TRACE]]

    work = work_of(plans)
    assert max(work.values()) >= CASES
    assert {statement: rows for statement, rows in work.items() if rows > TRACES // 2} == {}


@pytest.mark.sampled(1)
def test_a_list_of_traces_and_a_score_pass_over_the_other_hours(new_tenant):
    tenant, plans = new_tenant
    rare = {"score": 0.0, "category": "rare", "version": "0"}
    tenant.put(
        production.result(n, at=n // 100 * HOUR + n, **rare if n in (150, 1550) else {"score": 1.0})
        for n in range(2400)
    )
    tenant.get("/evals/agents", source="production")
    plans.clear()
    for wanted in (
        {"failing": True},
        {"category": "rare"},
        {"version": "0", "evaluator": "Tone"},
        {"limit": 2},
    ):
        assert len(tenant.get("/evals/traces", **wanted)["traces"]) == 2
    score = {"trace_id": production.trace(7), "name": "Thumbs", "score": 0}
    tenant.http.post("/evals/scores", json=score).raise_for_status()

    work = work_of(plans)
    assert max(work.values()) >= 100
    assert {statement: rows for statement, rows in work.items() if rows > 600} == {}
