"""Monitors and alerts, from stored results to the API."""

import json
import random
import time
from dataclasses import replace

import pytest
import sqlalchemy as sa

from signaldb_core.access import SERVER
from signaldb_core.models.webhooks import NewWebhook
from signaldb_core.records import columns, identity
from signaldb_core.records.columns import TASK_ERROR
from signaldb_core.times import HOUR, MINUTE, SECOND
from signaldb_store import tables
from signaldb_store.monitors import watching
from signaldb_store.monitors.board import MonitorBoard, expire_alerts
from signaldb_store.monitors.schedule import MonitorSchedule
from signaldb_store.monitors.watching import MonitorLook
from support.batches import make_batch, table
from support.monitors import ago, fire, look, traffic
from support.webhooks import SEALED, Receiver


def alerts(tenant, **params):
    return tenant.get("/alerts", **params)["alerts"]


def change(tenant, chosen=None, **fields):
    return tenant.http.patch("/monitors", params=chosen or {"agent": "triage"}, json=fields)


def board(tenant):
    with tenant.server.store.database.snapshot() as connection:
        return MonitorBoard.load(connection, tenant.dataset_key)


def observed(tenant):
    """How many observations the judge's pass rate has had."""
    [post] = (each for each in board(tenant).posts() if each.key.evaluator == "Judge")
    return post.state.charts["pass_rate"].whole.observations


def put_waiting(tenant, results):
    waits = {
        "kind": 0,
        "span_id": "ef" * 8,
        "awaited_span_id": "ef" * 8,
        "ranks": identity.UNRANKED,
        "climbed": 0,
    }
    rows = table([waits | {"case_id": None} | each for each in results], columns.SENT_RESULTS)
    tenant.server.store.commits.commit([replace(make_batch(tenant.dataset_key), results=rows)], None)


@pytest.fixture
def told(tenant):
    """Gives the events that a webhook is owed."""
    store, sent = tenant.server.store, tables.webhook_deliveries
    own = sa.select(sent.c.event).where(tables.within(sent, tenant.dataset_key)).order_by(sent.c.number)
    with Receiver() as receiver:
        store.webhooks.create(tenant.dataset_key, NewWebhook(name="team", url=SEALED.serve(receiver)))
        yield lambda: [row.event.removeprefix("alert.") for row in store.database.rows(own)]


@pytest.mark.lengthy
def test_a_bad_version_raises_one_alert_which_its_rollback_resolves(tenant, told):
    alert = fire(tenant, category="refunds")
    assert {name: alert[name] for name in ("agent", "evaluator", "figure", "version", "category")} == {
        "agent": "triage",
        "evaluator": "Judge",
        "figure": "pass_rate",
        "version": "v2",
        "category": None,
    }
    assert (alert["before"], alert["after"], alert["results"]) == (0.9, 0.4, 200)
    assert alert["summary"].startswith(
        "Judge on triage: pass rate fell from 90.0% to 40.0% in version v2, since"
    )
    assert len(tenant.get("/evals/traces", **alert["traces"], limit=200)["traces"]) == 120

    tenant.put(traffic(100, 0.9, ago(1.5)))
    look(tenant)
    assert [(each["id"], each["state"]) for each in alerts(tenant)] == [(alert["id"], "firing")]
    tenant.put(traffic(1200, 0.9, ago(1)))
    look(tenant)
    tenant.put(traffic(1, 0, ago(0.1), version="v2"))  # A straggler.
    look(tenant)
    [ended] = alerts(tenant)
    assert (ended["id"], ended["resolution"], ended["version"]) == (alert["id"], "stopped", "v2")
    assert told() == ["firing", "resolved"]
    assert tenant.http.post(f"/alerts/{alert['id']}/accept").status_code == 409
    expire_alerts(tenant.server.store.database, tenant.dataset_key, time.time_ns())
    assert alerts(tenant) == []


