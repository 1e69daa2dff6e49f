import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from signaldb_store import queues
from support.judged_runs import chosen, draw, judged_rows, review
from support.scenario import agent_spans, span_id, trace_id

BAD, WRONG = range(16), range(8, 16)  # The judge passes half of the bad answers.


@pytest.fixture
def lenient(tenant):
    tenant.upload("new", judged_rows("new", bad=BAD, wrong=WRONG))
    return tenant


def report(tenant, **scope):
    return tenant.get("/evals/judge", name="Correctness", **scope)


def person(tenant):
    return {"Authorization": f"Bearer {tenant.new_key('evals:read', 'evals:review')}"}


def take(tenant, who, name="q", **params):
    answer = tenant.http.post("/evals/review-queue/next", params={"name": name, **params}, headers=who)
    assert answer.status_code == 200, answer.text
    return answer.json()


@pytest.mark.lengthy
def test_only_a_random_queue_corrects_the_pass_rate(lenient):
    review(lenient, chosen("new", 8, 9), BAD)
    found = report(lenient, run="new")
    assert (found["reviewed"], found["agreement"], found["corrected"]) == (2, 0, None)
    assert found["disagreements"][0] == {
        "run": "new",
        "case": "c08",
        "trial": 1,
        "evaluator": "Correctness",
        "judge": "pass",
        "people": "fail",
        "explanation": "hush-explanation 8",
    }

    items = draw(lenient, run="new", sample=20)["items"]
    assert sum(item["case"] < "c08" for item in items) == 5 and len({item["case"] for item in items}) == 20
    assert report(lenient, run="new")["corrected"] is None
    review(lenient, items, BAD)
    corrected = report(lenient, run="new")["corrected"]
    assert corrected["pass_rate"] == pytest.approx(0.8 * sum(item["case"] > "c15" for item in items) / 15)
    assert corrected["reviewed"] == 20

    review(lenient, draw(lenient, "more", run="new", sample=2000)["items"], BAD)
    found = report(lenient, run="new")
    assert found["confusion"] == {
        "both_pass": 24,
        "both_fail": 8,
        "only_judge_passes": 8,
        "only_people_pass": 0,
    }
    assert (found["agreement"], found["kappa"], found["judge_pass_rate"]) == pytest.approx((0.8, 6 / 11, 0.8))
    assert (found["corrected"]["pass_rate"], found["corrected"]["reviewed"]) == (pytest.approx(0.6), 40)
    assert report(lenient)["kappa"] == report(lenient, queue="more")["kappa"] == found["kappa"]


@pytest.mark.lengthy
def test_a_sample_outlives_a_new_threshold_but_not_new_answers(tenant):
    tenant.upload("new", [row | {"score": at / 40} for at, row in enumerate(judged_rows("new"))])
    review(tenant, draw(tenant, run="new", sample=20)["items"], BAD)
    before = report(tenant, run="new")
    tenant.http.put(
        "/evals/evaluator", params={"name": "Correctness"}, json={"pass_threshold": 0.4}
    ).raise_for_status()
    after = report(tenant, run="new")
    assert (after["corrected"], after["kappa"], after["judge_pass_rate"]) == (before["corrected"], 1, 0.6)

    tenant.upload("new", judged_rows("new", 45)[40:])
    grown = report(tenant, run="new")
    assert grown["corrected"] is None and "draw another" in grown["warnings"][0]


@pytest.mark.lengthy
def test_a_comparison_gives_the_change_that_people_see(tenant):
    bad = {"old": range(4), "new": range(14)}
    tenant.upload("old", judged_rows("old", bad=bad["old"], trials=2))
    tenant.upload("new", judged_rows("new", bad=bad["new"], wrong=range(6, 14), trials=2))

    def corrected():
        return tenant.get("/evals/compare", baseline="old", candidate="new")["evaluators"][0].get("corrected")

    items = draw(tenant, run="new", baseline="old", kind="regressions")["items"]
    assert sorted((each["case"], each["run"]) for each in items) == [
        (case, run) for case in ("c04", "c05") for run in ("new", "new", "old")
    ]
    review(tenant, items, bad)
    assert corrected() is None

    review(tenant, draw(tenant, "pairs", run="new", baseline="old", sample=40)["items"], bad)
    paired = corrected()
    assert (paired["delta"], paired["reviewed"]) == (pytest.approx(-0.25), 80) and paired["interval"][1] < 0
    assert tenant.http.delete("/evals/review-queue", params={"name": "pairs"}).status_code == 204
    assert corrected() is None

    for run in bad:
        review(tenant, draw(tenant, run, run=run, sample=80)["items"], bad)
    apart = corrected()
    assert apart["delta"] == pytest.approx(-0.25) and apart["interval"][0] < paired["interval"][0]


