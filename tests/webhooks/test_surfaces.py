"""Webhooks on a running server: the API through the client, the pages and MCP."""

import re

import httpx
import pytest
from standardwebhooks import Webhook

from signaldb_client import Client
from signaldb_core.errors import Conflict, Invalid, NotFound, RateLimited
from signaldb_core.models import webhooks as models
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store.webhooks import destinations
from support.servers import ANY_PORTS, eventually
from support.tenant import Tenant
from support.visitor import Visitor, words
from support.webhooks import SEALED, alert_ids, raise_alert


@pytest.fixture
def client(tenant):
    with Client(tenant.server.api_url, tenant.key) as made:
        yield made


@pytest.mark.lengthy
def test_a_webhooks_life_shows_its_url_nowhere_and_its_secret_once(tenant, client, receiver, caplog):
    url = SEALED.serve(receiver)
    made = client.create_webhook("on-call", f"{url}/hush-1", agents=["triage"])
    assert (made.origin, made.format, made.events) == (url, "standard", list(models.ALERT_EVENTS))
    assert client.test_webhook("on-call").state == "delivered"
    told = Webhook(made.secret).verify(receiver.requests[0].body, receiver.requests[0].headers)
    assert (told["type"], told["data"]["alert"]) == ("webhook.test", None)

    receiver.status = 500
    raise_alert(tenant.server.store, tenant.dataset_key, "a", summary="<b>fell</b>")
    assert eventually(lambda: client.webhook("on-call").last_error) == "it answered 500"
    assert client.change_webhook("on-call", enabled=False).failed == 1
    receiver.status = 200
    client.change_webhook("on-call", url=f"{url}/hush-2", enabled=True)
    rotated = client.rotate_webhook_secret("on-call", grace_seconds=0)
    [failed] = client.webhook_deliveries("on-call", state="failed").deliveries
    client.retry_delivery("on-call", failed.id)
    eventually(lambda: client.webhook_deliveries("on-call", state="delivered").total == 2)
    last = receiver.requests[-1]
    assert (last.path, alert_ids([last]), last.json["data"]["links"]) == ("/hush-2", ["a"], {})
    Webhook(rotated.secret).verify(last.body, last.headers)
    with pytest.raises(Conflict, match="arrived already"):
        client.retry_delivery("on-call", failed.id)

    visitor = Visitor(tenant.server.api_url, tenant.key)
    page, metrics = visitor.get("/settings/webhook", name="on-call"), visitor.get("/metrics").text
    assert "<b>fell</b>" in words(page) and "<b>fell" not in page.text
    assert "signaldb_webhook_pending" in metrics and not re.search(f"on-call|{tenant.id}|hooks-", metrics)
    shown = [
        *(tenant.get(path, name="on-call") for path in ("/webhooks", "/webhook", "/webhook/deliveries")),
        client.mcp_request("tools/call", {"name": "list_webhooks"}),
        visitor.get("/settings/webhooks").text,
        page.text,
    ]
    assert all("on-call" in str(each) or "msg_" in str(each) for each in shown)
    client.delete_webhook("on-call")
    log = client.audit_log(action="webhook")
    assert not re.search("hush|whsec_", str([shown, log, caplog.text]))
    verbs = [each.action.removeprefix("webhook.") for each in log.entries[::-1]]
    assert verbs == ["create", "test", "change", "change", "rotate", "retry", "delete"]
    with pytest.raises(NotFound):
        client.webhook_deliveries("on-call")


def test_by_default_a_server_does_not_send_to_its_own_machine(client, receiver):
    SEALED.serve(receiver)
    client.create_webhook("local", f"http://127.0.0.1:{receiver.port}/")
    assert "webhooks.allowed_hosts" in client.test_webhook("local").error and receiver.requests == []


def test_bad_input_and_limits_are_named(client, monkeypatch):
    monkeypatch.setattr(models, "MAX_WEBHOOKS", 1)
    monkeypatch.setattr(destinations, "MAX_TESTS_A_MINUTE", 0)
    assert client.create_webhook("slack", "https://hooks.slack.com/services/hush").format == "slack"
    for error, cause, call in (
        (Conflict, "already exists", lambda: client.create_webhook("slack", "https://a.test")),
        (Invalid, "may have 1 webhooks", lambda: client.create_webhook("second", "https://a.test")),
        (
            Invalid,
            "`url`: it must not hold",
            lambda: client.change_webhook("slack", url="https://a:b@a.test"),
        ),
        (Invalid, "`events", lambda: client.change_webhook("slack", events=[])),
        (NotFound, "no delivery", lambda: client.retry_delivery("slack", "msg_0")),
        (RateLimited, "tests a minute", lambda: client.test_webhook("slack")),
    ):
        with pytest.raises(error, match=cause):
            call()


@pytest.mark.slow
def test_an_operator_can_turn_sending_off(tmp_path):
    with Server(Settings(data_dir=tmp_path, webhooks={"enabled": False}, **ANY_PORTS)) as server:
        tenant = Tenant(server)
        tenant.http.post("/webhooks", json={"name": "a", "url": "https://a.test"}).raise_for_status()
        assert tenant.get("/webhooks")["sending"] is False
        assert "webhooks.enabled" in tenant.http.post("/webhook/test?name=a").json()["error"]
        assert httpx.get(f"{server.api_url}/readyz").is_success
