"""The bounds that test_loads.py needs, at sizes that take no time."""

import json
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from signaldb_query.http import bodies
from signaldb_server import connections, listeners
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from support.servers import ANY_PORTS, eventually
from support.tenant import Tenant

UPLOAD = "/evals/results?agent=a&version=1&set=s&format=csv"
TABLE = b"case_id,name,score,explanation\nc,n,1," + b"a" * 100_000


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listeners, "_KEEP_ALIVE_SECONDS", 2)
        patch.setattr(bodies, "_BUDGET_UNIT", 100_000)
        with Server(Settings(data_dir=tmp_path_factory.mktemp("data"), **ANY_PORTS)) as server:
            yield server


def connect(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=30)


def begin_upload(tenant, size, sent):
    connection = connect(tenant.server.api_url)
    head = f"POST /api/v1{UPLOAD} HTTP/1.1\r\nAuthorization: Bearer {tenant.key}\r\nContent-Length: {size}"
    connection.sendall(f"{head}\r\n\r\n".encode() + sent)
    return connection


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_json_values_are_counted_before_they_are_parsed(tenant, monkeypatch, encoding):
    monkeypatch.setattr(bodies, "MAX_JSON_VALUES", 100)

    def status(values):
        # In UTF-16, one byte of the bullet is a quote's.
        body = json.dumps(["•" + "," * 20_000, *[1] * (values - 1)], ensure_ascii=False)
        return tenant.http.post("/eval-sets", content=body.encode(encoding)).status_code

    assert (status(100), status(101)) == (422, 413)


@pytest.mark.lengthy
def test_a_body_may_take_any_time_while_it_keeps_coming(tenant, monkeypatch):
    monkeypatch.setattr(bodies, "PART_SECONDS", 1)
    monkeypatch.setattr(bodies, "PART_BYTES", 10_000)
    with begin_upload(tenant, len(TABLE), b"") as steady, begin_upload(tenant, len(TABLE), b"c") as stalled:
        for at in range(0, len(TABLE), 10_000):
            steady.sendall(TABLE[at : at + 10_000])
            time.sleep(0.15)
        assert (steady.recv(12), stalled.recv(12)) == (b"HTTP/1.1 201", b"HTTP/1.1 503")


def test_one_tenants_unfinished_bodies_leave_room_for_its_questions_and_for_others(tenant, service):
    def status(sender):
        return sender.http.post(f"{UPLOAD}&dry_run=true", content=TABLE).status_code

    other = Tenant(service)
    with ExitStack() as stack, other.http:

        def is_full():
            stack.enter_context(begin_upload(tenant, 100_000, b"a" * 99_999))
            return status(tenant) == 429

        eventually(is_full)
        assert status(other) == 200
        assert tenant.http.post("/evals/gate", json={"baseline": "a", "candidate": "b"}).status_code == 404
    eventually(lambda: status(tenant) == 200)


@pytest.mark.lengthy
def test_headers_that_never_end_are_cut_off_on_both_ports(service):
    with ExitStack() as stack:
        ended = []
        for url in (service.api_url, service.otlp_http_url):
            long = b"GET / HTTP/1.1\r\nX: ".ljust(connections.MAX_HEAD_BYTES + 1, b"a")
            for sent, answer in ((b"", b""), (b"GET / HTTP/1.1\r\nX: ", b""), (long, b"HTTP/1.1 400")):
                ended.append((stack.enter_context(connect(url)), answer))
                ended[-1][0].sendall(sent)
        assert [connection.recv(12) for connection, _ in ended] == [answer for _, answer in ended]
