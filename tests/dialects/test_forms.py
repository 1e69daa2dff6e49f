"""Forms that the captures do not show."""

import json

import pytest

from support import dialects, otlp
from support.dialects import result, results, runs, send, span
from support.otlp import CASE, EVENT, LABEL, NAME, RUN, SCORE, log, logs, traces

FIELDS = {NAME: "Tone", SCORE: 0.25}
CRASHED = {"status": {"code": 2, "message": "ValueError: no"}}


@pytest.fixture
def engine():
    return "duckdb"


def read(record, **options):
    """The results of one record, which must be the same on the row path and among many."""
    one, many = (otlp.read(logs(*[record] * n, **options)).batch.results.to_pylist() for n in (1, 40))
    assert many == one * 40
    return one


def pydantic(*spans, resource=()):
    export = traces(*spans, resource=resource)
    export.resource_spans[0].scope_spans[0].scope.name = "pydantic-evals"
    return export


def case(number, parent, name="a", **attributes):
    passed = json.dumps({"Correct": {"value": True}})
    return span(number, parent, {"case_name": name, "assertions": passed, **attributes})


@pytest.mark.parametrize(
    "record",
    [
        log(FIELDS, body=EVENT),
        log(body=FIELDS, event_name=EVENT),
        log(body=json.dumps(FIELDS), event_name=EVENT),
        log(body=json.dumps(FIELDS)),
        log(body={"event.name": EVENT, **FIELDS}),
        log({"event.name": EVENT, SCORE: 0.25}, body={NAME: "Tone", SCORE: 1.0}),
    ],
)
def test_the_event_and_its_fields_may_be_in_the_body(record):
    assert [(each["name"], each["score"]) for each in read(record)] == [("Tone", 0.25)]


@pytest.mark.parametrize(
    "record",
    [
        log(FIELDS, body=FIELDS, event_name="gen_ai.evaluation"),
        log(FIELDS, body=f"sending {EVENT}"),
        log(FIELDS),
        log(body=json.dumps(FIELDS)[:-1]),
        log(body=json.dumps({"sent": FIELDS})),
    ],
)
def test_a_log_that_only_resembles_a_result_stays_a_log(record):
    assert (read(record), otlp.read(logs(record)).batch.logs.num_rows) == ([], 1)


def test_a_harnesss_word_on_passing_is_the_verdict():
    [splunk] = read(otlp.result({"gen_ai.evaluation.passed": False, LABEL: "unknown"}))
    [openlit] = read(log(body=json.dumps({**FIELDS, LABEL: "yes"})), scope={"name": "openlit.otel.events"})
    assert (splunk["verdict"], openlit["verdict"], openlit["direction"]) == ("fail", "fail", "lower")


def test_the_test_attributes_name_run_and_case_unless_ours_do():
    theirs = {"test.suite.run.id": "r", "test.suite.name": "s", "test.case.name": "n", "test.case.id": 7}
    [plain], [mixed] = read(otlp.result(theirs)), read(otlp.result(theirs), resource={RUN: "ci"})
    assert (plain["run_id"], plain["set"], plain["case_id"], mixed["run_id"]) == ("r", "s", "7", "ci")


@pytest.mark.lengthy
def test_pydantic_experiments_under_one_span_are_separate_runs_unless_it_names_one(tenant):
    experiments = [span(n, 1, {"n_cases": 1, "name": f"v{n}", "task_name": "triage"}) for n in (2, 3)]
    send(tenant, pydantic(case(4, 2), case(5, 3), *experiments, resource={"service.name": "unknown_service"}))
    send(tenant, traces(span(1)))
    assert {run_id: (run["agent"], run["version"]) for run_id, run in runs(tenant).items()} == {
        f"{1:032x}-{n:016x}": ("triage", f"v{n}") for n in (2, 3)
    }
    send(tenant, pydantic(case(14, 12), span(12, 11, {"n_cases": 1})), traces(span(11, None, {RUN: "ci"})))
    assert runs(tenant)["ci"]["results"] == 1


