"""Writes a run's results as they come, and puts them in the cases' order at the end."""

import os
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from signaldb_core.errors import BadData
from signaldb_harness.report import Trial
from signaldb_harness.span_files import SpanFile, spans_beside

# A trial's place in the run, the trial, and its lines.
Finished = tuple[int, Trial, bytes]


def partial_of(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


class Saving:
    """Until `finish`, all goes to `NAME.partial`: a killed run leaves what it had, and the file before it."""

    def __init__(self, path: Path, *, with_spans: bool) -> None:
        self.path, self._path = path.absolute(), path.resolve()
        if self._path.exists() and not self._path.is_file():
            raise BadData(f"the results cannot be written to {path}: it is not a regular file")
        self._partial = partial_of(self._path)
        self._spans_path = spans_beside(self.path)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._partial.open("wb")
        except OSError as error:
            raise BadData(f"the results cannot be written to {path}: {error.strerror}") from None
        self.spans = SpanFile(spans_beside(self._partial)) if with_spans else None
        self.trials: list[Trial] = []
        self._places: list[int] = []
        self._sizes: list[int] = []

    def add(self, finished: list[Finished]) -> None:
        """Nothing waits for an earlier case: that one may hang until the run is killed."""
        for place, trial, lines in sorted(finished, key=lambda each: each[0]):
            self._file.write(lines)
            self.trials.append(trial)
            self._places.append(place)
            self._sizes.append(len(lines))
        self._file.flush()

    def finish(self) -> None:
        """An interrupted run has gaps. One that has nothing leaves the earlier file alone."""
        with self._file:
            whole = self._in_order()
        if self.spans:
            self.spans.close()
        if self.trials:
            self._spans_path.unlink(missing_ok=True)
            whole.replace(self._path)
            if self.spans:
                spans_beside(self._partial).replace(self._spans_path)
        self._partial.unlink(missing_ok=True)
        spans_beside(self._partial).unlink(missing_ok=True)

    def _in_order(self) -> Path:
        """Sort the trials, and give a file on disk that has them so."""
        order = sorted(range(len(self._places)), key=self._places.__getitem__)
        if all(at == wanted for wanted, at in enumerate(order)):
            _sync(self._file)
            return self._partial
        self.trials = [self.trials[at] for at in order]
        starts = [0, *accumulate(self._sizes)]
        ordered = self._partial.with_name(self._partial.name + ".sorted")
        with self._partial.open("rb") as source, ordered.open("wb") as target:
            for at in order:
                source.seek(starts[at])
                target.write(source.read(self._sizes[at]))
            _sync(target)
        return ordered


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
