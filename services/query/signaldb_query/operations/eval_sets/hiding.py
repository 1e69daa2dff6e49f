"""What a set that hides its references withholds from those who cannot change it.

That is what its cases expect, and the words of its runs' evaluators, which quote that: "Expected Paris".
No verdict or figure changes.
"""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.models.cases import Span
from signaldb_core.models.eval_sets import WITHHELD, EvalCase
from signaldb_core.records.columns import NO_SCORE, REJECTED, TRIAL
from signaldb_core.traces.trajectory import agent_spans
from signaldb_query.operations.context import Context, Permission
from signaldb_store.eval_sets.reading import StoredSet
from signaldb_store.read.runs import StoredRun

_EVALUATION = "gen_ai.evaluation."


def hides(context: Context, stored: StoredSet) -> bool:
    return bool(stored.hide_references) and not context.can(Permission.WRITE_EVALS)


def hides_any(context: Context) -> bool:
    if context.can(Permission.WRITE_EVALS):
        return False
    return context.store.hidden_runs.may_exist(context.dataset_key)


def readable_cases(context: Context, stored: StoredSet, cases: list[EvalCase]) -> list[EvalCase]:
    """It names the fields that stay, so that a new one is hidden by default."""
    if not hides(context, stored):
        return cases
    return [
        EvalCase.model_construct(
            id=case.id,
            input=case.input,
            category=case.category,
            tags=case.tags,
            source=case.source,
            reference_hidden=True,
        )
        for case in cases
    ]


def hidden_among(context: Context, runs: Sequence[StoredRun]) -> list[bool]:
    if not runs or not hides_any(context):
        return [False] * len(runs)
    hidden = context.store.hidden_runs.among(context.dataset_key, [run.run for run in runs])
    return [run.run in hidden for run in runs]


def is_hidden(context: Context, run: StoredRun) -> bool:
    return hidden_among(context, [run])[0]


def is_hidden_trace(context: Context, trace_id: str) -> bool:
    return hides_any(context) and context.store.hidden_runs.on_trace(context.dataset_key, trace_id)


def readable_results(context: Context, run: StoredRun, case_ids: Collection[str], **how: Any) -> pa.Table:
    """As `Records.of_cases`, for whatever shows an evaluator's words."""
    found = context.store.records.of_cases(run, case_ids, **how)
    return without_words(found) if is_hidden(context, run) else found


def without_words(results: pa.Table) -> pa.Table:
    """An error stays one, and those that the product itself writes keep their meaning."""
    for at, name in enumerate(results.column_names):
        column = results[name]
        if name in ("explanation", "body", "attributes"):
            results = results.set_column(at, name, pa.nulls(len(column), column.type))
        elif name == "error" and column.null_count < len(column):
            texts = column.cast(pa.string())
            kept = pc.or_(texts.is_null(), pc.is_in(texts, pa.array([NO_SCORE, REJECTED])))
            results = results.set_column(at, name, pc.if_else(kept, texts, WITHHELD).cast(column.type))
    return results


def withhold_from_spans(spans: Sequence[Span], outlines: pa.Table) -> None:
    """The agent's own keep all but their evaluations. A judge's and a harness's hold what was expected."""
    if not spans:
        return
    own = agent_spans(outlines).select(["span_id", "role"]).to_pylist()
    by_agent = {each["span_id"] for each in own if each["role"] != TRIAL}
    for span in spans:
        if span.span_id in by_agent and not any(key.startswith(_EVALUATION) for key in span.attributes):
            span.events = [each for each in span.events if _EVALUATION not in f"{each.name}{each.attributes}"]
        else:
            span.attributes, span.events, span.status_message = {}, [], None
