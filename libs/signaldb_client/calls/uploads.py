"""Uploading a results file of any known format and size, and asking what became of what was sent."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, TypedDict, TypeVar, Unpack

from signaldb_client.connection import Body, Connection, Params, Progress, segment
from signaldb_core.errors import BadData, SignalDBError, TooLarge
from signaldb_core.files import json_text
from signaldb_core.files.content import Content
from signaldb_core.files.options import (
    LOCAL_LIMITS,
    MAX_FILE_BYTES,
    MEDIA_TYPES,
    UPLOAD_LIMITS,
    ReadOptions,
    format_of_name,
)
from signaldb_core.files.run_values import (
    Values,
    check_run_values,
    require_run_values,
    run_id_of_file,
    run_values,
)
from signaldb_core.models.ingests import (
    Ingest,
    IngestHealth,
    Upload,
    UploadedEvaluator,
    UploadPreview,
    UploadSummary,
)
from signaldb_core.remedies import INSTALL_LOCAL, UPLOAD_PARAMETERS, reworded, with_remedy

if TYPE_CHECKING:
    from signaldb_core.files.tables.table import ResultsFile

_Summary = TypeVar("_Summary", bound=UploadSummary)

_OBJECT_ON_ONE_LINE = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*(?:[\r\n]|\Z)")


class Reading(TypedDict, total=False):
    """The fields of `ReadOptions`."""

    format: str | None
    encoding: str | None
    case_column: str | None
    score_columns: tuple[str, ...]
    system: str | None
    instance_ids: tuple[str, ...]


class UploadCalls(Connection):
    """The methods of `Client` that upload files and follow ingests."""

    def upload(
        self,
        content: bytes,
        *,
        agent: str | None = None,
        version: str | None = None,
        set: str | None = None,
        run_id: str | None = None,
        file_name: str = "",
        progress: Progress | None = None,
        **reading: Unpack[Reading],
    ) -> Upload:
        """Send a results file for the server to read. One that is too large for that goes in parts.

        The same bytes for the same agent, version and set are stored once, unless `run_id` differs.
        """
        run_id = (run_id or "").strip() or None
        given = {"agent": agent, "version": version, "set": set}
        parts: list[Upload] = []
        try:
            file = self._send_file(
                Upload, parts, content, file_name, reading, given, {"run_id": run_id}, progress
            )
        except SignalDBError as error:
            if error.status < 500 and not parts:
                raise
            error.fault += f"; {sum(part.rows for part in parts):,} rows are stored so far" if parts else ""
            remedy = "; it is safe to send the same file again" + (
                f" with the run id {run_id}" if run_id else ""
            )
            raise with_remedy(error, remedy) from None
        whole = _whole(parts, file) if file else parts[0]
        # The first that is not queryable yet is the one worth polling.
        waiting = next((part for part in parts if not part.queryable), parts[-1])
        return whole.model_copy(update={"ingest_id": waiting.ingest_id, "queryable": waiting.queryable})

    def preview_upload(
        self,
        content: bytes,
        *,
        agent: str | None = None,
        version: str | None = None,
        set: str | None = None,
        file_name: str = "",
        progress: Progress | None = None,
        **reading: Unpack[Reading],
    ) -> UploadPreview:
        """What `upload` would store."""
        given = {"agent": agent, "version": version, "set": set}
        parts: list[UploadPreview] = []
        file = self._send_file(
            UploadPreview, parts, content, file_name, reading, given, {"dry_run": "true"}, progress
        )
        if file is None:
            return parts[0]
        whole = _whole(parts, file)
        if parts[1:]:
            whole.cases_in_set = None  # A case may be in several parts, so their counts do not add up.
        return whole.model_copy(update={"format": file.format, "columns": list(file.columns)})

    def ingest(self, ingest_id: str) -> Ingest:
        return self._call(Ingest, "GET", f"/ingests/{segment(ingest_id)}")

    def ingest_health(self) -> IngestHealth:
        """Recently rejected records with their reasons, which OTLP exporters do not show."""
        return self._call(IngestHealth, "GET", "/ingest-health")

    def _send_file(
        self,
        model: type[_Summary],
        answers: list[_Summary],
        data: bytes,
        file_name: str,
        reading: Reading,
        given: Values,
        params: Params,
        progress: Progress | None,
    ) -> "ResultsFile | None":
        """Return the file if it was read here. `answers` grows, so that an error knows how far it got."""

        def post(body: bytes, more: Params, progress: Progress | None, media_type: str | None = None) -> None:
            sent = Body(body, media_type, progress)
            answers.append(
                self._call(model, "POST", "/evals/results", {**params, **more}, sent, repeatable=True)
            )

        content, given = Content(data, ReadOptions(**reading), LOCAL_LIMITS), check_run_values(given)
        try:
            body, how = _unparsed(content)
            hint = format_of_name(file_name) or _table_format(content)
            post(body, {**given, **how}, progress, hint and MEDIA_TYPES[hint][0])
            return None
        except (BadData, TooLarge) as error:
            refusal: SignalDBError = (
                error  # Nothing was stored. Our own limits are higher, and a faulty file fails again.
            )
        try:
            from signaldb_core.files.reading import read_results
            from signaldb_core.files.writing import upload_parts
        except ModuleNotFoundError:
            refusal = reworded(
                refusal, {words: flag for flag, words in UPLOAD_PARAMETERS.items()}
            )  # As our own.
            # Unless it is compressed, each result takes a byte or more.
            if content.is_zip or len(data) > UPLOAD_LIMITS.rows:
                raise with_remedy(refusal, f". To send a large file in parts, {INSTALL_LOCAL}") from None
            raise refusal from None
        file = read_results(data, content.options, hint=format_of_name(file_name))
        values: Values = run_values(given, file)
        if model is Upload:
            values = require_run_values(values)
            params = {"run_id": params["run_id"] or run_id_of_file(data, content.options, values)}
        sent_bytes = sent_rows = 0
        for part, rows in upload_parts(file.results):
            sent_rows += rows
            # Later parts are not written yet, so their size is estimated.
            total = (sent_bytes + len(part)) * file.results.num_rows // sent_rows
            post(part, {**values, "format": "jsonl"}, progress and _after(sent_bytes, total, progress))
            sent_bytes += len(part)
        return file


def _after(earlier: int, total: int, progress: Progress) -> Progress:
    return lambda done, _: progress(earlier + done, total)


def _unparsed(content: Content) -> tuple[bytes, Params]:
    """The body and the parameters from which the server reads the file as we would."""
    data, options = content.data, content.options
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB for one request")
    if options.instance_ids:
        # They are too many for a URL, so they travel in the file.
        is_object = options.format in (None, "swe-bench") and content.starts_with(b"{")
        if not is_object:
            raise BadData("instance ids apply to SWE-bench's files, and this is not one")
        data = json.dumps(
            json_text.shallow(content.document) | {"instance_ids": options.instance_ids}
        ).encode()
        options = replace(options, format="swe-bench", encoding=None)
    how = {name: getattr(options, name) for name in ("format", "encoding", "case_column", "system")}
    return data, how | {"score_column": list(options.score_columns)}


def _table_format(content: Content) -> str | None:
    """What the file is if no harness wrote it. The server does not guess."""
    if not content.starts_with(b"{", b"["):
        return "csv"
    return "jsonl" if _OBJECT_ON_ONE_LINE.match(content.text) else None


def _whole(parts: Sequence[_Summary], file: "ResultsFile") -> _Summary:
    """One summary of all the parts."""
    warnings = [*file.warnings, *(warning for part in parts for warning in part.warnings)]
    whole = parts[0].model_copy(update={"warnings": list(dict.fromkeys(warnings))})
    if len(parts) == 1:
        return whole
    for total in ("rows", "span_linked", "run_level"):
        setattr(whole, total, sum(getattr(part, total) for part in parts))
    whole.cases, whole.task_errors = _cases_and_crashes(file)
    by_name: dict[str, list[UploadedEvaluator]] = {}
    for part in parts:
        for figures in part.evaluators:
            by_name.setdefault(figures.name, []).append(figures)
    whole.evaluators = [_pooled(by_name[name]) for name in sorted(by_name)]
    return whole


def _cases_and_crashes(file: "ResultsFile") -> tuple[int, int]:
    """Counted here, since a very large case is in several parts."""
    from signaldb_core.scoring.scored_run import ScoredRun

    rows = ScoredRun(file.results, {}).rows
    return len(rows.cases), int(rows.trial_crashed.sum())


def _pooled(parts: Sequence[UploadedEvaluator]) -> UploadedEvaluator:
    """Intervals do not add up, and are left to the run."""
    scored, judged = sum(part.scored for part in parts), sum(part.judged for part in parts)
    total = sum(Fraction(part.mean or 0) * part.scored for part in parts)
    passes = sum(round((part.pass_rate or 0) * part.judged) for part in parts)
    trials = sum(part.trials for part in parts)
    passed_trials = sum(round((part.trial_pass_rate or 0) * part.trials) for part in parts)
    return UploadedEvaluator(
        name=parts[0].name,
        results=sum(part.results for part in parts),
        errors=sum(part.errors for part in parts),
        mean=float(total / scored) if scored else None,
        pass_rate=passes / judged if judged else None,
        task_errors=sum(part.task_errors for part in parts),
        trials=trials,
        trial_pass_rate=passed_trials / trials if trials else None,
        scored=scored,
        judged=judged,
    )