@pytest.mark.lengthy
def test_a_judge_that_people_disagree_with_holds_the_gate_even_on_runs_without_reviews(lenient):
    for run in ("a", "b"):
        lenient.upload(run, judged_rows(run, bad=BAD, wrong=WRONG))
    lenient.upload(
        "rejudged", [row | {"evaluator": "judge@2"} for row in judged_rows("c", bad=BAD, wrong=WRONG)]
    )

    def doubts(baseline, candidate, least):
        body = {"baseline": baseline, "candidate": candidate, "policy": {"min_judge_kappa": least}}
        answer = lenient.http.post("/evals/gate", json=body).json()
        return answer, [each["detail"] for each in answer["reasons"] if each["gate"] == "min_judge_kappa"]

    answer, _ = doubts("a", "b", 0.6)
    assert answer["decision"] == "pass" and any("had nothing to check" in note for note in answer["notes"])
    review(lenient, chosen("new", *range(40)), BAD)
    answer, [detail] = doubts("a", "b", 0.6)
    assert answer["decision"] == "inconclusive"
    assert "32 of 40 reviewed answers in all runs: a kappa of 0.55" in detail
    assert "in these runs" in doubts("new", "b", 0.6)[1][0]
    assert doubts("a", "b", 0.5)[0]["decision"] == "pass"
    assert doubts("new", "rejudged", 0.6)[1] == []


def test_a_carried_review_counts_once_towards_the_gates_kappa_and_unchecked_judges_are_named(lenient):
    review(lenient, chosen("new", *range(40)), BAD)
    rows = [*judged_rows("same", bad=BAD, wrong=WRONG), {"case_id": "c00", "name": "Tone", "score": 1}]
    for run in ("a", "b"):
        lenient.upload(run, rows)
    review(lenient, chosen("a", *range(5), *range(30, 35)), BAD)  # The judge is right on these ten.
    body = {"baseline": "a", "candidate": "b", "policy": {"min_judge_kappa": 0.7}}
    answer = lenient.http.post("/evals/gate", json=body).json()
    assert answer["decision"] == "inconclusive"
    assert "42 of 50 reviewed answers in all runs" in answer["reasons"][0]["detail"]
    assert any(note.endswith("had nothing to check for Tone.") for note in answer["notes"])


@pytest.mark.lengthy
def test_each_person_gets_an_item_of_their_own_until_they_let_go(lenient, monkeypatch):
    items, (ann, bob, cy) = draw(lenient, run="new", sample=2)["items"], [person(lenient) for _ in range(3)]
    first = take(lenient, ann)
    assert first["next"]["item"] == items[0] and "hush" not in str(first) and take(lenient, ann) == first
    assert take(lenient, bob)["next"]["item"] == items[1]
    assert take(lenient, cy)["next"] is None

    skipped = take(lenient, ann, skip=1)
    assert (skipped["next"], skipped["skipped_by_you"], skipped["queue"]["skipped"]) == (None, 1, 1)
    monkeypatch.setattr(queues, "HOLD_NS", -1)
    assert take(lenient, cy)["next"]["item"] == items[0]
    assert take(lenient, ann, again=True)["next"]["item"] == items[0]
    review(lenient, items[:1], headers=ann)
    assert take(lenient, cy)["next"] is None
    assert lenient.get("/evals/review-queues")["queues"][0]["done"] == 1


