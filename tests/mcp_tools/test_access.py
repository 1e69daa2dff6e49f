"""What tools say of themselves, and where they look. `tests/api/test_access.py` tries who may call them."""

import httpx
import pytest
import sqlalchemy as sa

from signaldb_core.access import DATA_SCOPES
from signaldb_store import tables
from support.mcp_calls import CALLS, SIDES, WRITE
from support.mcp_clients import over_http
from support.queries import document
from support.scenario import put_both
from support.tenant import ADMIN_KEY

SECRETS = ("Correctness", "skipped the policy", "about refund", "planted")


@pytest.fixture(params=["duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def engine(request):
    return request.param


@pytest.fixture(autouse=True)
def filled(tenant):
    put_both(tenant)
    tenant.server.store.accounts.create_dataset(tenant.id, "staging")
    stored = {
        "name": "golden",
        "agent": "triage",
        "description": "planted",
        "cases": [{"id": "a", "input": "b"}],
    }
    tenant.http.post("/eval-sets", json=stored).raise_for_status()
    tenant.http.put("/evals/policy", params={"agent": "triage"}, json={}).raise_for_status()
    processor = {"name": "planted", "redact": {}, "dataset": "default"}
    tenant.http.post("/processors", json=processor).raise_for_status()


def everything_of(tenant):
    kept = [
        each for each in tables.metadata.sorted_tables if "dataset" in each.c and each not in tables.DERIVED
    ]
    with tenant.server.store.database.read() as connection:
        return [
            set(connection.execute(sa.select(each).where(tables.within(each, tenant.dataset_key))))
            for each in kept
        ]


def connect(tenant, key, **options):
    return over_http(tenant.server.api_url, key, **options)


@pytest.mark.lengthy
def test_every_tool_works_with_its_scope_and_its_hints_are_true(tenant, agent):
    tools, said = agent.tools(), ""
    assert set(tools) == set(CALLS)
    for name, (arguments, scopes) in CALLS.items():
        before = everything_of(tenant)
        key = tenant.new_key(
            scopes[-1],
            *["traces:read"] * name.endswith("from_traces"),
            *["evals:read"] * (name == "edit_eval_cases"),
        )
        with connect(tenant, key) as narrow:
            said += str(narrow.call(name, **arguments, tenant=tenant.id, dataset="default"))
        hints = tools[name].annotations
        assert hints.read_only_hint == (scopes[:1] != WRITE)
        assert hints.destructive_hint == name.startswith(("replace", "edit_eval", "delete"))
        assert not hints.read_only_hint or everything_of(tenant) == before
    assert all(secret in said for secret in SECRETS)


def test_a_tool_is_listed_only_to_those_who_may_call_it(tenant):
    for scope, expected in [
        ("evals:upload", {"upload_eval_results", "gate_eval_run"}),
        ("traces:read", {"get_trace", "query_ir"}),
    ]:
        with connect(tenant, tenant.new_key(scope)) as narrow:
            assert set(narrow.tools()) == expected


@pytest.mark.lengthy
def test_spans_need_their_scope_in_every_tool_that_can_show_them(tenant):
    with connect(tenant, tenant.new_key(*set(DATA_SCOPES) - {"traces:read"})) as agent:
        for name, arguments in [
            ("compare_eval_runs", SIDES | {"include_tools": True}),
            ("list_eval_cases", {"run": "new", "baseline": "old", "include_tools": True}),
            ("query_ir", {"query": document(source="traces")}),
            ("append_eval_cases_from_traces", {"name": "golden"}),
        ]:
            assert "traces:read" in agent.refusal(name, **arguments)["error"]
        case = agent.call("get_eval_case", run="new", baseline="old", case_id="refund")
        assert "tools" not in case and "about refund" not in str(case)


def test_a_call_names_its_dataset_else_the_connection_does(tenant):
    tenant.server.store.accounts.create_dataset(tenant.id, "third")
    with connect(tenant, tenant.key, headers={"X-Dataset-ID": "staging"}) as agent:
        totals = [agent.call("list_eval_runs", dataset=name)["total_runs"] for name in (None, " ", "default")]
        assert totals == [0, 0, 2]
    elsewhere = tenant.new_key("evals:read", dataset_ids=["staging", "third"])
    with connect(tenant, elsewhere, headers={"X-Tenant-ID": tenant.id}) as agent:
        assert agent.call("list_eval_runs", dataset="third")["total_runs"] == 0
        assert agent.refusal("list_eval_runs")["errorType"] == "forbidden"


def test_a_request_without_a_tenants_key_reaches_no_tool(tenant):
    def status(key, method="POST", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        ask = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        url = f"{tenant.server.api_url}/mcp"
        return httpx.request(method, url, json=ask, headers=headers, verify=False, timeout=60).status_code

    assert (status(tenant.key), status(tenant.key, "GET")) == (200, 405)
    assert (status(None), status("sk-guess"), status(ADMIN_KEY)) == (401, 401, 403)
    assert status(tenant.key, x_tenant_id="another") == status(tenant.key, x_dataset_id="unknown") == 403
