"""Results for analysts: a run's or production's, each with the verdict that counts."""

import time
from collections.abc import Generator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.records import arrays
from signaldb_core.scoring.counted_results import TABLE, as_counted, as_table
from signaldb_core.scoring.tallies import as_production
from signaldb_core.times import HOUR, MAX_NS, parse_window
from signaldb_query.operations.context import Context
from signaldb_query.operations.eval_sets import hiding
from signaldb_query.operations.runs import exports
from signaldb_query.operations.runs.exported_trials import FromSpans, production_with_spans
from signaldb_query.operations.runs.exports import ExportFormat
from signaldb_query.operations.runs.references import Lookup, find
from signaldb_store.derived.reviewed import with_production_marks
from signaldb_store.derived.sharing import steps
from signaldb_store.derived.stamps import HourStamp
from signaldb_store.read import exported
from signaldb_store.read.runs import StoredRun

# Whose short columns are held at once. Verdicts are settled by the hour, so a busier hour is held whole.
HOURS_AT_ONCE, RESULTS_AT_ONCE = 240, 100_000
_KEYS = ("time_ns", "batch", "position", "origin", "size", "agent", "name")


def run_table(
    context: Context,
    reference: str,
    format: ExportFormat,
    *,
    agent: str | None = None,
    set: str | None = None,
    evaluator: str | None = None,
) -> tuple[str, Generator[bytes, None, None]]:
    """The run's id, and the file in pieces. Close the pieces if you stop early."""
    exports.make_ready(context)
    run = find(context, reference, Lookup(agent=agent, set=set))
    return run.run_id, exports.pieces(_of_run(context, run, evaluator), format, TABLE)


def production_table(
    context: Context,
    format: ExportFormat,
    *,
    agent: str | None = None,
    evaluator: str | None = None,
    start: str | None = None,
    end: str | None = None,
) -> Generator[bytes, None, None]:
    """The file in pieces. Without a `start` or an `end`, the range is open on that side."""
    exports.make_ready(context)
    window = parse_window(start or "0", end or str(MAX_NS), time.time_ns())
    equal_to = {name: value for name, value in (("agent", agent), ("name", evaluator)) if value is not None}
    return exports.pieces(_of_production(context, window, equal_to), format, TABLE)


def _of_run(context: Context, run: StoredRun, evaluator: str | None) -> Generator[pa.Table, None, None]:
    store, dataset_key = context.store, context.dataset_key
    [stamp] = store.read_model.reviewed.runs(dataset_key, [run.stamp])
    results = exported.run_keys(store.database, run)
    results = stamp.reviews.applied_to(results) if stamp.reviews else results
    results = hiding.without_words(results) if hiding.is_hidden(context, run) else results
    counted = as_counted(results, store.evaluators.settings(dataset_key))
    keys = exported.keys_of(results)
    labels, from_spans = exports.set_labels(context, run), FromSpans(context, run, on_each=True)
    for part in exports.filled_parts(context, run, labels, from_spans):
        # One that has come since the verdicts were settled is left out, as if it had come a moment later.
        at = pc.index_in(exported.keys_of(part), keys)
        table = as_table(part.filter(at.is_valid()), counted.take(at.drop_null()))
        yield table if evaluator is None else table.filter(pc.field("name") == evaluator)


def _of_production(
    context: Context, window: tuple[int, int], equal_to: Mapping[str, str]
) -> Generator[pa.Table, None, None]:
    store, dataset_key = context.store, context.dataset_key
    settings = store.evaluators.settings(dataset_key)
    hours = store.read_model.hours(dataset_key, window[0] // HOUR, window[1] // HOUR)
    in_window = (pc.field("time_ns") >= window[0]) & (pc.field("time_ns") <= window[1])
    for step in steps(hours, (each.results for each in hours), HOURS_AT_ONCE, RESULTS_AT_ONCE):
        keys = _counted_keys(context, step, settings).filter(in_window)
        for stored, counted in exported.production_parts(store.database, dataset_key, keys, equal_to):
            done = 0
            for part in production_with_spans(context, stored):
                yield as_table(exports.with_ids(part), counted.slice(done, part.num_rows))
                done += part.num_rows
        yield TABLE.empty_table()  # Ends this turn, also where the filters left nothing.
    exported.confirm_dataset(store.database, dataset_key)


def _counted_keys(
    context: Context, hours: Sequence[HourStamp], settings: Mapping[str, EvaluatorSettings]
) -> pa.Table:
    """As overviews count them: each hour under its own rules, and each agent's trace as one trial."""
    store, dataset_key = context.store, context.dataset_key
    marks = [each.reviews for each in store.read_model.reviewed.hours(dataset_key, hours)]
    results = exported.production_keys(store.database, dataset_key, hours[0].hour, hours[-1].hour)
    results = with_production_marks(results, marks)
    agent = pa.array(arrays.encode(results, "agent")[1]).cast(pa.string())
    results = as_production(results)
    trial = pc.binary_join_element_wise(agent, results["case_id"], "/")
    results = results.drop_columns("case_id").append_column("case_id", trial)
    found, hour = np.unique(arrays.ints(results, "time_ns", 0) // HOUR, return_inverse=True)
    parts = []
    for own in map(results.take, arrays.members(hour, len(found))) if len(found) else [results]:
        counted = as_counted(own, settings)
        parts.append(pa.table(own.select(_KEYS).columns + counted.columns, [*_KEYS, *counted.column_names]))
    return pa.concat_tables(parts)
