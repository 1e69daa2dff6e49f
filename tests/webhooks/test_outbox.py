"""The outbox and its sender on a real store, with a clock that the tests move."""

import re
import threading
import time

import pytest
from prometheus_client import REGISTRY
from standardwebhooks import Webhook, WebhookVerificationError

from signaldb_core.errors import Conflict
from signaldb_core.models.webhooks import NewWebhook, SecretRotation, WebhookChange
from signaldb_core.times import DAY, HOUR, MINUTE, SECOND
from signaldb_store.audit import AuditFilter
from signaldb_store.webhooks import outbox
from signaldb_writer.webhooks import sender
from signaldb_writer.webhooks.exchange import Poster
from signaldb_writer.webhooks.sender import CLAIM_NS, WebhookSender
from support.batches import new_caller
from support.servers import eventually
from support.webhooks import Receiver, alert_ids, raise_alert


class Hooked:
    """A tenant with the webhook `main`, and a writer's sender."""

    def __init__(self, store, stub, receiver, **fields):
        self.store, self.stub, self.ahead_ns = store, stub, 0
        self.caller = new_caller(store)[1]
        self.place = self.caller.dataset_key
        self.secret = self.add("main", receiver, **fields)
        self.sender = self.new_sender()

    def add(self, name, receiver, **fields):
        new = NewWebhook(name=name, url=self.stub.serve(receiver) + "/hush", **fields)
        return self.store.webhooks.create(self.place, new).secret

    def now(self):
        return time.time_ns() + self.ahead_ns

    def new_sender(self):
        return WebhookSender(
            self.store.outbox, Poster(network=self.stub.network), "https://evals.test", self.now
        )

    def alert(self, *ids, **fields):
        for each in ids:
            raise_alert(self.store, self.place, each, **fields)

    def send(self, after_ns=0):
        self.ahead_ns += after_ns
        self.sender.start_due()
        self.sender.wait(60)

    def change(self, **fields):
        return self.store.webhooks.change(self.place, "main", WebhookChange(**fields))

    @property
    def deliveries(self):
        return self.store.webhooks.deliveries(self.place, "main", None, 100, 0).deliveries[::-1]

    @property
    def states(self):
        return [each.state for each in self.deliveries]


@pytest.fixture
def hooked(store, stub, receiver):
    return Hooked(store, stub, receiver)


def counted(name, **labels):
    """The servers that tests share count here too."""
    return REGISTRY.get_sample_value(f"signaldb_webhook_{name}", labels)


def test_the_library_verifies_a_message_also_through_a_rotation(hooked, receiver):
    hooked.alert("a", summary="Tonalität fell \U0001f4c9", traces={"agent": "a b"})
    hooked.send()
    [first] = receiver.requests
    told, tenant = Webhook(hooked.secret).verify(first.body, first.headers), hooked.caller.tenant_id
    assert (told["type"], told["data"]["tenant"], first.path) == ("alert.firing", tenant, "/hush")
    assert told["data"]["alert"]["summary"] == "Tonalität fell \U0001f4c9"
    assert told["data"]["links"] == {
        "alert": f"https://evals.test/evals/alerts?tenant={tenant}&dataset=default#a",
        "traces": f"https://evals.test/evals/traces?agent=a+b&tenant={tenant}&dataset=default",
    }
    with pytest.raises(WebhookVerificationError):
        Webhook(hooked.secret).verify(first.body.replace(b"firing", b"fired"), first.headers)

    new = hooked.store.webhooks.rotate_secret(hooked.place, "main", SecretRotation(grace_seconds=3600)).secret
    for after_ns in (0, HOUR):
        hooked.alert("b")
        hooked.send(after_ns)
    _, during, after = receiver.requests
    for secret, request in ((hooked.secret, during), (new, during), (new, after)):
        Webhook(secret).verify(request.body, request.headers)
    with pytest.raises(WebhookVerificationError):
        Webhook(hooked.secret).verify(after.body, after.headers)


@pytest.mark.lengthy
def test_a_receiver_that_is_down_for_days_misses_none_and_gets_them_in_order(hooked, receiver, stub):
    failures, ports = counted("attempts_total", outcome="no_answer"), stub.ports
    stub.ports = {}
    for number in range(4):
        hooked.alert(f"a{number}")
        hooked.send(DAY)
    assert hooked.deliveries[0].error == "the connection failed: connection refused"
    assert counted("attempts_total", outcome="no_answer") >= failures + 4
    stub.ports, receiver.status = ports, 503
    hooked.send(10 * MINUTE)
    hooked.send()  # Too soon for another attempt.
    assert [each.attempts for each in hooked.deliveries] == [5, 0, 0, 0]
    receiver.status = 200
    hooked.send(10 * MINUTE)
    assert alert_ids(receiver.requests) == ["a0", "a0", "a1", "a2", "a3"]
    assert [each.headers["webhook-id"] for each in receiver.taken] == [each.id for each in hooked.deliveries]
    assert receiver.requests[0].headers["webhook-id"] == receiver.requests[1].headers["webhook-id"]
    assert receiver.requests[0].body == receiver.requests[1].body and hooked.states == ["delivered"] * 4