def test_a_queue_can_ask_for_two_people_and_their_dispute_widens_the_interval(lenient):
    items, (ann, bob, cy) = (
        draw(lenient, run="new", sample=4, reviewers=2)["items"],
        [person(lenient) for _ in range(3)],
    )
    assert [take(lenient, who)["next"]["position"] for who in (ann, bob, cy)] == [1, 1, 2]
    review(lenient, items, headers=ann)
    assert take(lenient, ann)["next"] is None
    review(lenient, items[:1], range(40), headers=bob)
    found = report(lenient, run="new")
    assert (found["reviewed"], found["disputed"], found["corrected"]["skipped"]) == (3, 1, 1)


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_people_who_ask_at_once_get_different_items_whatever_the_queue_or_connection(lenient):
    for name in ("q", "other"):
        draw(lenient, name, run="new", sample=40, seed=0)
    with lenient.server.store.with_own_connections() as second, ThreadPoolExecutor(8) as pool:
        stores = [lenient.server.store, second]

        def ask(n):
            return stores[n % 2].queues.take(lenient.dataset_key, ("q", "other")[n // 2 % 2], f"key:{n}")[2]

        given = list(pool.map(ask, range(16)))
    assert len(set(given) - {None}) == 16


def test_production_traces_are_drawn_shown_and_corrected(tenant):
    now, traces = time.time_ns() - 10**9, [trace_id("live", n) for n in range(6)]
    tenant.put(
        [
            {
                "name": "Correctness",
                "agent": "triage",
                "trace_id": trace,
                "span_id": span_id(1),
                "time_ns": now,
            }
            | {"score": float(n > 1), "explanation": "hush"}
            for n, trace in enumerate(traces)
        ],
        spans=[span for trace in traces for span in agent_spans(trace, now, ["lookup"], answer="Soon.")],
    )
    draw(tenant, kind="production", agent="other", status=400)
    items = draw(tenant, kind="production", agent="triage")["items"]
    assert sorted(item["trace"] for item in items) == sorted(traces)
    shown = take(tenant, None)["next"]
    assert (shown["output"], shown["tools"][0]["name"]) == ("Soon.", "lookup") and "hush" not in str(shown)
    tenant.http.post(
        "/evals/reviews", json={"reviews": [item | {"verdict": "pass"} for item in items]}
    ).raise_for_status()
    found = report(tenant, queue="q")
    assert (found["judge_pass_rate"], found["corrected"]["pass_rate"]) == pytest.approx((4 / 6, 1))
    assert {each["trace"] for each in found["disagreements"]} == set(traces[:2])
    assert take(tenant, None)["next"] is None


def test_bad_queues_are_refused_with_their_cause_and_a_queue_goes_with_its_run(lenient):
    draw(lenient, run="new")
    for status, cause, fields in (
        (409, "already a queue", {"run": "new"}),
        (404, "it has Correctness", {"run": "new", "evaluator": "Tone"}),
        (404, "no run", {"run": "gone"}),
        (422, "name the `run`", {}),
        (422, "needs a `baseline`", {"run": "new", "kind": "regressions"}),
        (422, "sample", {"run": "new", "sample": 0}),
    ):
        assert cause in draw(lenient, status=status, **fields)["error"]
    assert lenient.http.delete("/evals/run", params={"id": "new"}).status_code == 204
    assert lenient.get("/evals/review-queues") == {"queues": [], "total": 0}


@pytest.mark.lengthy
def test_every_report_follows_a_dispute_and_a_settlement_from_another_run(lenient):
    lenient.upload("again", judged_rows("new", bad=BAD, wrong=WRONG))
    review(lenient, draw(lenient, run="new", sample=40)["items"], BAD, headers=person(lenient))

    def seen():
        of_run, of_queue, of_all = report(lenient, run="new"), report(lenient, queue="q"), report(lenient)
        for field in ("confusion", "corrected", "disputed"):
            assert of_run[field] == of_queue[field]
        assert of_all["confusion"]["only_judge_passes"] == of_run["confusion"]["only_judge_passes"]
        return of_run["confusion"]["only_judge_passes"], of_run["disputed"]

    other = {"run": "again", "case": "c08", "evaluator": "Correctness", "verdict": "pass"}
    for settle, expected in ((False, (7, 1)), (True, (7, 0))):
        lenient.http.post("/evals/reviews", json={"reviews": [other], "settle": settle}).raise_for_status()
        assert seen() == expected
