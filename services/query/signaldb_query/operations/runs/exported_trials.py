"""What spans say of a run's trials, laid into its export so that the file stands alone."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_core.records.columns import RESULTS
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.traces.span_tree import SpanTree
from signaldb_query.operations.context import Context, Permission
from signaldb_store.derived.trial_texts import INPUT, OUTPUT, TrialText, spans_with_text, texts_of
from signaldb_store.read import exported
from signaldb_store.read.runs import StoredRun
from signaldb_store.read.trace_spans import TraceSpans

_USAGE = ("latency_ms", "tokens_in", "tokens_out", "cost_usd")
_KEPT_BYTES = 8 << 20


class _Texts:
    """One text of each trial. They can be far larger than memory, so all but the first are read twice."""

    def __init__(self, run: StoredRun, traces: TraceSpans, chosen: pa.Table, text: TrialText) -> None:
        self._run, self._traces, self._chosen, self._text = run, traces, chosen, text
        self.sizes: dict[int, int] = {}
        self._kept: dict[int, str] = {}
        total = 0
        for trial, words in self._read(chosen):
            self.sizes[trial] = len(words.encode())
            if (total := total + self.sizes[trial]) <= _KEPT_BYTES:
                self._kept[trial] = words

    def of(self, trials: list[int]) -> pa.Array:
        found: dict[int, str] = {}
        if lacking := [each for each in trials if each in self.sizes and each not in self._kept]:
            found = dict(self._read(self._chosen.filter(pc.field("trial").isin(lacking))))
            if len(found) < len(lacking):
                raise exported.deleted_meanwhile(self._run)
        return pa.array([found.get(each, self._kept.get(each)) for each in trials], pa.string())

    def _read(self, chosen: pa.Table) -> Iterator[tuple[int, str]]:
        for part in texts_of(self._traces, chosen, self._text):
            yield from zip(part["trial"].to_pylist(), part[self._text.column].to_pylist(), strict=True)


class FromSpans:
    """Each trial's usage and texts that its results do not state. They go on the trial's first result.

    The texts take the scope `traces:read`.
    """

    def __init__(self, context: Context, run: StoredRun) -> None:
        records = context.store.records
        self._usage: dict[str, arrays.Floats] = {}
        self._texts: dict[str, _Texts] = {}
        self.inputs_withheld = False
        traces = records.traces_of(run)
        if not (spans := traces.outlines()).num_rows:
            return
        scored = ScoredRun(records.scoring_for_export(run), {}, spans)
        rows, results = scored.rows, scored.rows.table
        first = arrays.firsts(rows.trial, rows.trials, rows.trial >= 0, rows.time_ns)
        self._first_keys = exported.keys_of(results).take(first)

        def is_stated(column: str) -> arrays.Flags:
            return arrays.tally(rows.trial, rows.trials, ~np.isnan(arrays.floats(results, column))) > 0

        for column in _USAGE:
            self._usage[column] = np.where(is_stated(column), np.nan, getattr(scored.usage, column))
        tree = SpanTree(spans)
        for text in (INPUT, OUTPUT):
            stated = is_stated(f"has_{text.column}")
            if text is INPUT:  # As in a comparison, where an input belongs to the case.
                stated = (arrays.tally(rows.trial_case, rows.units, stated) > 0)[rows.trial_case]
            holders = traces.holding(text.keys)
            if not context.can(Permission.READ_TRACES):
                self.inputs_withheld = bool(holders.num_rows) and not stated.all()
                return
            chosen = spans_with_text(rows, tree, holders, text, ~stated)
            self._texts[text.column] = _Texts(run, traces, chosen, text)

    def in_parts(self, parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Cut the parts of `exported.everything` further, so that the texts that `fill` adds fit one too."""
        for results in parts:
            added = np.zeros(results.num_rows, np.int64)
            for texts in self._texts.values():
                added += [texts.sizes.get(each, 0) for each in self._trials(results).tolist()]
            for start, end in exported.cuts(added, exported.PART_BYTES, exported.PART_ROWS):
                yield results.slice(start, end - start)

    def _trials(self, results: pa.Table) -> Ints:
        """The trial of which each result is the first, or -1."""
        trial: Ints = pc.index_in(exported.keys_of(results), self._first_keys).fill_null(-1).to_numpy()
        return trial

    def fill(self, results: pa.Table) -> pa.Table:
        if not self._usage:
            return results
        trial = self._trials(results)
        added = {
            column: pa.array(np.append(values, np.nan)[trial], from_pandas=True).cast(
                RESULTS.field(column).type, safe=False
            )
            for column, values in self._usage.items()
        }
        added |= {column: texts.of(trial.tolist()) for column, texts in self._texts.items()}
        for column, values in added.items():
            at = results.schema.get_field_index(column)
            results = results.set_column(at, column, pc.coalesce(results[column], values))
        return results
