"""The list of scored production traces, and what chosen ones become."""

import itertools
import random

import pytest

from signaldb_core.records.columns import TASK_ERROR
from signaldb_core.scoring import tallies
from signaldb_core.times import DAY, HOUR, parse_time
from signaldb_query.operations.production import traces
from support.production import result, spans, trace
from support.quick_forms import examples
from support.tenant import Tenant


def every(tenant, limit=200, **params):
    found, cursor = [], ""
    while cursor is not None:
        page = tenant.get("/evals/traces", limit=limit, cursor=cursor, **params)
        found, cursor = found + page["traces"], page.get("next_cursor")
    return found


def numbers(tenant, **params):
    return [int(each["trace_id"], 16) - 1 for each in every(tenant, **params)]


def review(tenant, number, verdict, name="Tone"):
    given = {"trace": trace(number), "evaluator": name, "verdict": verdict}
    tenant.http.post("/evals/reviews", json={"reviews": [given]}).raise_for_status()


@pytest.mark.lengthy
def test_verdicts_follow_settings_and_reviews_and_errors_and_crashes_show_as_such(tenant):
    tenant.put(
        [
            result(0, score=0.9),
            result(1, score=0.6, explanation="x" * 400),
            result(2, score=0.0, error="timeout"),
            result(3, None, kind=TASK_ERROR, task_error="boom"),
            result(4, score=0.9),
            result(5, score=0.1),
            result(6, score=0.0, run_id="offline", case_id="a"),
            result(7, score=0.0, trace_id=None),
        ]
    )
    Tenant(tenant.server).put([result(0, score=0.0), result(8, score=0.0)])
    tenant.http.put("/evals/evaluator", params={"name": "Tone"}, json={"pass_threshold": 0.7})
    review(tenant, 4, "fail")
    review(tenant, 5, "pass")
    listed = every(tenant)[::-1]
    assert [each["verdict"] for each in listed] == ["pass", "fail", None, "fail", "fail", "pass"]
    assert listed[1]["results"][0]["explanation"] == "x" * 300 + "…"
    assert listed[2]["results"] == [{"name": "Tone", "verdict": None, "error": "timeout"}]
    assert (listed[3]["task_error"], listed[3]["results"]) == ("boom", [])
    assert listed[4]["results"][0]["corrected"]
    assert numbers(tenant, failing=True) == numbers(tenant, failing=True, evaluator="Tone") == [4, 3, 1]
    assert numbers(tenant, errors=True) == [2]


def test_a_late_score_joins_its_trace_and_moves_it_on_no_page(tenant):
    tenant.put([result(n, score=1.0, at=0, category="Refunds") for n in range(6)])
    first = tenant.get("/evals/traces", limit=3)
    tenant.put([result(1, "Thumbs", score=0.0, at=DAY), result(9, score=1.0, at=DAY)])
    second = tenant.get("/evals/traces", limit=3, cursor=first["next_cursor"])
    assert [each["trace_id"] for each in first["traces"] + second["traces"]] == [
        *map(trace, range(5, -1, -1))
    ]
    assert "next_cursor" not in second
    [failing] = every(tenant, failing=True)
    assert [(each["name"], each["verdict"]) for each in failing["results"]] == [
        ("Thumbs", "fail"),
        ("Tone", "pass"),
    ]
    assert failing["category"] == "Refunds"


def test_texts_are_shown_only_to_those_who_may_read_traces(tenant):
    tenant.put([result(0, score=1.0), result(1, score=1.0, input="carried")], spans=spans(0, "Why?", "So."))
    assert [(each["input"], each.get("output")) for each in every(tenant)] == [
        ("carried", None),
        ("Why?", "So."),
    ]
    tenant.http.headers["Authorization"] = f"Bearer {tenant.new_key('evals:read')}"
    assert [{"input", "output"} & each.keys() for each in every(tenant)] == [set(), set()]


def test_a_category_that_the_tallies_have_no_room_for_is_found(tenant):
    many = range(tallies.MAX_CATEGORIES + 5)
    tenant.put([result(n, score=1.0, category=f"Topic {n:03}") for n in many])
    assert numbers(tenant, category=f"topic {many[-1]}") == [many[-1]]


def test_a_long_search_answers_in_parts(tenant, monkeypatch):
    monkeypatch.setattr(traces, "MAX_LEADS", 5)
    tenant.put([result(0, score=0.0)] + [result(n, score=0.0, label="pass") for n in range(1, 20)])
    first = tenant.get("/evals/traces", failing=True, limit=1)
    assert (first["traces"], "next_cursor" in first) == ([], True)
    assert numbers(tenant, failing=True, limit=1) == [0]


def test_a_bad_cursor_or_range_is_refused(tenant):
    for name, value, named in (("cursor", "7", "`cursor`"), ("from", "soon", "not a time")):
        assert named in tenant.http.get("/evals/traces", params={name: value}).json()["error"]
    assert tenant.get("/evals/traces", cursor=f"{'9' * 19}-{'a' * 32}", to="9" * 19)["traces"] == []


