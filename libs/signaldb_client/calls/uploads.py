"""Uploading a results file of any known format and size."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, TypedDict, TypeVar, Unpack

from signaldb_client.answers import read_model
from signaldb_client.connection import Connection, Params, Progress
from signaldb_core.errors import SignalDBError
from signaldb_core.files import MAX_FILE_BYTES, ReadOptions, format_of_name
from signaldb_core.files.options import TABLE_FORMATS, UPLOAD_LIMITS
from signaldb_core.models.ingests import Upload, UploadedEvaluator, UploadPreview, UploadSummary

if TYPE_CHECKING:
    from signaldb_core.files import ResultsFile

_Summary = TypeVar("_Summary", bound=UploadSummary)


class Reading(TypedDict, total=False):
    """The fields of `ReadOptions`."""

    format: str | None
    encoding: str | None
    case_column: str | None
    score_columns: tuple[str, ...]
    system: str | None
    instance_ids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Prepared:
    file: "ResultsFile"
    values: dict[str, str | None]
    # The file's own bytes, where the server would read them as we have. Otherwise it is converted.
    unchanged: bytes | None


class UploadCalls(Connection):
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
        """Check a results file here, then send it: in parts, if it is a harness's or too large for one.

        The same bytes under the same run id are stored once, so the id is chosen here if none is given,
        and named by any error after which some of the results may be stored.
        """
        from signaldb_core.files.run_values import require_run_values

        prepared = _prepare(content, file_name, reading, agent=agent, version=version, set=set)
        run_id = (run_id or "").strip() or str(uuid.uuid4())
        params = {**require_run_values(prepared.values), "run_id": run_id}
        parts: list[Upload] = []
        try:
            for part in self._send_parts(Upload, prepared, params, progress):
                parts.append(part)  # One by one, so that an error knows how far it got.
        except SignalDBError as error:
            if error.status < 500 and not parts:
                raise
            stored = f"; {sum(part.rows for part in parts):,} rows are stored so far" if parts else ""
            raise type(error)(
                f"{error}{stored}; it is safe to send the same file again with the run id {run_id}",
                details=error.details,
                retry_after=error.retry_after,
            ) from None
        whole = _whole(parts, prepared)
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
        prepared = _prepare(content, file_name, reading, agent=agent, version=version, set=set)
        params = {**prepared.values, "dry_run": "true"}
        parts = list(self._send_parts(UploadPreview, prepared, params, progress))
        whole = _whole(parts, prepared)
        if parts[1:]:
            whole.cases_in_set = None  # A case may be in several parts, so their counts do not add up.
        return whole.model_copy(
            update={"format": prepared.file.format, "columns": list(prepared.file.columns)}
        )

    def _send_parts(
        self, model: type[_Summary], prepared: _Prepared, params: Params, progress: Progress | None
    ) -> Iterator[_Summary]:
        from signaldb_core.files.writing import upload_parts

        results, unchanged = prepared.file.results, prepared.unchanged
        params = {**params, "format": "jsonl" if unchanged is None else prepared.file.format}
        sent_bytes = sent_rows = 0
        for part, rows in upload_parts(results) if unchanged is None else [(unchanged, results.num_rows)]:
            sent_rows += rows
            # Later parts are not written yet, so their size is estimated.
            total = (sent_bytes + len(part)) * results.num_rows // sent_rows
            response = self._send(
                "POST",
                "/evals/results",
                params,
                content=part,
                progress=progress and _after(sent_bytes, total, progress),
                repeatable=True,
            )
            sent_bytes += len(part)
            yield read_model(response, model, self.url)


def _after(earlier: int, total: int, progress: Progress) -> Progress:
    return lambda done, _: progress(earlier + done, total)


def _prepare(content: bytes, file_name: str, reading: Reading, **given: str | None) -> _Prepared:
    from signaldb_core.files import read_results
    from signaldb_core.files.run_values import check_run_values, run_values

    options = ReadOptions(**reading)
    check_run_values(given)
    file = read_results(content, options, hint=format_of_name(file_name))
    plain = file.format in TABLE_FORMATS and options == ReadOptions(format=options.format)
    fits = len(content) <= MAX_FILE_BYTES and file.results.num_rows <= UPLOAD_LIMITS.rows
    return _Prepared(file, run_values(given, file), content if plain and fits else None)


def _whole(parts: Sequence[_Summary], prepared: _Prepared) -> _Summary:
    """One summary of all the parts."""
    warnings = [*prepared.file.warnings, *(warning for part in parts for warning in part.warnings)]
    whole = parts[0].model_copy(update={"warnings": list(dict.fromkeys(warnings))})
    if len(parts) == 1:
        return whole
    for total in ("rows", "span_linked", "run_level"):
        setattr(whole, total, sum(getattr(part, total) for part in parts))
    whole.cases, whole.task_errors = _cases_and_crashes(prepared.file)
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