def test_a_pydantic_run_that_was_killed_keeps_its_cases(tenant):
    send(tenant, pydantic(case(2, 1), span(3, 2, {"evaluator_name": "Tone"}, **CRASHED)))
    closed = tenant.http.post("/evals/run/close", params={"id": f"{1:032x}"}).json()
    assert (closed["cases"], closed["results"], closed["errors"]) == (1, 2, 1)


@pytest.mark.parametrize(
    ("scores", "name"),
    [('{"Tone": {"value": 0.', "scores"), ('{"auth": "[Scrubbed]"}', "auth"), ('{"n": {"value": NaN}}', "n")],
)
def test_pydantic_scores_that_cannot_be_read_are_errors(scores, name):
    found = otlp.read(pydantic(case(2, 1, scores=scores))).batch.results.to_pylist()
    assert [(each["name"], each["error"] is None) for each in found] == [("Correct", True), (name, False)]


def test_a_judges_tokens_tools_and_words_are_not_the_agents(tenant):
    def call(number, parent, tokens, said):
        agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.output.messages": said}
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": said}
        return span(number, parent, agent | {"gen_ai.usage.input_tokens": tokens}), span(
            number + 1, number, tool
        )

    named = {"gen_ai.evaluation.case.name": "a"}
    spans = [
        span(1, None, named, name="execute_case a"),
        span(2, 1, named | {"gen_ai.evaluation.task.type": "agent_task"}),
        span(3, 1, named | FIELDS, name="evaluator Tone"),
        *call(4, 2, 100, "answer"),
        *call(6, 3, 5000, "judgement"),
    ]
    send(
        tenant,
        traces(*spans, resource={RUN: "new"}),
        logs(otlp.result({RUN: "old", CASE: "a", NAME: "Tone"})),
    )
    shown = tenant.get("/evals/case", run="new", baseline="old", case="a")
    assert (shown["candidate"]["tokens"], shown["candidate"]["output"]) == (100, "answer")
    assert [each["name"] for each in shown["tools"]] == ["answer"]


def test_a_strands_result_that_does_not_apply_has_no_score():
    sent = {"gen_ai.evaluation.case.name": "a", "gen_ai.evaluation.test_pass": True, LABEL: "not_applicable"}
    export = traces(span(2, 1, sent | {NAME: "Tone", SCORE: "0.0"}, name="evaluator Tone"))
    [found] = otlp.read(export).batch.results.to_pylist()
    assert (found["label"], found.keys() & {"score", "verdict", "error"}) == ("not_applicable", set())


def test_strands_without_a_run_is_production(tenant):
    send(tenant, *dialects.exports("strands-evals", "baseline"))
    assert (len(dialects.production(tenant)), runs(tenant)) == (12, {})


def test_promptfoo_keeps_prompts_apart_and_knows_a_providers_error(tenant):
    def test(trace, column, test_id=None):
        said = {"span.role": "test_case", "eval.id": "e", "test.index": 3, "prompt.index": column}
        said["test_case.id"] = test_id or f"3-{column}"
        target = span(2, 1, {"promptfoo.span.role": "target"}, trace, **CRASHED)
        return target, span(1, None, {f"promptfoo.{key}": value for key, value in said.items()}, trace)

    send(tenant, traces(*test(1, 0), *test(2, 1), *test(3, 0, "refund")))
    assert {each["case_id"]: each["task_error"] for each in results(tenant, "e")} == dict.fromkeys(
        ("test-3", "test-3/prompt-1", "refund"), "ValueError: no"
    )


def test_only_a_result_that_a_span_could_help_waits():
    placed, unlinked = result(1, {RUN: "r", CASE: "a"}), otlp.result()
    assert ["awaited_span_id" in read(each)[0] for each in (placed, unlinked, result(1))] == [
        False,
        False,
        True,
    ]
