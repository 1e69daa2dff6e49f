"""Tools that compare two runs, and gate a release."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from signaldb_core.models.base import Text
from signaldb_core.models.comparison import Comparison, Stats
from signaldb_core.models.gate import Count, Gate, GateRequest, Policy
from signaldb_query.mcp.tool import Arguments, End, Limit, Offset, Start, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.comparisons import comparisons, gates
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.runs.references import DEFAULT_START, Lookup

Reference = Annotated[Text, Field(description="A run id, `latest:VERSION`, `@previous` or `@pinned`.")]
IncludeTools = Annotated[bool, Field(description="Mark each case's tool calls. Needs the scope traces:read.")]

_LISTS = ("regressions", "unjudged", "baseline_only")


class RunLookup(Arguments):
    """The arguments that say where `latest:` and `@pinned` are looked for."""

    agent: Text | None = Field(None, description="With `set`, narrows `latest:` and `@pinned`.")
    set: Text | None = None
    start: Start = DEFAULT_START
    end: End = "now"

    @property
    def lookup(self) -> Lookup:
        return Lookup(agent=self.agent, set=self.set, start=self.start, end=self.end)


class _CompareRuns(RunLookup):
    baseline: Reference
    candidate: Reference
    include_tools: IncludeTools = False
    limit: Limit = 50
    offset: Offset = 0


@tool("Compare two eval runs", Comparison, Permission.READ_RESULTS)
def compare_eval_runs(context: Context, given: _CompareRuns) -> Page:
    """Say whether the candidate (new) run got worse than the baseline (old), where, and why.

    For "did version B get worse than A?", pass baseline `latest:A`, candidate `latest:B` and `include_tools`.
    - Whether: each of `evaluators` has both sides' figures, and `stats` on the cases that both judged.
      `delta` is candidate minus baseline. A falling pass rate is bad, and so is a falling mean unless
      `direction` is `lower`. Call a change real only if it is `significant`. If it is not, a drop smaller
      than `detectable` could have been missed. Quote `trial_pass_rate`, in which a crash fails: `pass_rate`
      and `mean` leave out the crashes in `task_errors`. With `direction_in_doubt`, say only that the
      evaluator moved and that its direction is not set, whatever `worse`, `better` and its cases say.
    - Where: `slices` are categories and tags, and `regressions` are the cases, largest drop first.
    - Why: each regression has the judge's `explanation`, and `tools` marks its calls against the baseline's
      (skipped, reordered, repeated, new). Look for what they share, then open one with get_eval_case.
      One with a `task_error` crashed, and one with a `baseline_case_id` was paired by its input.
    Report `warnings`, `counts.unjudged` (the judge failed) and `counts.baseline_only` (not run): those cases
    did not pass. Latency, tokens and cost are compared too. For a release decision, call gate_eval_run.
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
    policy: Policy | None = Field(None, description="Leave it out unless the user gave one.")
    expect_cases: Count | None = Field(None, description="A candidate with fewer cases is an `error`.")
    limit: Limit = 5


@tool("Gate a release", Gate, Permission.READ_RESULTS)
def gate_eval_run(context: Context, given: _GateEvalRun) -> Page:
    """Decide whether the candidate run may be released, as `signaldb-cli evals gate` does in CI.

    Only the `decision` `pass` allows a release. `fail`: it is worse by more than noise, or broke a limit of
    the policy. `inconclusive`: it may be worse, or there are too few cases to tell. `error`: the runs cannot
    be judged, for example because results are still arriving or too many are missing. Each of `reasons` says
    what tripped and names the cases, worst first: open one with get_eval_case. Nothing is stored.
    """
    asked = {name: value for name, value in given if name in GateRequest.model_fields}
    gate = gates.gate(context, GateRequest(**asked))
    if gate.comparison is None:
        return Page.of(gate)
    page = _page(gate.comparison, 0, given.max_bytes)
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