def test_an_accepted_level_is_the_reference_until_it_gets_worse_still(tenant, told):
    alert = fire(tenant)
    for _ in range(2):
        accepted = tenant.http.post(f"/alerts/{alert['id']}/accept").json()
        assert (accepted["state"], accepted["resolution"]) == ("resolved", "accepted")
    tenant.put(traffic(600, 0.4, ago(1.5), version="v2"))
    look(tenant)
    assert alerts(tenant, state="firing") == []
    tenant.put(traffic(400, 0.05, ago(1), version="v3"))
    look(tenant)
    [worse] = alerts(tenant, state="firing")
    assert (worse["version"], worse["before"]) == ("v3", pytest.approx(0.4, abs=0.01))
    assert told() == ["firing", "accepted", "firing"]


def test_a_muted_alert_is_listed_and_told_of_once_the_mute_ends(tenant, told):
    tenant.put(traffic(1, 1, ago(4)))
    look(tenant)
    muted = change(tenant, muted_until="now+1h").json()["monitors"]
    assert [(each["evaluator"], each["settings"]["muted"]) for each in muted] == [
        (None, True),
        ("Judge", True),
    ]
    assert fire(tenant)["muted"]
    assert told() == []
    for _ in range(2):
        look(tenant, 61 * MINUTE)
    assert (alerts(tenant)[0]["muted"], told()) == (False, ["firing"])
    assert change(tenant, enabled=False, muted=False).json()["monitors"][1]["status"] == "off"
    assert (alerts(tenant)[0]["resolution"], told()) == ("monitor_changed", ["firing", "resolved"])


def test_a_bad_change_is_refused_with_its_cause(tenant):
    fire(tenant)
    for fields, words in (
        ({}, "nothing to change"),
        ({"silence": "5s"}, "at least 1m"),
        ({"min_change": 0}, "min_change"),
        ({"muted_until": "now-1h"}, "must lie ahead"),
        ({"muted_until": "soon"}, "not a time"),
        ({"muted": False, "muted_until": "now+1h"}, "does not go with"),
    ):
        refusal = change(tenant, **fields)
        assert refusal.is_client_error and words in refusal.text
    assert change(tenant, {"agent": "nobody"}, muted=True).status_code == 404
    assert "say which" in change(tenant, {"agent": ""}, muted=True).text


def test_changed_settings_judge_the_past_anew(tenant):
    tenant.put(traffic(400, 1, ago(50), score=0.9) + traffic(300, 1, ago(40), score=0.4))
    look(tenant, HOUR)
    assert board(tenant).progress.folded and alerts(tenant)[0]["figure"] == "pass_rate"
    tenant.http.put("/evals/evaluator", params={"name": "Judge"}, json={"pass_threshold": 0.3})
    look(tenant, HOUR)
    [alert] = alerts(tenant)
    assert (alert["figure"], alert["before"], alert["after"]) == (
        "mean",
        pytest.approx(0.9),
        pytest.approx(0.4),
    )
    tenant.http.put("/evals/evaluator", params={"name": "Judge"}, json={"direction": "lower"})
    look(tenant, HOUR)
    assert [each["resolution"] for each in alerts(tenant)] == ["monitor_changed"]
    assert observed(tenant) == 700


def test_results_count_once_in_any_order_whenever_the_job_looks(tenant):
    results = traffic(600, 0.9, ago(30), gap_ns=2 * MINUTE) + traffic(200, 0.4, ago(0.5), version="v2")
    dice = random.Random(1)
    dice.shuffle(results)
    for start in range(0, 800, 200):
        tenant.put(results[max(start - 50, 0) : start + 200])  # Each resends some.
        look(tenant)
    assert observed(tenant) == 800
    look(tenant, HOUR)
    assert board(tenant).progress.folded and observed(tenant) == 800
    [alert] = alerts(tenant, state="firing")
    assert (alert["version"], alert["results"]) == ("v2", 200)


