"""`signaldb-cli webhooks`."""

import io

from standardwebhooks import Webhook

from support.webhooks import SEALED, Receiver


def test_a_webhook_is_made_tried_changed_and_deleted(cli, monkeypatch):
    with Receiver() as receiver:
        url = SEALED.serve(receiver)
        monkeypatch.setattr("sys.stdin", io.StringIO(f"{url}/hush\n"))
        made = cli("webhooks", "create", "on-call", "-", "--event", "firing", "--agent", "triage")
        assert "not shown again" in made.err
        assert cli("webhooks", "test", "on-call").words == "The test arrived: on-call answered 204."
        Webhook(made.out.strip()).verify(receiver.requests[0].body, receiver.requests[0].headers)
        receiver.status = 404
        failed = cli("webhooks", "test", "on-call")
    assert (failed.code, failed.err) == (2, "error: the test did not arrive: it answered 404\n")
    assert (
        f"on-call {url} standard firing triage 0 0 failing: it answered 404" in cli("webhooks", "list").words
    )
    assert "webhook.test failed 1 it answered 404" in cli("webhooks", "deliveries", "on-call").words
    changed = cli("webhooks", "change", "on-call", "--off", "--all-agents", "--json").json
    assert (changed["enabled"], changed["agents"], changed["events"]) == (False, [], ["alert.firing"])
    assert cli("webhooks", "change", "on-call", "--format", "slack", "--json").json["enabled"] is False
    assert cli("webhooks", "rotate", "on-call", "--grace", "1h").out not in ("", made.out)
    assert cli("webhooks", "delete", "on-call").code == 2
    assert cli("webhooks", "delete", "on-call", "--yes").code == 0
    assert cli("webhooks", "list").words == "No webhooks."
