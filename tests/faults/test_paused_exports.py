"""Receivers that stop reading a real export hold up no commit, and no neighbour."""

import http.client
import socket
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest

from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store.read import exported
from support.scenario import put_both
from support.servers import ANY_PORTS, eventually, export, post, stored_cases
from support.tenant import Tenant

pytestmark = pytest.mark.slow

RESULTS, TEXT = 150, "x" * 100_000  # Several times what the sockets hold.


def ask_for_export(tenant):
    receiver = http.client.HTTPConnection(urlsplit(tenant.server.api_url).netloc, timeout=60)
    receiver.connect()
    receiver.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    receiver.request("GET", "/api/v1/evals/run/export?id=long", headers=tenant.headers)
    return receiver


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize("tenants", [1, 5])
def test_twenty_paused_exports_hold_no_connection(tmp_path, database_url, tenants, monkeypatch):
    monkeypatch.setattr(exported, "PART_BYTES", 1 << 20)
    settings = Settings(data_dir=tmp_path, database_url=database_url, **ANY_PORTS)
    with Server(settings) as server, ExitStack() as stack:
        neighbour, *exporters = (Tenant(server) for _ in range(1 + tenants))
        put_both(neighbour)
        for tenant in exporters:
            tenant.put([{"run_id": "long", "case_id": str(n), "output": TEXT} for n in range(RESULTS)])
        receivers = [stack.enter_context(closing(ask_for_export(exporters[n % tenants]))) for n in range(20)]
        answers = [receiver.getresponse() for receiver in receivers]
        paused = [answer for answer in answers if answer.status == 200]
        assert len(paused) >= 4 and {answer.status for answer in answers} == {200, 429}
        eventually(lambda: server.store.database.engine.pool.checkedout() == 0)

        for tenant in (neighbour, exporters[0]):
            assert post(server.otlp_http_url, tenant.key, export("run", ["a"])).status_code == 200
            tenant.settle()
            assert stored_cases(server.store, tenant.dataset_key, "run") == ["a"]
        gate = neighbour.http.post("/evals/gate", json={"baseline": "old", "candidate": "new"})
        assert gate.raise_for_status().json()["decision"] != "error"
        assert neighbour.upload("uploaded", [{"case_id": "a", "name": "E", "score": 1}])["queryable"]
        assert neighbour.http.get("/evals/run/export", params={"id": "new"}).status_code == 200

        assert len(paused[0].read().splitlines()) == RESULTS