def test_a_backfill_moves_no_reference_but_a_nightly_judge_counts(tenant):
    tenant.put(traffic(400, 0.9, ago(15)))
    look(tenant, HOUR)
    tenant.put(traffic(300, 0.1, ago(20)) + traffic(300, 0.1, ago(20), name="Nightly"))
    look(tenant, HOUR)
    assert (observed(tenant), alerts(tenant)) == (400, [])
    [nightly] = tenant.get("/monitors", evaluator="Nightly")["monitors"]
    assert nightly["figures"][0]["reference"] == 0.1


@pytest.mark.parametrize(("few", "counted"), [(20_000, 700), (50, 500)])
def test_results_that_are_hours_late_count_where_results_are_few(tenant, monkeypatch, few, counted):
    monkeypatch.setattr(watching, "_FEW_RESULTS", few)
    tenant.put(traffic(400, 0.9, ago(8)) + traffic(100, 0.9, ago(3)))
    look(tenant, HOUR)
    tenant.put(traffic(200, 0.3, ago(4), version="v2"))  # From a Collector that was down.
    look(tenant, HOUR)
    assert observed(tenant) == counted
    assert [(each["version"], each["after"]) for each in alerts(tenant)] == [("v2", 0.3)] * (counted == 700)


def test_a_crash_alert_opens_the_crashes_and_not_every_failure(tenant):
    crashes = traffic(
        150, 0, ago(2), gap_ns=2 * SECOND, kind=TASK_ERROR, name=None, score=None, task_error="x"
    )
    tenant.put(traffic(400, 0.5, ago(3)) + traffic(300, 0.5, ago(2)) + crashes)
    look(tenant)
    [alert] = alerts(tenant)
    listed = tenant.get("/evals/traces", **alert["traces"], limit=200)["traces"]
    assert {each["trace_id"] for each in listed} == {each["trace_id"] for each in crashes}


def test_results_of_a_run_never_count_even_while_they_wait_for_it(tenant):
    tenant.put(traffic(400, 0.9, ago(3)), spans=[{"trace_id": "ab" * 16, "span_id": "cd" * 8}])
    waiting = traffic(200, 0, ago(2))
    put_waiting(tenant, waiting)
    tenant.put(traffic(200, 0, ago(1), run_id="offline"))
    look(tenant)
    assert (observed(tenant), alerts(tenant)) == (400, [])
    claims = identity.Claims({"run_id": "late", "case_id": "a", "set": "s"}).encode()
    spans = [{"trace_id": each["trace_id"], "span_id": "ef" * 8} for each in waiting]
    tenant.put(spans=[each | {"claims": claims} for each in spans[:150]] + spans[150:])
    tenant.server.store.waiting.resolve(tenant.dataset_key)
    look(tenant)
    assert observed(tenant) == 450


def test_scores_whose_spans_go_elsewhere_count_at_once(tenant):
    put_waiting(tenant, traffic(50, 1, ago(1)) + traffic(50, 1, ago(1), case_id="a"))
    look(tenant)
    assert observed(tenant) == 50


@pytest.mark.parametrize("attribute", ["user.id", "gen_ai.conversation.id"])
def test_one_users_flood_fires_nothing(tenant, attribute):
    def of(user):
        return {"attributes": json.dumps({"other": 1, attribute: user}, separators=(",", ":"))}

    usual = [each | of(f"user {n}") for n, each in enumerate(traffic(400, 0.9, ago(3)))]
    tenant.put(usual + traffic(1000, 0, ago(2), gap_ns=1000, **of("stuck")))
    look(tenant)
    assert alerts(tenant) == [] and observed(tenant) <= 441


def test_crashes_and_judge_errors_each_raise_one_alert_of_their_own(tenant):
    results = traffic(400, 0.9, ago(3)) + traffic(300, 0.9, ago(2), version="v2")
    results += [each | {"name": "Other"} for each in results]
    for each in results[401:700:2]:
        each["error"] = "timeout"
    crash = {"kind": TASK_ERROR, "name": None, "score": None, "task_error": "boom", "version": "v2"}
    tenant.put(results + traffic(300, 0, ago(2), **crash))
    look(tenant)
    assert {(each["evaluator"], each["figure"], each["version"]) for each in alerts(tenant)} == {
        ("Judge", "judge_errors", None),
        (None, "crashes", "v2"),
    }


