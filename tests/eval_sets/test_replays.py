"""What a stored set adds to its runs."""

import pytest

from support.eval_sets import as_key, case, create, ids, replace
from support.scenario import put_both, put_run, trace_id

CASES = [
    case(
        "refund",
        expected_tools=["lookup", "policy", "refund"],
        category="money",
        tags=["vip"],
        reference="Yes",
    ),
    case("invoice", category="money"),
    case("shipping", tags=["vip"]),
    case("warranty"),
    case("never run"),
]


def put_scores(tenant, run_id, scores, *, hours_ago=0, **result):
    results = {name: ({"score": float(score), **result}, []) for name, score in scores.items()}
    put_run(tenant, run_id, results, hours_ago=hours_ago)


def coverage(tenant, run_id):
    return tenant.get("/evals/run", id=run_id).get("set_coverage")


@pytest.mark.lengthy
def test_a_run_is_measured_against_the_version_that_it_replayed(tenant):
    put_scores(tenant, "early", {"a": 1, "x": 1}, hours_ago=1)
    assert coverage(tenant, "early") is None
    create(tenant)
    first = replace(tenant, [case("a"), case("b")])["version"]
    put_scores(tenant, "silent", {"a": 1, "b": 1})
    second = replace(tenant, [case("a"), case("b"), case("c")])["version"]
    put_scores(tenant, "named", {"a": 1}, set_version=first)
    put_scores(tenant, "foreign", {"a": 1}, set_version="v7")
    runs = {run["run_id"]: run for run in tenant.get("/evals/runs")["runs"]}
    assert {run_id: (run["set_version"], *run["set_coverage"].values()) for run_id, run in runs.items()} == {
        "early": (first, first, True, 2, 1, 1),
        "silent": (first, first, True, 2, 2, 0),
        "named": (first, first, False, 2, 1, 0),
        "foreign": ("v7", second, True, 3, 1, 0),
    }
    comparison = tenant.get("/evals/compare", baseline="silent", candidate="named")
    assert comparison["candidate"]["set_coverage"] == runs["named"]["set_coverage"]

    put_scores(tenant, "named", {"b": 1})
    assert coverage(tenant, "named")["covered"] == 2
    tenant.http.delete("/eval-sets/golden")
    assert coverage(tenant, "named") is None


@pytest.mark.lengthy
def test_categories_and_tags_slice_a_comparison_and_filter_its_cases(tenant):
    create(tenant, CASES)
    put_both(tenant)
    slices = tenant.get("/evals/compare", baseline="old", candidate="new")["slices"]
    assert sorted((each["kind"], each["name"], each["cases"], each["regressions"]) for each in slices) == [
        ("category", "money", 2, 1),
        ("tag", "vip", 2, 1),
    ]

    def listed(**wanted):
        return [(row["case_id"], row.get("tags")) for row in tenant.get("/evals/cases", **wanted)["cases"]]

    for sides in ({"run": "new"}, {"run": "new", "baseline": "old"}):
        assert listed(**sides, category="money") == [("refund", ["vip"]), ("invoice", None)]
        assert listed(**sides, category="vip") == [("refund", ["vip"]), ("shipping", ["vip"])]
    put_scores(tenant, "own", {"refund": 1}, category="sent")
    assert (listed(run="own", category="money"), len(listed(run="own", category="sent"))) == ([], 1)


def test_expected_tools_are_marked_against_the_calls_made(tenant):
    create(tenant, CASES)
    put_both(tenant)
    wanted = {"run": "new", "baseline": "old", "case": "refund"}
    found = tenant.get("/evals/case", **wanted)
    assert found["stored_case"]["reference"] == "Yes"
    assert [(call["name"], call["kind"]) for call in found["candidate"]["expected_tools"]] == [
        ("lookup", "same"),
        ("policy", "skipped"),
        ("refund", "same"),
        ("refund", "repeated"),
    ]
    assert {call["kind"] for call in found["baseline"]["expected_tools"]} == {"same"}
    assert "expected_tools" not in tenant.get("/evals/case", run="new", case="invoice")["candidate"]

    lost = {"run_id": "lost", "set": "golden", "case_id": "refund", "name": "E", "trace_id": "1" * 32}
    tenant.put([lost | {"score": 1.0}])
    assert "expected_tools" not in tenant.get("/evals/case", run="lost", case="refund")["candidate"]
    key = tenant.new_key("logs:read", "traces:read")
    assert "stored_case" not in tenant.http.get("/evals/case", params=wanted, headers=as_key(key)).json()


