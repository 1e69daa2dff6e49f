"""The input and output of a run's trials, where only their spans hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
from pydantic import BaseModel

from signaldb_core import semconv
from signaldb_core.compare.pairing import Inputs, Pairing, inputs_of, pair_cases
from signaldb_core.harness_facts import STRANDS_INPUT, STRANDS_OUTPUT, strands_text
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags
from signaldb_core.records.columns import JUDGE
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.usage import trial_of_spans
from signaldb_core.text import cut
from signaldb_core.traces.span_tree import SpanTree
from signaldb_core.traces.trajectory import message_text
from signaldb_query.operations.context import Context
from signaldb_query.operations.eval_sets.per_run import cached_per_run
from signaldb_store.read.runs import StoredRun


@dataclass(frozen=True, slots=True)
class TrialText:
    """Where spans keep one of a trial's texts."""

    column: str
    stated: str  # A harness's attribute, which holds just this text.
    messages: str
    role: str | None


INPUT = TrialText("input", STRANDS_INPUT, semconv.INPUT_MESSAGES, "user")
OUTPUT = TrialText("output", STRANDS_OUTPUT, semconv.OUTPUT_MESSAGES, None)


class _SavedPairing(BaseModel):
    renamed: dict[str, str]
    mismatched: tuple[str, ...]


def pairing_of(context: Context, runs: Sequence[StoredRun], results: Sequence[pa.Table]) -> Pairing:
    """Of a baseline and a candidate. Inputs are slow to read out of spans, so then the answer is kept."""

    def compute(_: StoredRun) -> _SavedPairing:
        before, after = (_case_inputs(context, run, own) for run, own in zip(runs, results, strict=True))
        found = pair_cases(before, after, results[0], results[1])
        return _SavedPairing(renamed=dict(found.renamed), mismatched=found.mismatched)

    baseline, candidate = runs
    spans = [
        context.store.records.span_count(run) if own["trace_id"].null_count < own.num_rows else 0
        for run, own in zip(runs, results, strict=True)
    ]
    if any(spans):
        stamp = f"{baseline.run} {[own.num_rows for own in results]} {spans}"
        [saved] = cached_per_run(context, "pairing", _SavedPairing, {candidate: stamp}, compute).values()
    else:
        saved = compute(candidate)
    return Pairing(renamed=saved.renamed, mismatched=saved.mismatched)


def _case_inputs(context: Context, run: StoredRun, results: pa.Table) -> Inputs:
    """Each case's input: as its results give it, else as its spans do."""
    records = context.store.records
    inputs = inputs_of(records.inputs(run))
    traced = results.select(["case_id", "trace_id"]).drop_null()
    if len(inputs) >= len(results["case_id"].drop_null().unique()) or not traced.num_rows:
        return inputs
    holders = records.spans_holding(run, (INPUT.stated, INPUT.messages))
    if not holders.num_rows:
        return inputs
    rows = Rows(results, {})
    lacking = np.array([case not in inputs for case in rows.cases] + [False] * (rows.units - len(rows.cases)))
    tree = SpanTree(records.run_outlines(run))
    found = texts_of_trials(context, run, rows, tree, holders, INPUT, lacking[rows.trial_case])
    return inputs | inputs_of(
        pa.table(
            {
                "case_id": [rows.cases[case] for case in rows.trial_case[list(part)]],
                "input": list(part.values()),
            }
        )
        for part in found
    )


def texts_of_trials(
    context: Context,
    run: StoredRun,
    rows: Rows,
    tree: SpanTree,
    holders: pa.Table,
    text: TrialText,
    wanted: Flags,
) -> Iterator[dict[int, str]]:
    """By trial, in parts. The agent's own span says it best; else the first model call, or the last.

    `holders` is what `Records.spans_holding` gives for the text's attributes.
    """
    spans = tree.spans
    if not (spans.num_rows and holders.num_rows and wanted.any()):
        return
    trial, at = trial_of_spans(rows, tree)[0], tree.find(holders, "span_id")
    states, tells = (
        arrays.tally(at, spans.num_rows, (at >= 0) & (arrays.ints(holders, key, 0) > 0)) > 0
        for key in (text.stated, text.messages)
    )
    roles, role = arrays.encode(spans, "role")
    by_agent = tree.nearest(role == arrays.position(roles, JUDGE)) < 0
    operations, operation = arrays.encode(spans, "operation")
    rank = np.where(states, 0, np.where(operation == arrays.position(operations, "invoke_agent"), 1, 2))
    time = arrays.ints(spans, "start_ns", 0) if text is INPUT else -arrays.ints(spans, "end_ns", 0)
    usable = (trial >= 0) & wanted[trial] & (states | tells) & by_agent
    chosen = arrays.firsts(trial, rows.trials, usable, rank, time)
    chosen = chosen[chosen >= 0]
    for key, own in ((text.stated, chosen[states[chosen]]), (text.messages, chosen[~states[chosen]])):
        if not len(own):
            continue
        for part in context.store.records.attribute_of(run, spans["span_id"].take(own).to_pylist(), key):
            found = tree.find(part, "span_id")
            kept = np.isin(found, own)
            values = map(orjson.loads, part["value"].filter(kept).to_pylist())
            said = (strands_text(v) if key == text.stated else message_text(v, text.role) for v in values)
            pairs = zip(trial[found[kept]].tolist(), said, strict=True)
            if texts := {each: cut(words) for each, words in pairs if words}:
                yield texts