def test_reviews_correct_the_verdicts_of_open_hours(tenant):
    results = traffic(100, 0.9, ago(0.5))
    tenant.put(results)
    wrong = [each["trace_id"] for each in results if not each["score"]]
    reviews = [{"trace": each, "evaluator": "Judge", "verdict": "pass"} for each in wrong]
    look(tenant)
    tenant.http.post("/evals/reviews", json={"reviews": reviews}).raise_for_status()
    look(tenant)
    assert tenant.get("/monitors", evaluator="Judge")["monitors"][0]["figures"][0]["current"] == 1


def test_a_silent_agent_raises_one_alert_until_its_results_come_back(tenant):
    results = traffic(2 * 24 * 8, 1, ago(24 * 8 + 4), gap_ns=30 * MINUTE)
    tenant.put([each | {"trace_id": None, "name": name} for each in results for name in "AB" * 5])
    look(tenant)
    [alert] = alerts(tenant)
    assert (alert["evaluator"], alert["figure"]) == (None, "silence")
    tenant.put(traffic(1, 1, ago(0), name="A"))
    look(tenant)
    assert [each["resolution"] for each in alerts(tenant)] == ["recovered"]
    change(tenant, {"evaluator": "B"}, silence="30m")
    look(tenant)
    [alert] = alerts(tenant, state="firing")
    tenant.http.post(f"/alerts/{alert['id']}/accept").raise_for_status()
    look(tenant)
    assert (alert["evaluator"], alerts(tenant, state="firing")) == ("B", [])


def test_of_two_writers_or_a_writer_and_a_person_the_later_starts_again(tenant, told):
    store = tenant.server.store

    def begun():
        found = MonitorLook(store.database, store.read_model, tenant.dataset_key, time.time_ns())
        next(steps := found.steps())
        return found, steps

    tenant.put(traffic(400, 0.9, ago(0.9)) + traffic(200, 0.4, ago(0.5), version="v2"))
    begun()  # Killed.
    slower, steps = begun()
    look(tenant)
    list(steps)
    assert (slower.is_done, len(alerts(tenant)), told(), observed(tenant)) == (False, 1, ["firing"], 600)
    tenant.put(traffic(20, 0.4, ago(0.2), version="v2"))
    slower, steps = begun()
    store.monitors.accept(tenant.dataset_key, alerts(tenant)[0]["id"], time.time_ns(), SERVER)
    list(steps)
    look(tenant)
    assert (told(), observed(tenant)) == (["firing", "accepted"], 620)


def test_the_job_holds_back_while_senders_wait(tenant):
    store, now = tenant.server.store, [0.0]
    schedule = MonitorSchedule(store.database, store.read_model, lambda: True, lambda: now[0])
    tenant.put(traffic(50, 1, ago(0.1), gap_ns=SECOND))
    list(schedule.steps(tenant.dataset_key))
    assert tenant.dataset_key not in schedule.datasets() and not board(tenant).rows
    now[0] = 61
    assert tenant.dataset_key in schedule.datasets()
    list(schedule.steps(tenant.dataset_key))
    assert observed(tenant) == 50 and tenant.dataset_key not in schedule.datasets()


def test_a_dataset_has_a_limited_number_of_monitors_and_says_so(tenant):
    tenant.put([{"agent": "a", "name": f"judge {n}", "score": 1.0} for n in range(205)])
    look(tenant)
    found = tenant.get("/monitors")
    assert len(found["monitors"]) == 200 and "at most 200 monitors" in found["warnings"][0]


def test_results_in_an_hours_last_nanoseconds_are_watched(tenant):
    tenant.put(traffic(60, 1.0, ago(2) // HOUR * HOUR - 60, gap_ns=1))
    look(tenant)
    [monitor] = tenant.get("/monitors", evaluator="Judge")["monitors"]
    assert monitor["figures"][0]["results"] == 60