@pytest.mark.lengthy
def test_a_gate_does_not_expect_a_case_that_left_the_set_before_the_run(tenant):
    def missing(candidate):
        wanted = {"baseline": "all", "candidate": candidate, "policy": {"min_cases": 1}}
        reasons = tenant.http.post("/evals/gate", json=wanted).json()["reasons"]
        return [case_id for reason in reasons for case_id in reason["cases"]]

    create(tenant, [case("a"), case("b"), case("c")])
    put_scores(tenant, "all", {"a": 1, "b": 1, "c": 1, "never stored": 1})
    put_scores(tenant, "before", {"a": 1})
    replace(tenant, [case("a"), case("b")])
    put_scores(tenant, "after", {"a": 1})
    assert missing("before") == ["b", "c", "never stored"]
    assert missing("after") == ["b", "never stored"]


@pytest.mark.lengthy
def test_regressions_become_a_set(tenant):
    put_both(tenant)
    sides = {"baseline": "old", "candidate": "new"}

    def save(**wanted):
        return tenant.http.post("/eval-sets/from-regressions", json=sides | wanted)

    assert (save().status_code, "store 'golden' first" in save().text) == (422, True)
    create(tenant, CASES)
    put_scores(tenant, "new", {"not stored": 0})
    saved = save()
    day = tenant.get("/evals/run", id="new")["started_at"][5:10].replace("-", "")
    assert (saved.status_code, saved.json()["skipped_ids"]) == (201, ["not stored"])
    source = {"kind": "trace", "trace_id": trace_id("new", "refund")}
    expected = CASES[0] | {"tags": ["vip", "saved-from-compare"], "source": source}
    assert tenant.get(f"/eval-sets/regressions-{day}")["cases"] == [expected]
    assert save().status_code == 409
    assert ids(save(name="back", baseline="new", candidate="old", category="money").json()) == ["invoice"]
    assert "no case regressed" in save(name="none", evaluator="Other").text
    writer = as_key(tenant.new_key("evals:write", "logs:read"))
    assert tenant.http.post("/eval-sets/from-regressions", json=sides, headers=writer).status_code == 403


@pytest.fixture
def history(tenant):
    create(tenant, [case("steady"), case("broke", tags=["vip"]), case("mended"), case("bad"), case("new")])
    return lambda **wanted: tenant.get("/eval-sets/golden/history", **wanted)


def grid(found):
    marks = {"pass": "+", "fail": "-", None: "?"}
    return {
        row["case"]["id"]: "".join(marks[each["verdict"]] if each else " " for each in row["outcomes"])
        for row in found["cases"]
    }


@pytest.mark.lengthy
def test_a_history_shows_when_each_case_broke(tenant, history):
    assert grid(history(only="not_run")) == dict.fromkeys(("steady", "broke", "mended", "bad", "new"), "")
    put_scores(tenant, "r1", {"steady": 1, "broke": 0.6, "mended": 0, "bad": 0}, hours_ago=3)
    put_scores(tenant, "r2", {"steady": 1, "broke": 0, "bad": 0, "not stored": 0}, hours_ago=2)
    put_scores(tenant, "r3", {"steady": 1, "mended": 1, "bad": 0}, hours_ago=1)
    put_scores(tenant, "r3", {"broke": 0}, error="timeout")
    found = history()
    assert grid(found) == {"steady": "+++", "broke": "+-?", "mended": "- +", "bad": "---", "new": "   "}
    assert [row["broke_in"] for row in found["cases"]] == [None, "r2", None, None, None]
    totals = [(run["run_id"], run["passed"], run["failed"]) for run in found["runs"]]
    assert totals == [("r1", 2, 2), ("r2", 1, 2), ("r3", 2, 1)]
    assert list(grid(history(only="failing"))) == ["broke", "bad"]
    assert list(grid(history(only="changed"))) == ["broke", "mended"]
    assert list(grid(history(only="not_run"))) == ["new"]
    assert list(grid(history(category="vip"))) == list(grid(history(search="ROK"))) == ["broke"]
    page = history(runs=2, offset=1, limit=1)
    assert (grid(page), page["total_runs"], page["total_cases"], page["has_more"]) == (
        {"broke": "-?"},
        3,
        5,
        True,
    )

    tenant.http.put("/evals/evaluator", params={"name": "Correctness"}, json={"pass_threshold": 0.7})
    assert grid(history())["broke"] == "--?"
    tenant.put([{"run_id": "r3", "case_id": "steady", "kind": 1, "task_error": "boom"}])
    crashed = {"verdict": "fail", "evaluators": 1, "passed": 0, "failed": 1, "crashed": True}
    assert history()["cases"][0]["outcomes"][-1] == crashed
