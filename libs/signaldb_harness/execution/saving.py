"""Writes a run's results as they come, and puts them in the cases' order at the end."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from signaldb_core.errors import BadData
from signaldb_harness.report import Trial, fitted_mark, subset_ending
from signaldb_harness.tracing.span_files import SpanFile, spans_beside

# A trial's place in the run, the trial, and its lines.
Finished = tuple[int, Trial, bytes]

_WHOLE, _UNFINISHED = subset_ending(None), subset_ending("the run did not finish")


class Saving:
    """Until `finish`, all goes to `NAME.partial`: a killed run leaves what it had, and the file before it.

    That file is marked as a subset. So are the results, with `case_subset` or fewer trials than `planned`.
    No run takes another's file. If that name is in use it is `NAME.2.partial`, and if another run has
    written `NAME` meanwhile, `path` becomes a name with such a number too.
    """

    def __init__(
        self, path: Path, *, with_spans: bool, planned: int = 0, case_subset: str | None = None
    ) -> None:
        self.planned, self.case_subset = planned, case_subset
        self.path, self._path = path.absolute(), path.resolve()
        if self._path.exists() and not self._path.is_file():
            raise BadData(f"the results cannot be written to {path}: it is not a regular file")
        self.was_taken = False
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._earlier = _version_of(self._path)
            self._partial, self._file = _create(self._path.with_name(f"{self._path.name}.partial"))
        except OSError as error:
            raise BadData(f"the results cannot be written to {path}: {error.strerror}") from None
        self.spans = SpanFile(spans_beside(self._partial)) if with_spans else None
        self.trials: list[Trial] = []
        self._places: list[int] = []
        self._sizes: list[int] = []

    def add(self, finished: list[Finished]) -> None:
        """Nothing waits for an earlier case: that one may hang until the run is killed."""
        for place, trial, lines in sorted(finished, key=lambda each: each[0]):
            self._sizes.append(self._file.write(lines.replace(_WHOLE, _UNFINISHED)))
            self.trials.append(trial)
            self._places.append(place)
        self._file.flush()

    def finish(self) -> None:
        """An interrupted run has gaps. One that has nothing leaves the earlier file alone."""
        self._file.close()
        if self.spans:
            self.spans.close()
        if len(self.trials) < self.planned:
            stopped = f"stopped after {len(self.trials):,} of {self.planned:,} trials"
            self.case_subset = "; ".join(filter(None, (stopped, self.case_subset)))
        self.case_subset = self.case_subset and fitted_mark(self.case_subset)
        if self.trials:
            whole = self._in_order()
            with _alone_in(self._path.parent):
                self._publish(whole)
        else:
            spans_beside(self._partial).unlink(missing_ok=True)
        self._partial.unlink(missing_ok=True)

    def _publish(self, whole: Path) -> None:
        if _version_of(self._path) not in (self._earlier, None):
            self._path, file = _create(self._path)
            file.close()
            self.path, self.was_taken = self._path, True
        spans_beside(self.path).unlink(missing_ok=True)
        if self.spans:
            spans_beside(self._partial).replace(spans_beside(self.path))
        whole.replace(self._path)

    def _in_order(self) -> Path:
        """Sort the trials, and give a file on disk that has them so."""
        order = sorted(range(len(self._places)), key=self._places.__getitem__)
        self.trials = [self.trials[at] for at in order]
        starts, ending = [0, *accumulate(self._sizes)], subset_ending(self.case_subset)
        ordered = self._partial.with_name(self._partial.name + ".sorted")
        with self._partial.open("rb") as source, ordered.open("wb") as target:
            for at in order:
                source.seek(starts[at])
                target.write(source.read(self._sizes[at]).replace(_UNFINISHED, ending))
            _sync(target)
        return ordered


def _create(wanted: Path) -> tuple[Path, BinaryIO]:
    """A new file of that name, or else with the lowest free number before its suffix."""
    path, number = wanted, 1
    while True:
        try:
            return path, path.open("xb")
        except FileExistsError:
            number += 1
            path = wanted.with_name(f"{wanted.stem}.{number}{wanted.suffix}")


def _version_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Runs that end together take turns, wherever a folder can be locked."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
