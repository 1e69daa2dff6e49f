"""A tenant with too much to do delays only itself, by whichever way it asks."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest

from signaldb_client import Client, connection
from signaldb_query.operations import lanes
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from support.mcp_clients import over_http
from support.queries import document
from support.scenario import put_both
from support.servers import ANY_PORTS, eventually
from support.tenant import Tenant
from support.visitor import Visitor, words

SIDES = {"baseline": "old", "candidate": "new"}
UPLOAD = "/evals/results?agent=a&version=1&set=s&format=csv"
TABLE = b"case_id,name,score\nc,n,1"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lanes, "WAIT_SECONDS", 0.1)
        patch.setattr(lanes, "_RETRY_SECONDS", 0.05)
        with Server(Settings(data_dir=tmp_path_factory.mktemp("data"), **ANY_PORTS)) as server:
            yield server


@pytest.fixture
def neighbour(service):
    made = Tenant(service)
    with made.http:
        put_both(made)
        yield made


@contextmanager
def stuck(tenant, holder, name, request, count):
    """Until the block ends, `count` of the tenant's requests stay inside that method."""
    real, inside, go = getattr(holder, name), [], threading.Event()

    def slow(*arguments, **named):
        if tenant.dataset_key in arguments and not go.is_set():
            inside.append(1)
            assert go.wait(60)
        return real(*arguments, **named)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(count) as threads:
        patch.setattr(holder, name, slow)
        answers = []
        try:
            while len(answers) < count:
                answers.append(threads.submit(request))
                eventually(lambda: len(inside) == len(answers))
            yield go
        finally:
            go.set()
        assert all(answer.result().is_success for answer in answers)


def gate(tenant):
    return tenant.http.post("/evals/gate", json=SIDES)


def test_a_tenant_over_its_share_is_told_to_wait_on_every_surface_and_its_neighbour_is_not(
    tenant, neighbour, service
):
    put_both(tenant)
    with (
        closing((visitor := Visitor(service.api_url, tenant.key)).http),
        over_http(service.api_url, tenant.key) as session,
        stuck(tenant, service.store.evaluators, "settings", lambda: gate(tenant), 2),
    ):
        answer, page = gate(tenant), visitor.get("/evals/runs", status=429)
        assert (answer.status_code, answer.json()["errorType"]) == (429, "rate_limited")
        assert answer.headers["retry-after"] == page.headers["retry-after"] == "1"
        assert "too many requests under way" in words(page)
        assert session.refusal("list_eval_runs")["retryAfterMs"] == 50
        assert tenant.http.post(UPLOAD, content=TABLE).status_code == 429

        assert gate(neighbour).json()["decision"] != "error"
        assert neighbour.http.post(UPLOAD, content=TABLE).status_code == 201
        assert httpx.get(f"{service.api_url}/readyz", verify=False).status_code == 200


def test_the_client_waits_until_its_tenant_has_room(tenant, service, monkeypatch):
    put_both(tenant)
    waits = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=waits.append))
    with (
        Client(service.api_url, tenant.key) as client,
        ThreadPoolExecutor(1) as thread,
        stuck(tenant, service.store.evaluators, "settings", lambda: gate(tenant), 2) as go,
    ):
        answer = thread.submit(client.gate, "old", "new")
        eventually(lambda: len(waits) > 4)
        go.set()
        assert answer.result().decision == gate(tenant).json()["decision"]


def test_requests_that_wait_for_the_writer_hold_no_turn(tenant, service):
    put_both(tenant)
    with stuck(tenant, service.writer, "wait_until_stored", lambda: gate(tenant), 4):
        assert tenant.get("/whoami")["tenant"]["id"] == tenant.id


def test_slow_queries_hold_up_neither_their_tenants_other_reads_nor_a_neighbours_queries(
    tenant, neighbour, service
):
    def query(asker=tenant):
        return asker.http.post("/query", json=document())

    with stuck(tenant, service.store.queries, "run", query, 3):
        assert (query().status_code, query(neighbour).status_code) == (429, 200)
        assert tenant.get("/evals/runs")["runs"] == []


def test_a_slow_upload_holds_up_neither_its_tenants_reads_nor_a_neighbours_upload(tenant, neighbour, service):
    def upload(sender=tenant):
        return sender.http.post(UPLOAD, content=TABLE)

    with stuck(tenant, service.store.evaluators, "settings", upload, 1):
        assert (upload().status_code, upload(neighbour).status_code) == (429, 201)
        assert tenant.get("/whoami")["tenant"]["id"] == tenant.id
