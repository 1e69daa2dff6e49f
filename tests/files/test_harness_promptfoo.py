"""promptfoo's verdicts, ids and usage, on files that are easy to misread."""

import json

import pytest

from signaldb_core.harness_facts import promptfoo_judge_failed
from support.files import jsonl, read, rows, rows_of, scored
from support.harness_runs import STRICT, fault, gate, gate_pair, outcomes, policy, public


def check(type="contains", passed=True, reason="ok", **more):
    assertion = {"type": type} | {key: more.pop(key) for key in ("metric", "weight") if key in more}
    return {"pass": passed, "score": int(passed), "reason": reason, "assertion": assertion, **more}


def row(*checks, test=(), **more):
    return {
        "testCase": {"description": "c", **dict(test)},
        "provider": {"id": "a"},
        "promptIdx": 0,
        "success": all(each["pass"] for each in checks),
        "gradingResult": {"componentResults": checks},
        **more,
    }


def case_ids(*found):
    return [each["case_id"] for each in rows(jsonl(*found))]


@pytest.mark.parametrize("pair", ["pf-any-of", "pf-session", "pf-added-test", "pf-cached"])
def test_a_candidate_that_is_no_worse_passes(pair):
    answer = gate_pair(f"{pair}-*.jsonl", STRICT)
    assert (answer.decision, answer.comparison.regressions) == ("pass", [])


def test_each_assertion_of_a_type_is_needed():
    assert outcomes(fault("pf-same-type-cand.jsonl").results)["t0"] == "fail"
    assert gate_pair("pf-same-type-*.jsonl", policy("must-pass-t0.toml")).exit_code == 1


def test_an_assertion_that_throws_on_the_answer_has_failed_it():
    figures = scored(fault("pf-json-parse-cand.jsonl")).figures()
    assert (figures.pass_rate, figures.errors) == (0.95, 0)
    assert gate_pair("pf-json-parse-*.jsonl", STRICT).exit_code == 1


@pytest.mark.parametrize(
    ("reason", "judges_fault"),
    [
        ("Custom function threw error: Cannot read properties of undefined (reading 'quota')", False),
        ("Custom function threw error: Unexpected token 'I', \"It timed out\" is not valid JSON", False),
        ("Custom function threw error: the total is negative", False),
        ("Python code execution failed: Error running Python script: KeyError: 'api_key'", False),
        ("Custom function threw error: the answer leaks an API key", False),
        ("Custom function threw error: expected the quota to be 5, got 50", False),
        ("Error running Python script: SyntaxError: invalid syntax (<unknown>, line 1)", False),
        ("Custom function threw error: 429 You exceeded your current quota", True),
        ("API error messages must not reach the customer", False),
        ("Custom function threw error: helper is not defined", True),
        ("Custom function threw error: fetch failed", True),
        ("Error running Python script: ModuleNotFoundError: No module named 'nltk'", True),
        ("Error running Python script: openai.RateLimitError: 429", True),
        ("Could not perform remote grading: TypeError: fetch failed", True),
        ("API error: 401 Unauthorized", True),
    ],
)
def test_a_reason_tells_a_broken_judge_from_a_bad_answer(reason, judges_fault):
    assert promptfoo_judge_failed(reason) == judges_fault
    file = read(jsonl(row(check(passed=False, reason=reason))))
    assert outcomes(file.results) == {"c": "error" if judges_fault else "fail"}


def test_an_assertion_that_cannot_run_is_no_crash_of_the_agent():
    test = {"assert": [{"type": "cost"}, {"type": "contains", "metric": "Correct"}]}
    ended = {"success": False, "failureReason": 2, "gradingResult": None}
    stack = "Error: no cost\n    at handleCost (a.js:1:1)\n    at runAssertionInternal (a.js:2:1)"
    for broken in ({"error": stack}, {"error": "Error: no cost", "response": {"output": "fine"}}):
        found = rows(jsonl(row(test=test, **ended, **broken)))
        assert [(each["name"], "error" in each) for each in found] == [("cost", True), ("Correct", True)]
    crashed = row(test=test, **ended, error="Error: reset\n    at callApi (a.js:1:1)")
    assert outcomes(read(jsonl(crashed)).results) == {"c": "crash"}


def test_a_scoring_function_that_throws_is_an_evaluator_error():
    grading = {"reason": "Scoring function error: oops", "componentResults": [check()]}
    assert outcomes(read(jsonl(row(success=False, gradingResult=grading))).results) == {"c": "error"}


def test_named_scores_are_evaluators_whose_drop_is_seen():
    def run(brevity):
        named = check("javascript", namedScores={"brevity": brevity})
        return read(jsonl(*(row(named, test={"description": f"t{n}"}) for n in range(20))))

    assert set(outcomes(run(0.1).results).values()) == {"pass"}
    [reason] = gate(run(0.9), run(0.1)).reasons
    assert (reason.gate, "brevity" in reason.detail) == ("significant_drop", True)