@pytest.mark.slow
def test_waits_double_up_to_ten_minutes_and_retry_after_is_heeded_up_to_an_hour(hooked, receiver):
    def next_wait():
        hooked.send(HOUR)
        [first] = hooked.deliveries
        return (first.next_attempt_at - first.last_attempt_at).total_seconds()

    hooked.alert("a")
    receiver.status = 500
    for longest in (2, 4, 8, 16, 32, 64, 128, 256, 512, 600):
        assert longest * 0.79 <= next_wait() <= longest
    receiver.respond = lambda handler: handler.wfile.write(b"HTTP/1.1 429 Slow\r\nRetry-After: 9999\r\n\r\n")
    assert next_wait() == 3600


@pytest.mark.slow
@pytest.mark.parametrize(("status", "patience_ns"), [(404, 5 * DAY), (400, HOUR)])
def test_a_message_is_given_up_in_the_end_and_can_be_sent_again(hooked, receiver, status, patience_ns):
    receiver.status, given_up = status, counted("given_up_total")
    hooked.alert("a")
    for after_ns in (0, MINUTE, patience_ns - 11 * MINUTE):
        hooked.send(after_ns)
    assert hooked.states == ["pending"]
    hooked.send(10 * MINUTE)
    [failed] = hooked.deliveries
    assert (failed.state, failed.error) == ("failed", f"it answered {status}")
    assert counted("given_up_total") > given_up
    receiver.status = 200
    hooked.store.webhooks.retry(hooked.place, "main", failed.id)
    hooked.send()
    assert [each.headers["webhook-id"] for each in receiver.taken] == [failed.id]


@pytest.mark.slow
def test_a_receiver_that_is_gone_turns_its_webhook_off(hooked, receiver):
    receiver.status = 410
    hooked.alert("a", "b")
    hooked.send()
    hooked.alert("c")
    assert hooked.states == ["failed", "failed"] and len(receiver.requests) == 1
    assert [each.error for each in hooked.deliveries] == ["it answered 410", "the webhook was turned off"]
    log = hooked.store.audit.page(hooked.place.tenant, AuditFilter(window=(0, 2**62), action="webhook"), 1, 0)
    assert (log.entries[0].actor, "410" in log.entries[0].detail) == ("server", True)
    with pytest.raises(Conflict, match="turned off"):
        hooked.store.webhooks.retry(hooked.place, "main", hooked.deliveries[0].id)


@pytest.mark.slow
def test_a_test_does_not_wait_in_line_and_it_or_a_new_url_ends_the_wait(hooked, receiver, stub):
    receiver.respond = lambda handler: handler.wfile.write(b"HTTP/1.1 503 No\r\nRetry-After: 999\r\n\r\n")
    hooked.alert("a")
    hooked.send()
    with Receiver() as other:
        other.respond = receiver.respond
        hooked.change(url=stub.serve(other))
        hooked.send()
        other.respond = None
        hooked.store.webhooks.add_test(hooked.place, "main")
        hooked.send()
        hooked.send()
    assert [each.json["type"] for each in other.requests] == ["alert.firing", "webhook.test", "alert.firing"]


def test_only_committed_and_wanted_events_of_its_own_dataset_reach_a_webhook(hooked, receiver, monkeypatch):
    hooked.change(events=["alert.resolved"], agents=["triage"])
    hooked.alert("other event")
    hooked.alert("other agent", event="alert.resolved", agent="billing")
    raise_alert(hooked.store, new_caller(hooked.store)[1].dataset_key, "other tenant", "alert.resolved")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(hooked.store.database, "before_commit", lambda _: 1 / 0)
        hooked.alert("rolled back", event="alert.resolved")
    hooked.alert("wanted", event="alert.resolved")
    hooked.send()
    assert alert_ids(receiver.requests) == ["wanted"]


