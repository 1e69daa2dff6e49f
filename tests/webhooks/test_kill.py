"""Real server processes, which may reach one port of loopback: the test's own receiver."""

import threading
from contextlib import ExitStack

import pytest
from standardwebhooks import Webhook

from signaldb_core.models.webhooks import NewWebhook
from support.batches import new_caller
from support.servers import ServerProcess, eventually
from support.webhooks import alert_ids, raise_alert

pytestmark = pytest.mark.slow

# For the one that is killed, so that the others need not wait long for its message.
WITH_SHORT_CLAIMS = """
import runpy, signaldb_writer.webhooks.sender as sender
sender.CLAIM_NS = 10**9
runpy.run_module("signaldb_server", run_name="__main__", alter_sys=True)
"""


def test_a_receiver_that_is_down_across_a_kill_misses_none(store, database_url, receiver, tmp_path):
    place, address = new_caller(store)[1].dataset_key, f"127.0.0.1:{receiver.port}"
    secret = store.webhooks.create(place, NewWebhook(name="main", url=f"http://{address}/hush")).secret
    ids = [f"a{number:02}" for number in range(30)]
    for each in ids:
        raise_alert(store, place, each)
    store.close()
    stuck, killed = threading.Event(), threading.Event()

    def respond(handler):
        if len(receiver.requests) == 6:
            receiver.status = 503
        if len(receiver.requests) == 8:
            stuck.set()
            killed.wait(60)
        handler.send_response(receiver.requests[-1].status)
        handler.end_headers()

    receiver.respond = respond
    with ExitStack() as stack:
        settings = {"database_url": database_url, "webhooks__allowed_hosts": address, "log_level": "debug"}
        servers = [
            stack.enter_context(ServerProcess(tmp_path / "log", data_dir=tmp_path / name, **settings))
            for name in ("data", "second")[: 2 if database_url else 1]
        ]
        servers[0].launch("-c", WITH_SHORT_CLAIMS)
        servers[0].await_ready()
        assert stuck.wait(60)
        servers[0].kill()  # In the middle of an attempt.
        killed.set()
        receiver.status = 200
        for server in servers:
            server.start()
        eventually(lambda: len(receiver.taken) >= len(ids), 120)
        assert [server.stop() for server in servers] == [0] * len(servers)
    assert alert_ids(receiver.taken) == ids
    assert alert_ids(receiver.requests[6:9]) == ["a06"] * 3
    assert len({each.headers["webhook-id"] for each in receiver.requests}) == len(ids)
    for each in receiver.requests:
        Webhook(secret).verify(each.body, each.headers)
    assert "hush" not in (tmp_path / "log").read_text()
