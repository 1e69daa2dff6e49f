"""Finds the cases of a run that mention some words, in any letter case."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.records.names import composed
from signaldb_core.traces.span_tree import SpanTree
from signaldb_query.operations.comparisons.comparisons import StoredSide
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import hiding
from signaldb_store.derived.trial_texts import INPUT, OUTPUT, spans_with_text, texts_of

_COLUMNS = ("explanation", "label", "error", "task_error", "input", "output")


def cases_mentioning(context: Context, side: StoredSide, words: str) -> set[str]:
    """In their results; and with `traces:read`, in the input and answer that their spans hold."""
    records, found = context.store.records, set[str]()
    is_hidden = hiding.is_hidden(context, side.stored)
    for stored in records.texts(side.stored, _COLUMNS):
        part = hiding.without_words(stored) if is_hidden else stored
        for column in _COLUMNS:
            found.update(map(composed, part["case_id"].filter(_mention(part[column], words)).to_pylist()))
    if not context.can(Permission.READ_TRACES):
        return found
    traces, rows = records.traces_of(side.stored), side.scored.rows
    if not (spans := traces.outlines()).num_rows:
        return found
    tree = SpanTree(spans)
    for text in (INPUT, OUTPUT):
        chosen = spans_with_text(rows, tree, traces.holding(text.keys), text, np.ones(rows.trials, np.bool_))
        for part in texts_of(traces, chosen, text):
            cases = rows.trial_case[part["trial"].filter(_mention(part[text.column], words)).to_numpy()]
            found.update(rows.cases[case] for case in cases.tolist() if case < len(rows.cases))
    return found


def _mention(texts: pa.ChunkedArray, words: str) -> pa.ChunkedArray:
    """Matched here, because the engines fold case differently beyond ASCII."""
    forms = {composed(words), unicodedata.normalize("NFD", words)}
    found = [pc.match_substring(texts, form, ignore_case=True) for form in forms]
    return pc.or_(*found) if found[1:] else found[0]
