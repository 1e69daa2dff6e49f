"""A harness's run comes to the same, whether it arrives as its file or over OTLP."""

import json

import pyarrow as pa
import pytest

from signaldb_core.records.columns import RESULTS
from support import dialects, otlp
from support.dialects import span
from support.files import read, sample
from support.harness_runs import gate, outcomes

SIDES = ("baseline", "candidate")


@pytest.fixture
def engine():
    return "duckdb"


def stored_outcomes(tenant, run_id):
    return outcomes(pa.Table.from_pylist(dialects.results(tenant, run_id), RESULTS))


def stored_gate(tenant, baseline, candidate):
    return tenant.http.post("/evals/gate", json={"baseline": baseline, "candidate": candidate}).json()


@pytest.mark.lengthy
@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("captured", "saved"),
    [("promptfoo", "promptfoo"), ("pydantic-evals-offline", "pydantic-evals"), ("strands-evals",) * 2],
)
def test_the_same_scenario_by_both_routes(tenant, captured, saved):
    names = [f"{saved}/{side}.json" + "l" * ((saved, side) == ("promptfoo", "baseline")) for side in SIDES]
    files = [read(sample(name)) for name in names]
    for side, file in zip(SIDES, files, strict=True):
        for export in dialects.exports(captured, side, {otlp.RUN: side}):
            dialects.post(tenant, otlp.signal_of(export), export.SerializeToString())
        tenant.settle()
        # promptfoo's spans know these cases only by position.
        assert sorted(stored_outcomes(tenant, side).values()) == sorted(outcomes(file.results).values())
    assert stored_gate(tenant, *SIDES)["decision"] == gate(*files).decision != "pass"


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("assertion", "success", "reason", "outcome"),
    [
        ("fail", True, "", "pass"),
        ("pass", False, "Aggregate score 0.60 < 0.8 threshold", "fail"),
        ("fail", False, "Custom function threw error: Unexpected end of JSON input", "fail"),
        ("fail", False, "Could not perform remote grading: timeout", "error"),
        ("fail", False, "No output", "crash"),
    ],
)
def test_promptfoos_verdict_on_a_test_wins_over_its_assertions(tenant, assertion, success, reason, outcome):
    test = {"span.role": "test_case", "eval.id": "e", "test_case.id": "c", "test.success": success}
    grader = {otlp.NAME: "contains", otlp.LABEL: assertion, "gen_ai.evaluation.explanation": reason}
    status = {"code": 1 if success else 2, "message": reason}
    spans = [
        span(1, None, {f"promptfoo.{key}": value for key, value in test.items()}, status=status),
        span(2, 1, grader | {"promptfoo.span.role": "grader"}),
    ]
    dialects.send(tenant, otlp.traces(*spans))
    assert stored_outcomes(tenant, "e") == {"c": outcome}


@pytest.mark.parametrize(("cached", "latency"), [(True, None), (False, {"p50": 13, "p95": 13})])
def test_an_answer_from_promptfoos_cache_has_no_latency(tenant, cached, latency):
    test = {"span.role": "test_case", "eval.id": "e", "test_case.id": "c", "test.success": True}
    target = {"promptfoo.span.role": "target", "promptfoo.cache_hit": cached}
    spans = [
        span(1, None, {f"promptfoo.{key}": value for key, value in test.items()}),
        span(2, 1, target, end_time_unix_nano=13_001_000),
    ]
    dialects.send(tenant, otlp.traces(*spans))
    run = tenant.get("/evals/run", id="e")
    assert (run["pass_rate"], run["latency_ms"]) == (1, latency)


@pytest.mark.lengthy
@pytest.mark.parametrize(("crashes", "decision"), [(0, "pass"), (1, "pass"), (10, "fail")])
def test_crashes_of_a_pydantic_evaluator_with_several_names_decide_alike(tenant, crashes, decision):
    source = {"name": "Shape"}
    scores = {name: {"value": 1.0, "source": source} for name in ("words", "style")}
    failure = {"name": "Shape", "error_message": "TimeoutError", "source": source}
    files = []
    for trace, side in enumerate(SIDES, 1):
        cases, spans = [], [span(1, None, {"n_cases": 60}, trace)]
        for number in range(2, 62):
            broken = side == "candidate" and number < 2 + crashes
            case = {"name": f"c{number}", "assertions": {}, "labels": {}, "task_duration": 1}
            cases.append(
                case | {"scores": {} if broken else scores, "evaluator_failures": [failure] * broken}
            )
            said = {"case_name": case["name"], "scores": json.dumps(cases[-1]["scores"])}
            spans.append(span(number, 1, said, trace))
            spans += [
                span(100 + number, number, {"evaluator_name": "Shape"}, trace, status={"code": 2})
            ] * broken
        export = otlp.traces(*spans, resource={otlp.RUN: side})
        export.resource_spans[0].scope_spans[0].scope.name = "pydantic-evals"
        dialects.send(tenant, export)
        files.append(read({"name": side, "cases": cases, "failures": []}))
    assert stored_gate(tenant, *SIDES)["decision"] == gate(*files).decision == decision
