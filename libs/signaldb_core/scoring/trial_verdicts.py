"""A harness's verdict on a whole trial, where it comes apart from the trial's results, as over OTLP.

A file's reader sees both at once, and settles them itself in `files/harnesses/trials.py`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags
from signaldb_core.records.columns import RESULTS, TASK_ERROR

# The `evaluator` of a result that is such a verdict. It covers the results on the same span.
WHOLE_TRIAL = "whole-trial"


def with_trial_verdicts_applied(results: pa.Table) -> pa.Table:
    """Each such verdict overrules the results that contradict it, and then goes. Without any, it stays."""
    if not (is_whole := arrays.equal_to(results, "evaluator", WHOLE_TRIAL)).any():
        return results
    (_, trace), (spans, span) = arrays.encode(results, "trace_id"), arrays.encode(results, "span_id")
    keys, trial = arrays.group((trace + 1) * (len(spans) + 1) + span + 1)
    is_check = ~is_whole & (span >= 0) & (arrays.ints(results, "kind", 0) != TASK_ERROR)
    words, word = arrays.encode(results, "verdict")
    errored = arrays.present(results, "error")
    passed, failed = ((word == arrays.position(words, each)) & ~errored for each in ("pass", "fail"))

    def in_trial(rows: Flags) -> Flags:
        return (arrays.tally(trial, len(keys), rows) > 0)[trial]

    explained = in_trial(is_check & (failed | errored))
    forgiven = is_check & failed & in_trial(is_whole & passed)
    condemned = is_check & ~explained & in_trial(is_whole & failed)
    # A judge that broke is scored 0, and so looks like a failed check.
    broken = is_check & failed & in_trial(is_whole & errored) & ~in_trial(is_check & errored)
    for column, rows, value in (
        ("verdict", forgiven, "pass"),
        ("score", forgiven, None),
        ("verdict", condemned, "fail"),
        ("error", broken, "evaluator_error"),
    ):
        results = _with_value(results, column, rows, value)
    return results.filter(~is_whole | ~np.where(errored, explained, in_trial(is_check)))


def _with_value(results: pa.Table, column: str, rows: Flags, value: object) -> pa.Table:
    kind = RESULTS.field(column).type
    if column not in results.column_names:
        results = results.append_column(column, pa.nulls(results.num_rows, kind))
    changed = pc.if_else(rows, pa.scalar(value, kind), results[column])
    return results.set_column(results.column_names.index(column), column, changed)
