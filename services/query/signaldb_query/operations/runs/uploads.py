"""Storing a results file as a run, or showing what that would store."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.compare.warnings import scale_warnings
from signaldb_core.errors import BadData, TimedOut, TooLarge, Unavailable
from signaldb_core.files.content import Content
from signaldb_core.files.options import FORMATS, MAX_FILE_BYTES, TABLE_FORMATS, UPLOAD_LIMITS, ReadOptions
from signaldb_core.files.reading import read_as, recognise
from signaldb_core.files.run_values import (
    check_run_values,
    missing_run_values,
    require_run_values,
    run_id_of_file,
    run_values,
)
from signaldb_core.files.tables.table import ResultsFile
from signaldb_core.models.base import Link
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.ingests import Upload, UploadedEvaluator, UploadPreview, UploadSummary
from signaldb_core.records import arrays, columns
from signaldb_core.records.batch import Batch
from signaldb_core.scoring.pass_rule import rules_for
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.semconv import AGENT_NAME, AGENT_VERSION
from signaldb_ingest.pipeline import for_writer, read_upload
from signaldb_ingest.upload import UploadedRun, ingest_id_of
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.lanes import moved_to, standing_aside
from signaldb_query.operations.processors import chain_of
from signaldb_query.operations.runs.cancelling import refuse_if_cancelled
from signaldb_query.operations.runs.reused_runs import (
    added_to_run,
    refuse_if_settled,
    refuse_relabelled,
    run_holding,
)

DURABLE_WITHIN_SECONDS = 30.0
QUERYABLE_WITHIN_SECONDS = 10.0
_TRACES_ASKED = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class UploadRequest:
    """A results file, how to read it, and the run that it is for."""

    data: bytes
    agent: str | None = None
    version: str | None = None
    set: str | None = None
    run_id: str | None = None
    new_run_id: str | None = None  # Without `run_id`: the run to make, unless one holds this file already.
    options: ReadOptions = field(default_factory=ReadOptions)
    hint: str | None = None  # The table format that the content type or the file's name suggests.

    @property
    def given(self) -> dict[str, str | None]:
        return {"agent": self.agent, "version": self.version, "set": self.set}


def upload_results(context: Context, request: UploadRequest) -> Upload:
    """Returns once the results are durable. After `Unavailable` or `TimedOut`, a retry is safe."""
    context.require(Permission.UPLOAD)
    with moved_to(context.service.lanes.files, context.principal):
        file = _read(context, request, complete=True)
        run, notes = _run_for(context, request, file, require_run_values(run_values(request.given, file)))
        # Before the batch is sent, so that a store that is away leaves nothing half done.
        settings = context.store.evaluators.settings(context.dataset_key)
        context.service.limiter.admit(context.principal, file.results.num_rows)
        ingest_id = ingest_id_of(context.dataset_key, run, file.format, request.options, request.data)
        batch, run, file = _batch_of(context, file, run, ingest_id)
        refuse_if_settled(context, run.run_id, ingest_id)

        if request.new_run_id:
            refuse_if_cancelled(context, request.new_run_id)
        durable = context.service.writer.submit(for_writer(batch))
        summary = _summarize(batch.results, settings, file)
    try:
        with standing_aside():
            durable.result(DURABLE_WITHIN_SECONDS)
    except TimeoutError:
        raise TimedOut(
            f"no writer answered within {DURABLE_WITHIN_SECONDS:g} seconds, so the run {run.run_id!r}"
            " may or may not hold these results"
        ) from None
    queryable, warnings = _await_stored(context, batch, run)
    summary.warnings += notes + warnings
    return Upload(
        **dict(summary),
        run_id=run.run_id,
        agent=run.agent,
        version=run.version,
        set=run.set,
        ingest_id=ingest_id,
        queryable=queryable,
        links={"query": Link(href="/api/v1/query", method="POST"), "runs": Link(href="/evals/runs")},
    )


def preview_upload(context: Context, request: UploadRequest) -> UploadPreview:
    context.require(Permission.UPLOAD)
    with moved_to(context.service.lanes.files, context.principal):
        return _preview(context, request)


def _preview(context: Context, request: UploadRequest) -> UploadPreview:
    file = _read(context, request, complete=False)
    values = run_values(request.given, file)
    missing = missing_run_values(values)
    if {"agent", "version"} & set(missing):
        values |= {
            name: value for name, value in _traced_agent(context, file.results).items() if name in missing
        }
    run, notes = _run_for(context, request, file, {name: value or "" for name, value in values.items()})
    batch, run, file = _batch_of(context, file, run, ingest_id="")
    values = {name: value and getattr(run, name) for name, value in values.items()}
    summary = _summarize(batch.results, context.store.evaluators.settings(context.dataset_key), file)
    summary.warnings += notes
    return UploadPreview(
        **dict(summary),
        **values,
        format=file.format,
        columns=list(file.columns),
        missing=missing,
        cases_in_set=_cases_in_set(context, run.set, batch.results),
    )


def _run_for(
    context: Context, request: UploadRequest, file: ResultsFile, values: Mapping[str, str]
) -> tuple[UploadedRun, list[str]]:
    """The run that the file goes into, and a warning if it is there already."""

    def ingest_id_in(run: UploadedRun) -> str:
        return ingest_id_of(context.dataset_key, run, file.format, request.options, request.data)

    if run_id := _checked_id(request.run_id):
        refuse_relabelled(context, run := UploadedRun(run_id=run_id, **values), ingest_id_in)
        return run, []
    run_id = _checked_id(request.new_run_id) or run_id_of_file(request.data, request.options, values)
    run = UploadedRun(run_id=run_id, **values)
    if holder := run_holding(context, run, file.results.num_rows, ingest_id_in):
        note = "this file is stored already for this agent, version and set, and counts once"
        return replace(run, run_id=holder), [note]
    return run, []


def _checked_id(run_id: str | None) -> str | None:
    return check_run_values({"run_id": (run_id or "").strip() or None})["run_id"]


def _cases_in_set(context: Context, name: str, results: pa.Table) -> int | None:
    sets = context.store.eval_sets
    for stored in sets.all(context.dataset_key, [name]) if context.can(Permission.READ_SETS) else ():
        held = {outline.case_id for outline in sets.outlines(stored.current)}
        return len(held.intersection(arrays.encode(results, "case_id")[0]))
    return None


def _read(context: Context, request: UploadRequest, *, complete: bool) -> ResultsFile:
    """Check size, format, run values, encoding and rows, in that order."""
    if len(request.data) > MAX_FILE_BYTES:
        raise TooLarge(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    content = Content(request.data, request.options, UPLOAD_LIMITS)
    if (format := recognise(content, request.hint)) is None:
        raise BadData(
            "cannot tell the file's format: send it as text/csv or application/x-ndjson, or give `format`"
            f" ({', '.join(FORMATS)})"
        )
    check_run_values({**request.given, "run_id": _checked_id(request.run_id)})
    try:
        return read_as(format, content)
    except BadData:
        # Only reading tells an export, which names its own run, from any other table.
        if complete and format in TABLE_FORMATS and not content.may_be_export:
            require_run_values(request.given)
        raise


def _batch_of(
    context: Context, file: ResultsFile, run: UploadedRun, ingest_id: str
) -> tuple[Batch, UploadedRun, ResultsFile]:
    """Also gives the run and the file's warnings as the dataset's processors leave them."""
    chain = chain_of(context, context.principal.dataset_id)
    batch = read_upload(file.results, context.principal, chain, run, ingest_id)
    if chain.is_empty:
        return batch, run, file
    [first] = columns.complete(batch.results.slice(0, 1), columns.RESULTS).to_pylist()
    run = UploadedRun(**{name: first[name] or "" for name in asdict(run)})
    file = replace(file, warnings=(*file.warnings, *(each.detail for each in batch.rejections)))
    if chain.redactor:
        file = replace(file, warnings=tuple(map(chain.redactor.text, file.warnings)))
    return batch, run, file


def _summarize(
    results: pa.Table, settings: Mapping[str, EvaluatorSettings], file: ResultsFile
) -> UploadSummary:
    run = ScoredRun(results, rules_for([results], settings))
    figures = run.figures()
    linked = int(arrays.present(results, "trace_id").sum())
    return UploadSummary(
        case_subset=next(iter(arrays.encode(results, "case_subset")[0]), None),
        rows=results.num_rows,
        cases=figures.cases,
        span_linked=linked,
        run_level=results.num_rows - linked,
        task_errors=figures.task_errors,
        evaluators=[UploadedEvaluator(**dict(each)) for each in figures.evaluators],
        warnings=[*file.warnings, *scale_warnings(run)],
    )


def _await_stored(context: Context, batch: Batch, run: UploadedRun) -> tuple[bool, list[str]]:
    """Whether the batch became queryable, and warnings. It is durable, so nothing here may refuse it."""
    try:
        context.catch_up(QUERYABLE_WITHIN_SECONDS)
        ingest = context.store.ingests.status(context.dataset_key, batch.ingest_id)
        stored = context.store.runs.get(context.dataset_key, run.run_id)
        is_stored = ingest.status == "stored"
        warnings = added_to_run(context, stored, run, batch.results, is_stored=is_stored) if stored else []
    except Unavailable:
        return False, []
    if ingest.status == "quarantined":
        return False, [f"the store could not take these results, so they were set aside: {ingest.reason}"]
    return is_stored, warnings


def _traced_agent(context: Context, results: pa.Table) -> dict[str, str]:
    """The commonest agent and version on the `invoke_agent` spans of the first few linked traces."""
    if "trace_id" not in results.column_names or not context.can(Permission.READ_TRACES):
        return {}
    seen: dict[str, Counter[str]] = {"agent": Counter(), "version": Counter()}
    trace_ids = results["trace_id"].drop_null().unique()[:_TRACES_ASKED].to_pylist()
    outlines = context.store.records.outlines(context.dataset_key, trace_ids)
    agents = outlines.filter(pc.equal(outlines["operation"], "invoke_agent")).sort_by("start_ns")
    for outline in agents.slice(0, _TRACES_ASKED).to_pylist():
        for span in context.store.records.spans(
            context.dataset_key, outline["trace_id"], [outline["span_id"]]
        ).to_pylist():
            said = orjson.loads(span["resource_attributes"] or "{}") | orjson.loads(
                span["attributes"] or "{}"
            )
            for name, own, fallback in (
                ("agent", AGENT_NAME, "service.name"),
                ("version", AGENT_VERSION, "service.version"),
            ):
                if value := said.get(own) or said.get(fallback):
                    seen[name][str(value)] += 1
    return {name: counts.most_common(1)[0][0] for name, counts in seen.items() if counts}
