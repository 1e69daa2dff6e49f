"""Writes a run's results as they come, in the cases' order."""

import os
from pathlib import Path

from signaldb_core.errors import BadData
from signaldb_harness.report import Trial
from signaldb_harness.span_files import SpanFile, spans_beside

# A trial's place in the run, the trial, and its lines.
Finished = tuple[int, Trial, bytes]


class Saving:
    """Until `finish`, all goes to `NAME.partial`: a killed run leaves what it had, and the file before it."""

    def __init__(self, path: Path, *, with_spans: bool) -> None:
        self.path, self._path = path.absolute(), path.resolve()
        if self._path.exists() and not self._path.is_file():
            raise BadData(f"the results cannot be written to {path}: it is not a regular file")
        self._partial = self._path.with_name(self._path.name + ".partial")
        self._spans_path = spans_beside(self.path)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._partial.open("wb")
        except OSError as error:
            raise BadData(f"the results cannot be written to {path}: {error.strerror}") from None
        self.spans = SpanFile(spans_beside(self._partial)) if with_spans else None
        self.trials: list[Trial] = []
        self._early: dict[int, Finished] = {}

    def add(self, finished: list[Finished]) -> None:
        self._early.update((each[0], each) for each in finished)
        while len(self.trials) in self._early:
            self._write(self._early.pop(len(self.trials)))
        self._file.flush()

    def _write(self, finished: Finished) -> None:
        self._file.write(finished[2])
        self.trials.append(finished[1])

    def finish(self) -> None:
        """An interrupted run has gaps. One that has nothing leaves the earlier file alone."""
        with self._file:
            for place in sorted(self._early):
                self._write(self._early.pop(place))
            self._file.flush()
            os.fsync(self._file.fileno())
        if self.spans:
            self.spans.close()
        if not self.trials:
            self._partial.unlink()
            spans_beside(self._partial).unlink(missing_ok=True)
            return
        self._spans_path.unlink(missing_ok=True)
        self._partial.replace(self._path)
        if self.spans:
            spans_beside(self._partial).replace(self._spans_path)
