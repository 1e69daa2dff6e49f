"""The decision, the changes and a few telling cases, in one answer."""

from itertools import zip_longest

from signaldb_core.models.cases import Case
from signaldb_core.models.changes import Changes
from signaldb_core.models.comparison import Comparison
from signaldb_core.models.diagnosis import Diagnosis, Example
from signaldb_core.present.changes import no_cause
from signaldb_core.present.formatting import count
from signaldb_core.present.moves import stability_words
from signaldb_core.text import excerpt
from signaldb_query.operations.comparisons import cases, comparisons, gates
from signaldb_query.operations.context import Context
from signaldb_query.operations.runs.references import ANYWHERE, Lookup

EXAMPLES = 3

_CHARACTERS, _JUDGEMENTS, _TOOLS = 240, 2, 6


def diagnose(context: Context, baseline: str, candidate: str, lookup: Lookup = ANYWHERE) -> Diagnosis:
    found = comparisons.find_runs(context, baseline, candidate, lookup)
    sides = comparisons.load_found(context, found, with_spans=True)
    gate = gates.decide(context, sides, limit=EXAMPLES, explained=False)
    comparison = gate.comparison
    chosen = _telling_cases(comparison) if comparison else {}
    return Diagnosis(
        baseline=found.runs[0].run_id,
        candidate=found.candidate.run_id,
        decision=gate.decision,
        policy_source=gate.policy_source,
        reasons=[each.detail for each in gate.reasons],
        counts=comparison.counts if comparison else None,
        changes=comparison.changes if comparison else Changes(),
        examples=[_example(cases.get_case(context, found, each), cause) for each, cause in chosen.items()],
        warnings=list(filter(None, [no_cause(comparison), *comparison.warnings])) if comparison else [],
    )


def _telling_cases(comparison: Comparison) -> dict[str, str | None]:
    """With their causes: each cause's worst case, then each one's second; else the worst regressions."""
    by_cause = [[(each, cause.id) for each in cause.cases[:EXAMPLES]] for cause in comparison.changes.causes]
    chosen: dict[str, str | None] = {}
    for case_id, cause in (
        *(each for rank in zip_longest(*by_cause) for each in rank if each),
        *((each.case_id, None) for each in comparison.regressions),
    ):
        chosen.setdefault(case_id, cause)
    return dict(list(chosen.items())[:EXAMPLES])


def _example(case: Case, cause: str | None) -> Example:
    def brief(text: str | None) -> str | None:
        return text and excerpt(text, _CHARACTERS)

    now, then = case.candidate, case.baseline
    fell = [each for each in (case.change.evaluators if case.change else ()) if each.change != "better"]
    tools = [f"{each.name} ({each.kind})" for each in case.tools or () if each.kind != "same"]
    return Example(
        case_id=case.case_id,
        cause=cause,
        stability=case.change and stability_words(case.change),
        input=brief(now.input if now else None),
        baseline_output=brief(then.output if then else None),
        candidate_output=brief(now.output if now else None),
        task_error=brief(now.task_error if now else None),
        judgements=[
            excerpt(f"{each.name}: {each.explanation or each.change}", _CHARACTERS)
            for each in fell[:_JUDGEMENTS]
        ],
        tools=tools[:_TOOLS] + [count(len(tools) - _TOOLS, "more call")] * (len(tools) > _TOOLS),
        trace_id=now.trace_id if now else None,
    )
