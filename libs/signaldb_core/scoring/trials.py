"""Which results belong to the same trial: one try at one case."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints

# Rows that repeat a case are sorted by these, so that the same rows share a trial in any order.
_DESCRIBING = ("latency_ms", "cost_usd", "tokens_in", "tokens_out", "score")


def tell_apart(results: pa.Table, case: Ints, name: Ints, verdict: Ints, crashed: Flags) -> Ints:
    """A number for each row, which the rows of one trial of a case share.

    A stated `trial` decides. Without it, a case is one trial until an evaluator repeats on it. Then each
    trace is a trial, and so is each repeat that has no trace. Repeats within one trace judge the steps of
    one trial.
    """
    stated = arrays.ints(results, "trial", -1)
    numbers, trial = np.unique(stated, return_inverse=True)
    rows = np.flatnonzero(stated < 0)
    keys, cell = arrays.group(case[rows] * (name.max(initial=-1) + 2) + name[rows] + 1)
    if len(keys) == len(rows) and not crashed[rows].any():
        return trial

    case, crashed, named = case[rows], crashed[rows], name[rows] >= 0
    cases = int(case.max()) + 1
    trace = arrays.encode(results, "trace_id")[1][rows]
    traced = trace >= 0

    def in_several_traces(groups: Ints, size: int) -> Flags:
        return traced & (arrays.sole(groups[traced], trace[traced], size)[groups] < 0)

    split = in_several_traces(cell, len(keys)) & named | in_several_traces(case, cases) & crashed
    by_trace = traced & (arrays.tally(case, cases, split) > 0)[case]

    order: list[NDArray[Any]] = [crashed, *(arrays.floats(results, column)[rows] for column in _DESCRIBING)]
    order += [verdict[rows], arrays.present(results, "error")[rows], arrays.ints(results, "time_ns", 0)[rows]]
    repeat = np.zeros(len(rows), dtype=np.int64)
    repeat[~traced] = _places(cell[~traced], [key[~traced] for key in order])
    last = np.zeros(cases, dtype=np.int64)
    np.maximum.at(last, case[named], repeat[named])
    # Beside repeats, each bare crash is one more trial. Beside a single result, it is that result's crash.
    repeat[~named] = np.where(crashed & ~traced & (last[case] > 0), last[case] + 1 + repeat, 0)[~named]

    guessed = np.where(by_trace, repeat.max() + 1 + trace, repeat)
    trial[rows] = len(numbers) + guessed
    return trial


def _places(groups: Ints, order: list[NDArray[Any]]) -> Ints:
    """Each row's place in its group, from 0."""
    ranked = np.lexsort([*reversed(order), groups])
    places = np.empty(len(groups), dtype=np.int64)
    places[ranked] = np.arange(len(groups)) - np.searchsorted(groups[ranked], groups[ranked])
    return places
