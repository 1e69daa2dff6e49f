"""Walks the OpenAPI document, so that a new route is covered without being named here."""

import re

import httpx
import pytest
import sqlalchemy as sa

from signaldb_core.access import DATA_SCOPES
from signaldb_store import tables
from support.scenario import put_both, trace_id
from support.tenant import ADMIN_KEY, Tenant

# A key needs a scope, and no route asks for this one.
USELESS_SCOPE = "profiles:read"
# These take a body only because their question does not fit a URL.
READING_POSTS = re.compile(r"/(query|evals/gate|evals/evaluator/preview|processors:\w+)$")


def everything_of(tenant):
    kept = [
        table
        for table in tables.metadata.sorted_tables
        if "tenant" in table.c and table not in tables.DERIVED
    ]
    with tenant.server.store.database.read() as connection:
        return {
            table.name: set(
                connection.execute(sa.select(table).where(table.c.tenant == tenant.dataset_key.tenant))
            )
            for table in kept
        }


@pytest.fixture
def walk(tenant):
    """Calls every route with the names of the tenant's data, and checks that none of it changed."""
    put_both(tenant)
    tenant.server.store.accounts.create_dataset(tenant.id, "staging")
    in_path = {"tenant": tenant.id, "id": tenant.caller.key_id, "trace_id": trace_id("new", "refund")}
    in_path |= {"name": "staging", "ingest_id": "0" * 32}
    in_query = {
        "id": "new",
        "run": "new",
        "baseline": "old",
        "candidate": "new",
        "case": "refund",
        "name": "E",
    }
    in_query |= {"agent": "triage", "version": "2", "set": "golden", "format": "jsonl"}
    client = httpx.Client(base_url=tenant.server.api_url, verify=False)
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    assert len(routes) > 25

    def call_all(key, **headers):
        before = everything_of(tenant)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        answers = {
            (method, path): client.request(
                method,
                re.sub(r"{(\w+)}", lambda name: in_path.get(name[1], "x"), path),
                params=in_query,
                headers=headers,
                json={"baseline": "old", "candidate": "new"} if READING_POSTS.search(path) else {},
            )
            for method, path in routes
        }
        assert everything_of(tenant) == before
        return answers

    yield call_all
    client.close()


def allowed(answers, refusal):
    """The routes that did not give the refusal."""
    return {route for route, answer in answers.items() if answer.status_code != refusal}


def test_no_route_answers_without_a_valid_key(tenant, walk):
    revoked = tenant.http.post(f"/tenants/{tenant.id}/api-keys", json={"scopes": list(DATA_SCOPES)}).json()
    assert tenant.http.get("/whoami", headers={"Authorization": f"Bearer {revoked['key']}"}).is_success
    tenant.http.delete(f"/tenants/{tenant.id}/api-keys/{revoked['id']}").raise_for_status()
    for key in (None, "sk-guess", revoked["key"]):
        answers = walk(key)
        assert allowed(answers, 401) == set()
        assert {answer.json()["errorType"] for answer in answers.values()} == {"unauthorized"}


def test_no_route_answers_for_a_wrong_tenant_or_dataset(tenant, walk):
    confined = tenant.new_key(*DATA_SCOPES, dataset_ids=["staging"])
    assert allowed(walk(Tenant(tenant.server).key, x_tenant_id=tenant.id), 403) == set()
    assert allowed(walk(tenant.key, x_dataset_id="unknown"), 403) == set()
    assert allowed(walk(confined, x_dataset_id="default"), 403) == set()


def test_no_route_answers_without_its_scope(tenant, walk):
    assert allowed(walk(tenant.new_key(USELESS_SCOPE)), 403) == {("GET", "/api/v1/whoami")}
    reader = tenant.new_key(*(scope for scope in DATA_SCOPES if scope.endswith(":read")))
    for method, path in allowed(walk(reader), 403):
        assert (method == "GET" or READING_POSTS.search(path)) and "/tenants" not in path


def test_the_names_of_one_dataset_find_nothing_in_another(tenant, walk):
    secrets = ("skipped the policy", "Correctness", "about refund", "invoke_agent")
    reader = tenant.new_key(*(scope for scope in DATA_SCOPES if scope.endswith(":read")))
    own = "".join(answer.text for answer in walk(reader).values())
    assert all(secret in own for secret in secrets)
    for key in (Tenant(tenant.server).key, tenant.new_key(*DATA_SCOPES, dataset_ids=["staging"])):
        for (_, path), answer in walk(key).items():
            assert answer.status_code < 500 and not any(secret in answer.text for secret in secrets), path
            assert answer.status_code == 403 or "/tenants" not in path


def test_the_admin_key_reads_no_tenants_data(tenant):
    headers = {"Authorization": f"Bearer {ADMIN_KEY}", "X-Tenant-ID": tenant.id}
    assert tenant.http.get("/evals/runs", headers=headers).status_code == 403
