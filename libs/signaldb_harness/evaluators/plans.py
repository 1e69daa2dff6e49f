"""Which evaluators judge each case: the run's, and those that its `expected` declares."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from signaldb_core.cases.case import Case, check_names, local_checks
from signaldb_core.errors import BadData
from signaldb_core.files.problems import quoted
from signaldb_harness.cases import Cases, repeated_ids
from signaldb_harness.evaluators import checks
from signaldb_harness.evaluators.base import BaseEvaluator
from signaldb_harness.evaluators.judge import Judge, Level
from signaldb_harness.evaluators.similarity import Embedder, Similar
from signaldb_harness.evaluators.timed_regex import TimedRegex
from signaldb_harness.evaluators.workspace import CommandSucceeds, FileContains, FileExists
from signaldb_harness.models.base import Model

Plan = tuple[BaseEvaluator, ...]

_ONE_TO_FIVE = (
    Level("very poor", 1, "It misses the rubric altogether."),
    Level("poor", 2, "It misses most of the rubric."),
    Level("fair", 3, "It meets part of the rubric, with a clear gap."),
    Level("good", 4, "It meets the rubric, with a small flaw."),
    Level("excellent", 5, "It meets the rubric in full."),
)
_DEFAULT_MIN_SCORE = 4
# The checks that are declared by their name and one value, such as {"regex": "^ok"}.
_OF_ONE_VALUE: dict[object, Callable[[Any], BaseEvaluator]] = {
    check.name: check
    for check in (
        *(checks.Exact, checks.Contains, checks.NotContains, checks.Regex, checks.JsonFields),
        *(checks.ExpectedError, FileExists),
    )
}
_EXACT, _TOOLS = checks.Exact(), checks.ToolsCalled()


def plan(cases: Cases, shared: Plan, judge_model: Model | None, embedder: Embedder | None) -> list[Plan]:
    """One plan for each case. Raises `BadData` with every fault, before any money is spent."""
    if not len(cases):
        raise BadData("there is no case to run")
    if len(shared) > 1 and any(isinstance(each, checks.ExpectedError) for each in shared):
        raise BadData("ExpectedError leaves no output for other evaluators: declare it in its cases instead")
    plans, problems = [], list(repeated_ids(cases))
    for index, case in enumerate(cases):
        try:
            plans.append(_plan_of(case, shared, judge_model, embedder))
        except BadData as error:
            problems.append(cases._origin.problem(cases, index, str(error)))
    if problems:
        raise cases._origin.refusal(problems)
    return plans


def _plan_of(case: Case, shared: Plan, judge_model: Model | None, embedder: Embedder | None) -> Plan:
    found = shared
    if case.source is not None and (refused := local_checks(case.expected)):
        raise BadData(
            f"a stored set may not run a command or read a file, as `{refused[0]}` would: give that check"
            " with --evaluators; or export the set, read the case, and delete its `source` to own it"
        )
    if names := check_names(case.expected):
        own = tuple(_declared(key, case, judge_model, embedder) for key in names)
        if twice := {each.name for each in own} & {each.name for each in shared}:
            raise BadData(f"two evaluators are named {quoted(min(twice))}: give the run's one another `name`")
        expects_error = any(isinstance(each, checks.ExpectedError) for each in own)
        if expects_error and len(own) > 1:
            raise BadData("error_contains leaves no output for the case's other checks")
        found = own if expects_error else (*own, *shared)
    if not found:
        found = (_EXACT,) * (case.reference is not None) + (_TOOLS,) * bool(case.expected_tools)
    if not found:
        raise BadData("nothing would judge this case: give it `expected`, or give the run evaluators")
    for evaluator in found:
        evaluator.accept(case)
    return found


def _declared(key: str, case: Case, judge_model: Model | None, embedder: Embedder | None) -> BaseEvaluator:
    value = case.expected[key]
    if key == "regex" and case.source is not None:
        return TimedRegex(value)
    if key in _OF_ONE_VALUE:
        return _OF_ONE_VALUE[key](value)
    match key:
        case "tool_calls":
            return checks.ToolsCalled(**_settings(key, value, ["tools"], ["match"]))
        case "similar_to":
            return Similar(**_settings(key, value, ["text"], ["min"]), embedder=embedder)
        case "file_contains":
            given = _settings(key, value, ["path", "text"], [])
            return FileContains(given["path"], given["text"])
        case "command":
            return CommandSucceeds(**_settings(key, value, ["args"], ["timeout"]))
        case "judge":
            given = _settings(key, value, ["rubric"], ["min_score"])
            if judge_model is None:
                raise BadData("judge needs a model: give --judge-model, or in Python `judge_model`")
            pass_at = given.get("min_score", _DEFAULT_MIN_SCORE)
            return Judge(judge_model, given["rubric"], _ONE_TO_FIVE, pass_at=pass_at)
    raise AssertionError(f"no evaluator for the check {key}")


def _settings(key: str, value: object, required: Sequence[str], optional: Sequence[str]) -> dict[str, Any]:
    """An object of settings, or the first of them alone."""
    given = value if isinstance(value, Mapping) else {required[0]: value}
    if unknown := [name for name in given if name not in (*required, *optional)]:
        raise BadData(
            f"unknown field {quoted(unknown[0])}: {key} has only {', '.join([*required, *optional])}"
        )
    if missing := [name for name in required if given.get(name) is None]:
        raise BadData(f"{key} needs `{missing[0]}`")
    return {name: each for name, each in given.items() if each is not None}
