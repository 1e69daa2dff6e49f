"""A run that is compared on this machine: a results file, or a stored run that is downloaded for that."""

import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pyarrow as pa
from pydantic import ValidationError

from signaldb_cli import output
from signaldb_core.cases.versions import case_digest
from signaldb_core.errors import BadData, Forbidden
from signaldb_core.files.tables.cells import RUN_STATE
from signaldb_core.files.tables.table import ResultsFile
from signaldb_core.gate.run_state import RunState
from signaldb_core.models.runs import Run
from signaldb_core.records import arrays
from signaldb_core.records.columns import REVIEW, SCORING
from signaldb_core.scoring.run_data import RunData
from signaldb_core.stability.history import LoadedRun
from signaldb_core.variants import split_version

if TYPE_CHECKING:
    from signaldb_client import Client


@dataclass(frozen=True, slots=True)
class LocalSide:
    """A run's results and, if they were exported from a server, what that knew of the run."""

    data: RunData
    state: RunState | None = None
    removed_cases: Collection[str] = ()  # Taken out of its eval set before it ran.
    edited_cases: Mapping[str, int] | None = None  # As in `RunState`, for a file that is no export.
    subject: tuple[str | None, str | None] = (None, None)  # A file's agent and set.
    variant: str = ""  # The label of a file's parameters.

    @classmethod
    def of_file(cls, name: str, file: ResultsFile) -> Self:
        results = file.results if file.reviews is None else file.results.append_column(REVIEW, file.reviews)
        data = RunData.of_file(name, results, file.agent, file.version, file.set)
        about: dict[str, object] = {"set_version": _first(file.results, "set_version")}
        try:
            state = RunState.model_validate_json(file.run_state) if file.run_state else None
        except ValidationError:
            raise BadData(f"{name}: its `{RUN_STATE}` is damaged: export the run again") from None
        if state:
            about = {"set_version": state.set_version, "started_at": state.started_at}
            about |= {"status": "running"} if state.still_open else {}
        described = replace(data, describe=lambda each: data.describe(each).model_copy(update=about))
        return cls(described, state, subject=(file.agent, file.set), variant=split_version(file.version)[1])

    @classmethod
    def download(cls, client: "Client", run: Run) -> Self:
        import pyarrow.parquet  # Slow to import, and two files do not need it.

        export = io.BytesIO()
        client.export_run(run.run_id, export, format="parquet")
        read = [name for name in SCORING.names if name != "batch"]
        # It passes over a column that an older server does not write.
        results = pyarrow.parquet.ParquetFile(export).read([*read, "input", "explanation", RUN_STATE, REVIEW])
        data = RunData(results=results, describe=lambda figures: run.model_copy(update=dict(figures)))
        return cls(data, RunState.model_validate_json(_first(results, RUN_STATE) or "{}"))

    @property
    def run(self) -> RunData:
        state = self.state or RunState()
        return replace(self.data, set_aside=state.set_aside, waiting=state.waiting)

    @property
    def loaded(self) -> LoadedRun:
        if self.state:
            return LoadedRun(self.data.results, self.state.set_version, self.state.edited_cases)
        return LoadedRun(self.data.results, _first(self.data.results, "set_version"), self.edited_cases)

    def replaying(self, client: "Client", run: Run, stored: "LocalSide") -> Self:
        """A file that is no export is taken to replay the stored set of `run`, if any, as that is now."""
        if self.state or not (run.set and run.set_coverage):
            return self
        try:
            now, then = (client.eval_set(run.set, version=v) for v in (None, run.set_coverage.version))
        except Forbidden as error:
            raise Forbidden(f"comparing a file with {run.run_id!r} reads its eval set: {error}") from None
        labels = {case.id: (case.category, case.tags) for case in now.cases}
        removed = {case.id for case in then.cases} - labels.keys()
        edited = stored.loaded.edited if self.loaded.set_version in (None, now.version) else None
        if now.version != then.version and any(case.reference_hidden for case in now.cases):
            edited = None  # An edit of a reference would not show.
        elif edited is not None and now.version != then.version:
            before = {case.id: case_digest(case) for case in then.cases}
            edited = {
                **edited,
                **{case.id: -1 for case in now.cases if before.get(case.id) != case_digest(case)},
            }
        return replace(
            self, data=replace(self.data, set_labels=labels), removed_cases=removed, edited_cases=edited
        )


def earlier_files(baseline: LocalSide, files: Sequence[tuple[Path, LocalSide]]) -> dict[str, LoadedRun]:
    """Those that can be its history, newest first. They are given oldest first, but exports have a time."""
    started = baseline.state and baseline.state.started_at
    times = {file: side.state.started_at for file, side in files if side.state and side.state.started_at}
    if len(times) == len(files):
        files = sorted(files, key=lambda each: times[each[0]])
    found = {}
    for file, side in reversed(files):
        if _first(side.data.results, "case_subset"):
            output.warn(f"{file} is not used as history, since it ran only some of its set's cases")
        elif any(a and b and a != b for a, b in zip(side.subject, baseline.subject, strict=True)):
            output.warn(f"{file} is not used as history, since its agent or set is not the baseline's")
        elif side.variant != baseline.variant:
            output.warn(f"{file} is not used as history, since its parameters are not the baseline's")
        elif started and file in times and times[file] > started:
            output.warn(f"{file} is not used as history, since it started after the baseline")
        else:
            found[str(file)] = side.loaded
    return found


def _first(results: pa.Table, column: str) -> str | None:
    return next(iter(arrays.encode(results, column)[0]), None)
