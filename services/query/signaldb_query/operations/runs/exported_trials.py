"""What spans say of a run's trials or of production's, laid into an export so that the file stands alone."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import Conflict
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_core.records.columns import RESULTS, SCORING, complete
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.traces.span_tree import SpanTree
from signaldb_core.traces.trajectory import agent_spans
from signaldb_query.operations.context import Context, Permission
from signaldb_store.derived.trial_texts import INPUT, OUTPUT, TrialText, spans_with_text, texts_of
from signaldb_store.read import exported
from signaldb_store.read.runs import StoredRun
from signaldb_store.read.trace_spans import TraceSpans
from signaldb_store.write.rows import hashes_of

_USAGE = ("latency_ms", "tokens_in", "tokens_out", "cost_usd")
_KEPT_BYTES = 8 << 20


class _Texts:
    """One text of each trial. They can be far larger than memory, so all but the first are read twice.

    If one is gone by then, `gone` is raised.
    """

    def __init__(self, traces: TraceSpans, chosen: pa.Table, text: TrialText, gone: Conflict | None) -> None:
        self._traces, self._chosen, self._text, self._gone = traces, chosen, text, gone
        self.sizes: dict[int, int] = {}
        self._kept: dict[int, str] = {}
        total = 0
        for trial, words in self._read(chosen):
            self.sizes[trial] = len(words.encode())
            if (total := total + self.sizes[trial]) <= _KEPT_BYTES:
                self._kept[trial] = words

    def of(self, trials: list[int]) -> pa.Array:
        found: dict[int, str] = {}
        if lacking := [each for each in set(trials) if each in self.sizes and each not in self._kept]:
            found = dict(self._read(self._chosen.filter(pc.field("trial").isin(lacking))))
            if self._gone and len(found) < len(lacking):
                raise self._gone
        return pa.array([found.get(each, self._kept.get(each)) for each in trials], pa.string())

    def sizes_of(self, trials: Ints) -> Ints:
        return np.array([self.sizes.get(each, 0) for each in trials.tolist()], np.int64)

    def _read(self, chosen: pa.Table) -> Iterator[tuple[int, str]]:
        for part in texts_of(self._traces, chosen, self._text):
            yield from zip(part["trial"].to_pylist(), part[self._text.column].to_pylist(), strict=True)


class FromSpans:
    """Each trial's usage and texts that its results do not state.

    They go on the trial's first result, or with `on_each` on all. The texts take the scope `traces:read`.
    """

    def __init__(self, context: Context, run: StoredRun, *, on_each: bool = False) -> None:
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
        filled = np.arange(results.num_rows) if on_each else first
        self._keys, self._trial = exported.keys_of(results).take(filled), rows.trial[filled]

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
            self._texts[text.column] = _Texts(traces, chosen, text, exported.deleted_meanwhile(run))

    def in_parts(self, parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Cut the parts of `exported.everything` further, so that the texts that `fill` adds fit one too."""
        for results in parts:
            added = np.zeros(results.num_rows, np.int64)
            for texts in self._texts.values():
                added += texts.sizes_of(self._trials(results))
            for start, end in exported.cuts(added, exported.PART_BYTES, exported.PART_ROWS):
                yield results.slice(start, end - start)

    def _trials(self, results: pa.Table) -> Ints:
        """The trial of each result that is filled, else -1."""
        return arrays.pick(self._trial, _places(exported.keys_of(results), self._keys))

    def fill(self, results: pa.Table) -> pa.Table:
        if not self._usage:
            return results
        trial = self._trials(results)
        texts = {column: texts.of(trial.tolist()) for column, texts in self._texts.items()}
        return _filled(results, _usage_at(self._usage, trial) | texts)


def production_with_spans(context: Context, results: pa.Table) -> Iterator[pa.Table]:
    """These results in order, in parts, each with what it does not state itself.

    The usage is its trace's. A text is that of the span that it judged, else its trace's.
    """
    trace_ids = results["trace_id"].unique().drop_null()
    traces = TraceSpans(context.store.database, context.dataset_key, hashes_of(trace_ids.to_pylist()))
    if not (spans := traces.outlines()).num_rows:
        yield results
        return
    judged = results.select(["trace_id", "span_id"]).filter(pc.field("trace_id").is_valid())
    judged = judged.group_by("trace_id").aggregate([("span_id", "min")])
    ids = judged["trace_id"].combine_chunks()
    scored = ScoredRun(
        complete(pa.table({"case_id": ids, "trace_id": ids, "span_id": judged["span_id_min"]}), SCORING),
        {},
        spans,
    )
    rows, tree = scored.rows, SpanTree(spans)
    trial = arrays.pick(rows.trial, _places(results["trace_id"], ids))
    results = _filled(results, _usage_at({name: getattr(scored.usage, name) for name in _USAGE}, trial))
    texts, sizes = {}, np.zeros(results.num_rows, np.int64)
    for text in (INPUT, OUTPUT) if context.can(Permission.READ_TRACES) else ():
        holders = traces.holding(text.keys)
        chosen = spans_with_text(rows, tree, holders, text, np.ones(rows.trials, np.bool_))
        # A judged span that has the text is numbered like a further trial.
        own = holders.filter(pc.field(text.messages) > 0).select(["trace_id", "span_id"])
        own = own.filter(pc.is_in(_span_keys(own), _span_keys(agent_spans(spans))))
        own = own.append_column("trial", [rows.trials + np.arange(own.num_rows)])
        own = own.append_column("states", [np.zeros(own.num_rows, np.bool_)])
        at = _places(_span_keys(results), _span_keys(own))
        source = np.where(arrays.present(results, text.column), -1, np.where(at < 0, trial, rows.trials + at))
        chosen = pa.concat_tables([chosen, own.cast(chosen.schema)]).filter(pc.field("trial").isin(source))
        found = _Texts(traces, chosen, text, gone=None)  # Production's spans expire all the time.
        texts[text.column] = found, source
        sizes += found.sizes_of(source)
    for start, end in exported.cuts(sizes, exported.PART_BYTES, exported.PART_ROWS):
        added = {column: found.of(source[start:end].tolist()) for column, (found, source) in texts.items()}
        yield _filled(results.slice(start, end - start), added)


def _places(values: pa.Array, among: pa.Array) -> Ints:
    places: Ints = pc.index_in(values, among, skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)
    return places


def _span_keys(rows: pa.Table) -> pa.Array:
    parts = (rows[column].cast(pa.string()) for column in ("trace_id", "span_id"))
    return pc.binary_join_element_wise(*parts, "/").combine_chunks()


def _usage_at(usage: Mapping[str, arrays.Floats], trial: Ints) -> dict[str, pa.Array]:
    return {
        column: pa.array(np.append(values, np.nan)[trial], from_pandas=True).cast(
            RESULTS.field(column).type, safe=False
        )
        for column, values in usage.items()
    }


def _filled(results: pa.Table, added: Mapping[str, pa.Array]) -> pa.Table:
    for column, values in added.items():
        at = results.schema.get_field_index(column)
        results = results.set_column(at, column, pc.coalesce(results[column], values))
    return results