@pytest.mark.slow
def test_several_writers_send_each_message_once_and_in_order(hooked, receiver):
    ids, writers = [f"a{number}" for number in range(12)], [hooked.new_sender() for _ in range(3)]
    hooked.alert(*ids)

    def all_arrived():
        for each in writers:
            each.start_due()
        return set(hooked.states) == {"delivered"}

    eventually(all_arrived)
    for each in writers:
        each.close()
    assert alert_ids(receiver.requests) == ids


def test_another_writer_takes_over_once_a_dead_ones_claim_runs_out(hooked, receiver):
    hooked.alert("a", "b")
    [first] = hooked.store.outbox.lines()
    lost = hooked.store.outbox.claim(first.line, hooked.now(), hooked.now() + CLAIM_NS)
    hooked.change(format="slack")
    hooked.send()
    assert receiver.requests == []
    hooked.send(CLAIM_NS)
    hooked.store.outbox.finish(lost, outbox.AttemptResult(state="failed"), hooked.now())
    assert hooked.states == ["delivered"] * 2 and receiver.requests[0].headers["webhook-id"] == lost.id


@pytest.mark.slow
def test_a_stuck_receiver_holds_no_connection_no_other_webhook_and_no_other_tenant(
    hooked, receiver, store, stub, monkeypatch
):
    monkeypatch.setattr(sender, "MAX_FOR_A_TENANT", 2)
    freed = threading.Event()
    receiver.respond = lambda _: freed.wait(60)
    with Receiver() as quick, Receiver() as neighbours:
        hooked.add("quick", quick)
        hooked.alert("a")
        hooked.sender.start_due()
        eventually(lambda: receiver.requests and quick.taken)
        for name in ("stuck-2", "stuck-3"):
            hooked.add(name, receiver)
        store.webhooks.delete(hooked.place, "quick")
        hooked.alert("b")
        Hooked(store, stub, neighbours).alert("c")
        hooked.ahead_ns += SECOND
        eventually(lambda: hooked.sender.start_due() or (neighbours.taken and receiver.requests[1:]))
        eventually(lambda: store.database.engine.pool.checkedout() == 0)
        assert len(receiver.requests) == 2
        freed.set()
        hooked.sender.close()


@pytest.mark.slow
def test_nothing_is_sent_for_a_deleted_tenant(hooked, receiver):
    hooked.alert("a")
    hooked.store.accounts.delete_tenant(hooked.caller.tenant_id)
    hooked.send()
    list(hooked.store.deletions.finish(hooked.place))
    assert (receiver.requests, hooked.store.outbox.datasets()) == ([], [])


@pytest.mark.slow
def test_pruning_keeps_what_is_pending_and_the_newest_of_the_rest(hooked, monkeypatch):
    monkeypatch.setattr(outbox, "KEEP_FINISHED", 2)
    hooked.alert("a", "b", "c")
    hooked.send()
    hooked.alert("d", "e", "f")
    [pruning] = hooked.sender.jobs(sending=False)
    for hooked.ahead_ns, kept in ((29 * DAY, list("bcdef")), (30 * DAY, [])):
        for dataset_key in pruning.datasets():
            list(pruning.steps(dataset_key))
        assert [each.alert_id for each in hooked.deliveries] == kept


def test_users_text_stays_text_in_slack(hooked, receiver):
    hooked.change(format="slack")
    hostile = "<!channel> <https://evil.test|here> @everyone [x](https://evil.test) www.evil.test &lt;"
    hooked.alert("a", event="alert.accepted", summary=hostile, accepted_by="<@U1>", traces={"agent": "|a>"})
    hooked.alert("b", summary="&" * 5000)
    hooked.send()
    message, long = (each.json for each in receiver.requests)
    section, context = message["blocks"]
    assert section["text"] == {"type": "plain_text", "text": message["text"], "emoji": False}
    assert not re.search(r"[<>]|@\w|://|\]\(|www\.", message["text"]) and message["mrkdwn"] is False
    assert "&lt;!channel&gt;" in message["text"] and message["text"].endswith("&amp;lt;")
    for link in context["elements"][1:]:
        assert re.fullmatch(r"<https://evals\.test/[^<>|]+\|Open the (alert|traces)>", link["text"])
    assert len(context["elements"]) == 3 and len(long["text"]) <= 3000

    for said in ("channel_not_found", "no route /hush", "hush"):
        answer = f"HTTP/1.1 404 No\r\n\r\n{said}".encode()
        receiver.respond = lambda handler, answer=answer: handler.wfile.write(answer)
        hooked.store.webhooks.add_test(hooked.place, "main")
        hooked.send()
    assert [each.error for each in hooked.deliveries[2:]] == [
        "it answered 404 channel_not_found",
        *["it answered 404"] * 2,
    ]
