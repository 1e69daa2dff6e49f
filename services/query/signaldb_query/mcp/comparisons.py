"""Tools that compare two runs, and gate a release."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field, WithJsonSchema

from signaldb_core.models.base import Text
from signaldb_core.models.comparison import Comparison, Stats
from signaldb_core.models.gate import Count, Gate, GateRequest, Policy
from signaldb_core.models.stability import MAX_RERUNS, Rerun
from signaldb_query.mcp.tool import AS_OBJECT, Arguments, End, Limit, Offset, Start, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.comparisons import comparisons, gates
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.runs.references import DEFAULT_START, Lookup

Reference = Annotated[Text, Field(description="Run id or latest:VERSION")]

_AS_OBJECTS = WithJsonSchema({"type": "array", "items": {"type": "object"}})
_CASES_OF_CAUSE, _WANTED_CASES = 5, 20
_LISTS = ("regressions", "unjudged", "baseline_only")


class RunLookup(Arguments):
    """The arguments that say where `latest:` and `@pinned` are looked for."""

    agent: Text | None = None
    set: Text | None = None
    start: Start = DEFAULT_START
    end: End = "now"

    @property
    def lookup(self) -> Lookup:
        return Lookup(agent=self.agent, set=self.set, start=self.start, end=self.end)


class _CompareRuns(RunLookup):
    baseline: Reference
    candidate: Reference
    include_tools: bool = False
    limit: Limit = 50
    offset: Offset = 0


@tool("Compare two eval runs", Comparison, Permission.READ_RESULTS)
def compare_eval_runs(context: Context, given: _CompareRuns) -> Page:
    """All figures of two runs: by evaluator, slice and regressed case.

    `delta` is candidate minus baseline. A change is real only if `significant`; else a drop under
    `detectable` could be missed. Quote `trial_pass_rate`, in which a crash fails. With `direction_in_doubt`,
    say only that it moved. Report `warnings`, `counts.unjudged` (the judge failed) and `counts.baseline_only`
    (not run): those cases did not pass. A falling mean is bad unless `direction` is `lower`. `include_tools`
    marks each regression's tool calls against the baseline's. Its `stability` says if it is broken or flaky.
    """
    found = comparisons.compare(
        context,
        given.baseline,
        given.candidate,
        given.lookup,
        limit=given.limit,
        offset=given.offset,
        tools=given.include_tools,
    )
    return _page(found, given.offset, given.max_bytes)


class _GateEvalRun(RunLookup):
    baseline: Reference
    candidate: Reference
    policy: Annotated[Policy | None, AS_OBJECT] = Field(
        None, description=f"Leave it out unless the user gave one. Keys: {', '.join(Policy.model_fields)}."
    )
    expect_cases: Count | None = None
    reruns: Annotated[list[Rerun], _AS_OBJECTS] = Field(
        [],
        max_length=MAX_RERUNS,
        description="Fresh trials: [{side?: baseline, results: [{case_id, name, trial, score or verdict}]}]",
    )
    limit: Limit = 5


@tool("Gate a release", Gate, Permission.GATE)
def gate_eval_run(context: Context, given: _GateEvalRun) -> Page:
    """Decide a release. Only `pass` allows one.

    `fail`: worse beyond noise or a limit. `inconclusive`: may be worse. `error`: cannot be judged.
    Each of `reasons` says what tripped, and names its cases. The agent's stored policy decides, if it has one
    (`policy_source`). `reruns` names cases to run again. Nothing is recorded.
    """
    asked = {name: value for name, value in given if name in GateRequest.model_fields}
    gate = gates.gate(context, GateRequest(**asked, record=False))
    if gate.comparison is None:
        return Page.of(gate)
    page = _page(gate.comparison, 0, given.max_bytes)
    if gate.reruns and gate.reruns.cases[_WANTED_CASES:]:
        gate.reruns = gate.reruns.model_copy(update={"cases": gate.reruns.cases[:_WANTED_CASES]})
        page = replace(
            page, left_out=[*page.left_out, f"`reruns` names only its first {_WANTED_CASES} cases"]
        )
    return replace(
        page,
        first=lambda shown: gate.model_copy(update={"comparison": page.first(shown)}),
        paths=[f"comparison.{name}" for name in _LISTS],
        has_more=lambda _: False,
    )


def _page(found: Comparison, offset: int, max_bytes: int) -> Page:
    """The figures give way until they leave some room for cases."""
    notes = []

    def crowded(share: float) -> bool:
        return len(found.model_dump_json(exclude=set(_LISTS))) > share * max_bytes

    if crowded(0.5) and any(cause.cases[_CASES_OF_CAUSE:] for cause in found.changes.causes):
        for cause in found.changes.causes:
            del cause.cases[_CASES_OF_CAUSE:]
        notes.append("`causes` name only their first cases: pass a `cause` to list_eval_cases")
    if crowded(0.5) and found.slices:
        for each in found.slices:
            each.evaluators = [evaluator for evaluator in each.evaluators if _moved(evaluator.stats)]
        notes.append("`slices` list only their evaluators that moved significantly")
    if crowded(0.75):
        found.baseline.evaluators, found.candidate.evaluators = [], []
        notes.append("the runs' own `evaluators` are left out: see the comparison's")
    if notes:
        # What is cut next is cut from the end.
        found.evaluators.sort(key=lambda each: (not _moved(each.stats), -each.worse))
        found.slices.sort(key=lambda each: (not each.evaluators, -each.regressions))

    def has_more(shown: int) -> bool:
        return found.regressions_truncated or shown < len(found.regressions)

    page = Page.of(found, *_LISTS, offset=offset, at_least=5)
    return replace(
        page,
        first=lambda shown: page.first(shown).model_copy(update={"regressions_truncated": has_more(shown)}),
        has_more=has_more,
        left_out=notes,
    )


def _moved(stats: Stats) -> bool:
    return any(each and each.significant for each in (stats.pass_rate, stats.mean))
