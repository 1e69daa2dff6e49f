"""A run's results, with everything that is stored of them, as a file."""

from collections.abc import Generator, Mapping
from contextlib import closing
from tempfile import SpooledTemporaryFile
from typing import IO, Literal

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import Unavailable
from signaldb_core.files import writing
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.records.columns import NO_ROWS
from signaldb_core.scoring.set_labels import SetLabels
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context, Permission
from signaldb_query.operations.eval_sets.replays import aliases_for, find_replayed
from signaldb_query.operations.runs.exported_trials import FromSpans
from signaldb_query.operations.runs.references import Lookup, find
from signaldb_store.read.runs import StoredRun

ExportFormat = Literal["jsonl", "csv", "parquet"]

_TEXT_IN_MEMORY = 16 << 20
_WRITERS = {"jsonl": writing.to_jsonl, "csv": writing.to_csv, "parquet": writing.to_parquet}


def export_run(
    context: Context,
    reference: str,
    format: ExportFormat,
    *,
    agent: str | None = None,
    set: str | None = None,
) -> tuple[str, Generator[bytes, None, None]]:
    """The run's id, and the file in pieces. Close the pieces if you stop early: they hold a connection."""
    context.require(Permission.READ_RESULTS)
    if not context.catch_up(DECISION_WAIT_SECONDS):
        raise Unavailable("acknowledged results are still being stored, so the export could lack some")
    run = find(context, reference, Lookup(agent=agent, set=set))
    return run.run_id, _pieces(context, run, format)


def _pieces(context: Context, run: StoredRun, format: ExportFormat) -> Generator[bytes, None, None]:
    with SpooledTemporaryFile(_TEXT_IN_MEMORY) as spool, closing(_tables(context, run, spool)) as tables:
        yield from _WRITERS[format](tables)


def _set_labels(context: Context, run: StoredRun) -> SetLabels:
    (replayed,) = find_replayed(context, [run])
    if replayed is None:
        return SetLabels({}, NO_ROWS)
    results = context.store.records.scoring(run)
    return SetLabels(replayed.labels(aliases_for(context, [replayed], [results])), results)


def _with_settings(results: pa.Table, settings: Mapping[str, EvaluatorSettings]) -> pa.Table:
    """The direction and scale that are set, so that two exports compare as their stored runs do."""
    at = pc.index_in(results["name"], pa.array(settings, pa.string()))
    for column, values in (
        ("direction", [each.direction for each in settings.values()]),
        ("scale_min", [each.scale and each.scale[0] for each in settings.values()]),
        ("scale_max", [each.scale and each.scale[1] for each in settings.values()]),
    ):
        filled = pc.coalesce(pa.array(values, results[column].type).take(at), results[column])
        results = results.set_column(results.schema.get_field_index(column), column, filled)
    return results


def _tables(context: Context, run: StoredRun, spool: IO[bytes]) -> Generator[pa.Table, None, None]:
    from_spans, labels = FromSpans(context, run, spool), _set_labels(context, run)
    settings = context.store.evaluators.settings(context.dataset_key)
    for stored in context.store.records.everything(run):
        table = labels.applied_to(from_spans.fill(stored)).drop_columns(["batch", "position"])
        table = _with_settings(table, settings)
        for name in ("agent", "version", "set", "set_version"):
            filled = pc.fill_null(table[name], pa.scalar(getattr(run, name), pa.string()))
            table = table.set_column(table.schema.get_field_index(name), name, filled)
        yield table.append_column("run_id", pa.repeat(run.run_id, table.num_rows))