def untidy(chance, number):
    """One trace's results, all within an hour; and for each evaluator whether it fails and errs."""
    at, crashed = chance.choice([0, 1, 2, 9, 20]) * HOUR + chance.randrange(3), chance.random() < 0.08
    whose = {"agent": chance.choice(["shop", "shop", "desk"]), "version": chance.choice("12")}
    category, rows, facts = chance.choice(["refunds", "Refunds", "orders", None]), [], {}
    for name in () if crashed and chance.random() < 0.5 else ("Tone", "Toxic"):
        for _ in range(chance.choice([1, 1, 2])):
            said, fails = chance.choice(
                [
                    *[({"score": 0.9}, name == "Toxic"), ({"score": 0.1}, name == "Tone")] * 2,
                    ({"score": 0.9, "label": "**Fail.**"}, True),
                    ({"score": 0.1, "label": "pass"}, False),
                    ({"label": "pass", "verdict": "fail"}, True),
                    ({"label": "so-so"}, False),
                    ({"score": 0.0, "error": "timeout"}, False),
                ]
            )
            direction = "lower" if name == "Toxic" and (not number or chance.random() < 0.1) else None
            rows.append(result(number, name, at + len(rows), direction=direction, **whose, **said))
            facts[name] = facts.get(name, set()) | {"failing"} if fails else facts.get(name, set())
            facts[name] |= {"errors"} if "error" in said else set()
    if crashed:
        rows.append(result(number, None, at + len(rows), kind=TASK_ERROR, task_error="boom", **whose))
        facts = {name: facts.get(name, set()) | {"failing"} for name in ("Tone", "Toxic")}
    chance.choice(rows)["category"] = category
    for row in rows[1:]:
        row["version"] = chance.choice([whose["version"], None, "of the judge"])
    return rows, whose | {"category": category and category.lower()}, facts


@pytest.mark.lengthy
@pytest.mark.sampled(1)
@pytest.mark.parametrize("seed", range(2))
def test_every_filter_lists_what_was_planted_and_as_many_as_the_chart_counts(tenant, seed):
    chance = random.Random(seed)
    planted = [untidy(chance, number) for number in range(150)]
    tenant.put([row for rows, _, _ in planted for row in rows])
    choices = {
        "agent": ["", "shop"],
        "version": ["", "2"],
        "category": ["", "refunds"],
        "evaluator": ["", "Tone", "Toxic"],
        "only": ["", "failing", "errors"],
    }
    for values in chance.sample(list(itertools.product(*choices.values())), examples(32)):
        *whose, evaluator, only = values
        asked = {name: value for name, value in zip(choices, whose, strict=False) if value}
        expected = [
            number
            for number, (_, own, facts) in enumerate(planted)
            if asked.items() <= own.items()
            and any(not only or only in facts[name] for name in facts if evaluator in ("", name))
        ]
        listed = every(
            tenant, chance.choice([25, 200]), evaluator=evaluator, **asked, **{only: True} if only else {}
        )
        assert sorted(each["trace_id"] for each in listed) == [*map(trace, expected)], values
        assert [each["cursor"] for each in listed] == sorted(
            (each["cursor"] for each in listed), reverse=True
        )

    [agent] = tenant.get("/evals/agents", source="production", agent="shop")["agents"]
    points = [(each["name"], point) for each in agent["evaluators"] for point in each["points"]]
    for name, point in chance.sample(points, examples(8)):
        of_point = {"agent": "shop", "evaluator": name, "version": point["version"], "from": point["time"]}
        end = parse_time(point["until"], 0) - 1
        page = tenant.get("/evals/traces", failing=True, limit=200, to=end, **of_point)
        counts = page["counts"]
        assert (counts["results"], counts["failed"]) == (point["results"], len(page["traces"]))
        assert counts["passed"] / (counts["passed"] + counts["failed"]) == point["trial_pass_rate"]


def test_chosen_traces_become_cases_with_their_category(tenant):
    rows = [
        result(0, score=0.0, category="refunds"),
        result(1, score=0.0, input="carried"),
        result(2, score=0.0),
    ]
    tenant.put(rows, spans=spans(0, "Why?", "So.") + spans(2, "Not chosen", "."))
    tenant.http.post("/eval-sets", json={"name": "bad", "agent": "shop"}).raise_for_status()

    def add(*chosen, **more):
        return tenant.http.post(
            "/eval-sets/bad/cases/from-traces", json={"trace_ids": [*map(trace, chosen)]} | more
        )

    added = add(0, 1, 7).json()
    assert (added["added"], trace(7) in added["warnings"][0]) == (2, True)
    cases = tenant.get("/eval-sets/bad")["cases"]
    assert [(each["input"], each.get("category")) for each in cases] == [
        ("Why?", "refunds"),
        ("carried", None),
    ]
    assert (add(0).json()["already_present"], add(7).status_code) == (1, 404)
    assert "take no `range`" in add(0, failing_evaluator="Tone").json()["error"]


def test_reviews_of_chosen_traces_are_no_random_sample(tenant):
    tenant.put(
        [result(n, score=float(n % 2)) for n in range(40)]
        + [result(40, error="timeout"), result(41, "Other")]
    )
    wanted = {"name": "picked", "evaluator": "Tone", "trace_ids": [*map(trace, range(10, 42))]}
    queue = tenant.http.post("/evals/review-queues", json=wanted).json()
    assert (queue["kind"], queue["total"], trace(41) in queue["warnings"][0]) == ("chosen", 31, True)
    reviews = [item | {"verdict": "pass"} for item in queue["items"]]
    tenant.http.post("/evals/reviews", json={"reviews": reviews}).raise_for_status()
    report = tenant.get("/evals/judge", name="Tone", queue="picked")
    assert (report["reviewed"], report.get("corrected")) == (30, None)
    key = {"Authorization": f"Bearer {tenant.new_key('evals:read', 'evals:review')}"}
    assert (
        tenant.http.post("/evals/review-queue/next", params={"name": "picked"}, headers=key).status_code
        == 403
    )
