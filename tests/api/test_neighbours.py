"""A tenant with too much to do delays only itself, by whichever way it asks."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import pytest

from signaldb_client import Client, connection
from signaldb_query.http import downloads
from signaldb_query.operations import lanes
from signaldb_query.operations.runs import exports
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


@pytest.mark.lengthy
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


@pytest.mark.lengthy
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


@pytest.mark.lengthy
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


@pytest.fixture
def endless(monkeypatch):
    """Makes the run `endless` an export without end. Gives a list with an item for each that is open."""
    real, open_ones = exports.export_run, []

    def pieces():
        open_ones.append(1)
        try:
            while True:
                yield bytes(1 << 20)
        finally:
            open_ones.pop()

    def export_run(context, run_id, *arguments, **named):
        return (run_id, pieces()) if run_id == "endless" else real(context, run_id, *arguments, **named)

    monkeypatch.setattr(exports, "export_run", export_run)
    return open_ones


def paused_export(tenant):
    address = urlsplit(tenant.server.api_url)
    receiver = socket.create_connection((address.hostname, address.port), timeout=30)
    head = f"GET /api/v1/evals/run/export?id=endless HTTP/1.1\r\nAuthorization: Bearer {tenant.key}\r\n\r\n"
    receiver.sendall(head.encode())
    return receiver


def test_a_tenant_has_four_downloads_at_once_and_they_hold_no_turn(tenant, neighbour, endless):
    with ExitStack() as stack:
        statuses = [stack.enter_context(paused_export(tenant)).recv(12)[-3:] for _ in range(6)]
        assert statuses == [b"200"] * 4 + [b"429"] * 2
        assert tenant.get("/evals/runs")["runs"] == []
        assert neighbour.http.get("/evals/run/export", params={"id": "new"}).status_code == 200
    eventually(lambda: not endless)


def test_a_download_that_is_not_read_is_broken_off(tenant, endless, monkeypatch):
    monkeypatch.setattr(downloads, "PART_SECONDS", 0.05)
    with paused_export(tenant) as receiver:
        assert receiver.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: not endless)
        assert not b"".join(iter(lambda: receiver.recv(1 << 20), b"")).endswith(b"\r\n0\r\n\r\n")


def test_a_download_that_takes_too_long_never_looks_whole(tenant, endless, monkeypatch):
    monkeypatch.setattr(downloads, "WHOLE_SECONDS", 0.05)
    with pytest.raises(httpx.RemoteProtocolError):
        tenant.http.get("/evals/run/export", params={"id": "endless"})
    eventually(lambda: not endless)
