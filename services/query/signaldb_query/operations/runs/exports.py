"""A run's results, with everything that is stored of them, as a file."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.compare.alignment import Alignment
from signaldb_core.compare.losses import uploaded_twice
from signaldb_core.errors import Unavailable
from signaldb_core.files import writing
from signaldb_core.files.tables.cells import RUN_STATE
from signaldb_core.gate.judges import for_export
from signaldb_core.gate.run_state import RunState
from signaldb_core.records import record_ids
from signaldb_core.scoring.set_labels import SetLabels
from signaldb_query.operations.comparisons import comparisons
from signaldb_query.operations.comparisons.history import earlier_runs
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context, Permission
from signaldb_query.operations.eval_sets import hiding
from signaldb_query.operations.judging.corrections import stored_tables
from signaldb_query.operations.reviews.described import exported_marks
from signaldb_query.operations.runs.exported_trials import FromSpans
from signaldb_query.operations.runs.references import Lookup, find
from signaldb_store.read.exported import everything
from signaldb_store.read.runs import StoredRun

ExportFormat = Literal["jsonl", "csv", "parquet"]

_WRITERS = {"jsonl": writing.to_jsonl, "csv": writing.to_csv, "parquet": writing.to_parquet}


def export_run(
    context: Context,
    reference: str,
    format: ExportFormat,
    *,
    agent: str | None = None,
    set: str | None = None,
) -> tuple[str, Generator[bytes, None, None]]:
    """The run's id, and the file in pieces. Close the pieces if you stop early."""
    make_ready(context)
    run = find(context, reference, Lookup(agent=agent, set=set))
    return run.run_id, pieces(_tables(context, run), format, writing.EXPORTED)


def make_ready(context: Context) -> None:
    """Refuse whoever may not export, and wait for all that was acknowledged."""
    context.require(Permission.READ_RESULTS)
    if not context.catch_up(DECISION_WAIT_SECONDS):
        raise Unavailable("acknowledged results are still being stored, so the export could lack some")


def pieces(
    tables: Generator[pa.Table, None, None], format: ExportFormat, schema: pa.Schema
) -> Generator[bytes, None, None]:
    with closing(tables):
        yield from _WRITERS[format](tables, schema)


def _about(context: Context, run: StoredRun) -> tuple[SetLabels, RunState]:
    """What the gate knows of the run beside its results, so that two exports decide as their runs do."""
    lineup = comparisons.load(context, None, f"id:{run.run_id}", with_spans=False)
    side, settings = lineup.candidate, context.store.evaluators.settings(context.dataset_key)
    alone = Alignment(side.scored, side.scored)
    edited = side.replayed and side.replayed.edited_for(run)
    state = RunState(
        started_at=side.run.started_at,
        set_version=side.run.set_version,
        settings={name: settings[name] for name in side.scored.rows.names if name in settings},
        still_open=side.still_open,
        set_aside=side.data.set_aside,
        waiting=side.data.waiting,
        uncovered=bool((coverage := side.run.set_coverage) and coverage.covered < coverage.cases),
        uploaded_twice=alone.ids(np.flatnonzero(uploaded_twice(alone.after))),
        removed_cases=sorted(side.replayed.removed)
        if side.replayed and context.can(Permission.READ_SETS)
        else [],
        edited_cases=edited and {case_id: edited[case_id] for case_id in alone.cases if case_id in edited},
        history=[each.run_id for each in earlier_runs(context, run)],
        judges=for_export(stored_tables(context)),
        labels_withheld=bool(lineup.aliases),
    )
    return SetLabels(side.data.set_labels, side.as_sent), state


def _tables(context: Context, run: StoredRun) -> Generator[pa.Table, None, None]:
    labels, state = _about(context, run)
    from_spans, marks = FromSpans(context, run), exported_marks(context, run)
    state.inputs_withheld = from_spans.inputs_withheld
    unsaid: str | None = state.model_dump_json(exclude_defaults=True)
    for table in filled_parts(context, run, labels, from_spans):
        if table.num_rows:
            first, unsaid = [unsaid, *[None] * (table.num_rows - 1)], None
            table = table.append_column(RUN_STATE, pa.array(first, pa.string()))
        yield marks.applied_to(table).drop_columns(["record_id", "batch", "position"])


def set_labels(context: Context, run: StoredRun) -> SetLabels:
    return _about(context, run)[0]


def filled_parts(
    context: Context, run: StoredRun, labels: SetLabels, from_spans: FromSpans
) -> Iterator[pa.Table]:
    """The run's results, with what its spans, its eval set and the run as a whole add to them."""
    is_hidden = hiding.is_hidden(context, run)
    for stored in from_spans.in_parts(everything(context.store.database, run)):
        table = labels.applied_to(from_spans.fill(stored))
        table = hiding.without_words(table) if is_hidden else table
        for name in ("agent", "version", "set", "set_version", "case_subset"):
            filled = pc.fill_null(table[name], pa.scalar(getattr(run, name), pa.string()))
            table = table.set_column(table.schema.get_field_index(name), name, filled)
        yield with_ids(table).append_column("run_id", pa.repeat(run.run_id, table.num_rows))


def with_ids(table: pa.Table) -> pa.Table:
    ids = pa.array(map(record_ids.shown, table["record_id"].to_pylist()), pa.string())
    return table.append_column("id", ids)