@pytest.mark.parametrize(
    ("metric", "named", "name"),
    [
        ("{{topic}}", {}, "tax"),
        ("about {{ order.year }}", {"about 2020": 1}, "about 2020"),
        ("is {{ topic | upper }}", {"is TAX": 1, "other": 1}, "is TAX"),
        ("{{ unset }}", {"other": 1}, "contains"),
    ],
)
def test_a_metrics_name_is_rendered(metric, named, name):
    test = {"vars": {"topic": "tax", "order": {"year": 2020}}}
    assert rows(jsonl(row(check(metric=metric), test=test, namedScores=named)))[0]["name"] == name


def test_an_assertion_of_no_weight_is_shown_but_not_judged():
    file = read(jsonl(row(check(), check("cost", weight=0, score=0))))
    assert [(each["name"], each.get("direction")) for each in rows_of(file)] == [
        ("contains", None),
        ("cost (part)", "neutral"),
    ]


def test_what_is_set_at_run_time_is_in_neither_id_nor_input():
    def run(n):
        made = {"sessionId": n, "_conversation": [n], "reply": n, "user": f"{n:08}-0000-0000-0000-{n:012}"}
        options = {"storeOutputAs": "reply", "transformVars": "{...vars, user: context.uuid}"}
        return rows(
            jsonl(row(check(), test={"description": None, "vars": {"q": 1, **made}, "options": options}))
        )

    assert run(1) == run(2)
    assert json.loads(run(1)[0]["input"]) == {"q": 1}


@pytest.mark.parametrize(
    "other",
    [
        {"vars": {"q": 2}},
        {"vars": {"q": 1, "sessionId": "b"}},
        {"assert": [{"type": "equals", "value": "x"}]},
    ],
)
@pytest.mark.parametrize("description", ["c", None])
def test_a_test_is_not_taken_for_a_repeat_of_its_namesake(description, other):
    test = {"description": description, "vars": {"q": 1}}
    first, second = row(check(), test=test, testIdx=0), row(check(passed=False), test=test | other, testIdx=1)
    assert sorted(outcomes(read(jsonl(first, second)).results).values()) == ["fail", "pass"]
    assert case_ids(second, first)[0] == case_ids(first)[0]


def test_numbered_repeats_are_one_case_whatever_their_sessions():
    repeats = [row(check(), test={"vars": {"sessionId": n}}, repeatIndex=n) for n in range(3)]
    assert case_ids(*repeats) == ["c"] * 3


def test_a_cache_hit_has_no_latency():
    assert scored(fault("pf-cached-base.jsonl")).figures().latency_ms is None
    assert scored(fault("pf-cached-cand.jsonl")).figures().latency_ms.p50 >= 900


def test_tokens_that_only_the_total_holds_are_output():
    [found] = rows(
        jsonl(row(check(), response={"tokenUsage": {"prompt": 10, "completion": 5, "total": 100}}))
    )
    assert (found["tokens_in"], found["tokens_out"]) == (10, 90)


@pytest.mark.parametrize("name", ["pf-automation.json", "pf-nicheiq.json"])
def test_other_teams_files_give_promptfoos_totals(name):
    data = public(name)
    output = json.loads(data)["results"]
    for index, prompt in enumerate(output["prompts"]):
        file, theirs = read(data, system=str(index + 1)), prompt["metrics"]
        ours, found = list(outcomes(file.results).values()), rows_of(file)
        assert (ours.count("pass"), ours.count("fail"), len(ours)) == (
            theirs["testPassCount"],
            theirs["testFailCount"],
            theirs["testPassCount"] + theirs["testFailCount"],
        )
        verdicts = [each.get("verdict", "fail") for each in found]
        assert (verdicts.count("pass"), verdicts.count("fail")) == (
            theirs["assertPassCount"],
            theirs["assertFailCount"],
        )
        # Only the scripts that do not compile are errors. Those that choke on the answer have failed it.
        assert all("Unexpected token 'return'" in each["explanation"] for each in found if "error" in each)
        tokens = sum(each.get("tokens_in", 0) + each.get("tokens_out", 0) for each in found)
        assert tokens == theirs["tokenUsage"]["total"]
        fresh = [
            each
            for each in output["results"]
            if each["promptIdx"] == index and not each["response"]["cached"]
        ]
        assert sum("latency_ms" in each for each in found) == len(fresh)


def test_a_namesake_that_is_added_ahead_of_a_test_does_not_take_its_place():
    def test(name, question, passed=True):
        return row(check(passed=passed), test={"description": name, "vars": {"q": question}})

    others = [test(f"t{n}", n) for n in range(1, 8)]
    baseline, added = read(jsonl(test("t0", "old"), *others)), test("t0", "new")
    assert gate(baseline, read(jsonl(added, test("t0", "old"), *others)), STRICT).decision == "pass"
    assert gate(baseline, read(jsonl(added, test("t0", "old", False), *others)), STRICT).decision == "fail"
