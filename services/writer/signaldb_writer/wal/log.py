"""Appends to the log, reads it back in order, and trims it."""

import logging
import os
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self
from uuid import UUID, uuid4

from signaldb_core.errors import CannotStart
from signaldb_writer import disk, metrics
from signaldb_writer.wal.segment import (
    FRAME_SIZE,
    HEADER_SIZE,
    DamagedLog,
    WalIdentity,
    first_sequence,
    segment_path,
)
from signaldb_writer.wal.survey import Survey, survey

SEGMENT_BYTES = 32 << 20

Payload = bytes | memoryview

_log = logging.getLogger(__name__)


class WalFailed(Exception):
    """What is on the disk is no longer known. Only a restart, which reads it again, may append."""


class LogLocation(NamedTuple):
    """Where one record is: its frame starts at `offset` in the file that holds its sequence number."""

    sequence: int
    offset: int
    size: int  # Of its payload.

    @property
    def end(self) -> int:
        return self.offset + FRAME_SIZE + self.size


@dataclass(slots=True)
class _File:
    path: Path
    size: int  # Readers stop here: what lies beyond is not durable yet.
    first: int = field(init=False)

    def __post_init__(self) -> None:
        self.first = first_sequence(self.path)


class Wal:
    """Records are numbered from 1 without gaps. One thread appends, while others read and trim."""

    def __init__(self, folder: Path, identity: WalIdentity, found: Survey, stored: int) -> None:
        self._folder, self._identity = folder, identity
        self._lock = threading.Lock()  # Held across an append, a new file or a trim's choice of files.
        self._trimming = threading.Lock()
        self._failure: WalFailed | None = None
        self._fd = -1
        self._files = [_File(s.path, s.torn_at or s.size) for s in found.segments]
        self.last_sequence = found.segments[-1].last_sequence if found.segments else 0
        if found.segments:
            self._resume(torn=found.segments[-1].torn_at is not None)
        if stored > self.last_sequence:
            # An old copy of the log. Numbers that the store has seen would be skipped at the next replay.
            self.last_sequence = stored
            self._delete(self._files)
            self._files = []
        if not self._files:
            self._start_file()

    @classmethod
    def open(cls, folder: Path, store_id: UUID, position: Callable[[str], int]) -> Self:
        """Check the log, or make one. `position` gives the last sequence that the store has from it."""
        found = survey(folder)
        for segment in found.damaged:
            raise DamagedLog(segment.path, segment.faults[0])
        identity = found.identity or WalIdentity(uuid4(), store_id)
        if identity.store_id != store_id:
            advice = "keep it for that store" if found.records else "delete the log, which is empty"
            raise CannotStart(
                f"the log in {folder} belongs to another store ({identity.store_id}): "
                f"check --database-url and --data-dir, or {advice}"
            )
        stored = position(str(identity.wal_id))
        if found.segments and (first := first_sequence(found.segments[0].path)) > stored + 1:
            raise _lacking(folder, stored, first)
        disk.make_folder(folder)
        return cls(folder, identity, found, stored)

    @property
    def id(self) -> str:
        return str(self._identity.wal_id)

    def append(self, payloads: Sequence[bytes]) -> list[LogLocation]:
        """Make the payloads durable with one fsync, and say where they are.

        Raises:
            OSError: None was added, and the log can be used again (the disk is full, say).
            WalFailed: The log takes nothing more.
        """
        with self._lock:
            if self._failure:
                raise self._failure
            if self._files[-1].size >= SEGMENT_BYTES:
                self._start_file()
            file, parts, locations = self._files[-1], [], list[LogLocation]()
            for sequence, payload in enumerate(payloads, self.last_sequence + 1):
                parts += [self._identity.frame(sequence, payload), payload]
                locations.append(
                    LogLocation(sequence, locations[-1].end if locations else file.size, len(payload))
                )
            data = b"".join(parts)
            self._write(data)
            self._sync()
            file.size += len(data)
            self.last_sequence += len(payloads)
            self._mark()
            return locations

    def records(self, after: int, through: int) -> Iterator[tuple[LogLocation, Payload]]:
        """The records in this range of sequences, in order, with one file in memory at a time."""
        if after + 1 < (first := self._files[0].first):
            raise _lacking(self._folder, after, first)
        while after < through:
            file, before = self._file_of(after + 1), after
            data, offset = _read(file.path, 0, file.size), HEADER_SIZE
            while after < through and (frame := self._identity.read(data, offset)):
                if frame.payload is not None and frame.sequence == after + 1:
                    after += 1
                    yield LogLocation(after, offset, len(frame.payload)), frame.payload
                offset = frame.end
            if after == before:
                raise DamagedLog(file.path, f"bad checksum at byte {offset}, after batch {after}")

    def read(self, locations: Sequence[LogLocation]) -> list[Payload]:
        """The payloads at these locations, which are in order. Neighbours share a read."""
        stretches: list[list[LogLocation]] = []
        for location in locations:
            # A file's first record lies at a lower offset than the end of the record before it.
            last = stretches[-1][-1] if stretches else None
            if last and location.sequence == last.sequence + 1 and location.offset >= last.end:
                stretches[-1].append(location)
            else:
                stretches.append([location])
        payloads = []
        for stretch in stretches:
            path, start = self._file_of(stretch[0].sequence).path, stretch[0].offset
            data = _read(path, start, stretch[-1].end)
            for sequence, offset, _ in stretch:
                frame = self._identity.read(data, offset - start)
                if frame is None or frame.payload is None or frame.sequence != sequence:
                    raise DamagedLog(path, f"bad checksum at byte {offset}, after batch {sequence - 1}")
                payloads.append(frame.payload)
        return payloads

    def close_segment(self) -> None:
        """Append to a new file from here on, so that the records so far can be trimmed."""
        with self._lock:
            if not self._failure:
                self._start_file()

    def bytes_through(self, stored: int) -> int:
        """The size of the files that `trim` could delete."""
        return sum(file.size for file in self._files_through(stored))

    def trim(self, stored: int, *, keep_bytes: int = 0) -> int:
        """Delete files whose records are all stored, oldest first, down to `keep_bytes`. Says how many."""
        with self._trimming:
            with self._lock:
                old = self._files_through(stored)
                while old and (keep_bytes := keep_bytes - old[-1].size) >= 0:
                    old.pop()
                self._files = self._files[len(old) :]
            self._delete(old)
        return len(old)

    def close(self) -> None:
        with self._lock:
            self._failure = WalFailed("the log is closed")
            os.close(self._fd)

    def _files_through(self, stored: int) -> list[_File]:
        return [file for file, after in pairwise(self._files) if after.first <= stored + 1]

    def _file_of(self, sequence: int) -> _File:
        files = self._files
        return files[bisect_right(files, sequence, key=lambda file: file.first) - 1]

    def _delete(self, files: list[_File]) -> None:
        for file in files:
            file.path.unlink()
            disk.sync_folder(self._folder)  # One by one, so that a crash leaves no hole in the log.

    def _resume(self, *, torn: bool) -> None:
        file = self._files[-1]
        self._fd = os.open(file.path, os.O_WRONLY)
        if torn:
            copy = file.path.with_suffix(f".{time.time_ns()}.torn")
            disk.write_file(copy, [file.path.read_bytes()[file.size :]])
            os.ftruncate(self._fd, file.size)
            _log.warning("cut off a write that a crash interrupted", extra={"copy": str(copy)})
        # A killed process leaves records in the page cache only, and the store is about to count on them.
        self._sync()
        if self.last_sequence >= first_sequence(file.path):
            self._mark()

    def _start_file(self) -> None:
        path = segment_path(self._folder, self.last_sequence + 1)
        if self._files:
            if self._files[-1].path == path:
                return
            self._sync()  # Its last mark. Only the newest file may ever have a torn tail.
        try:
            disk.write_file(path, [self._identity.header(self.last_sequence + 1)])
            fd = os.open(path, os.O_WRONLY)
        except OSError as error:
            if path.exists():  # Appending to the file before it would make the two overlap.
                raise self._fail(error) from error
            raise
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = fd
        self._files = [*self._files, _File(path, HEADER_SIZE)]

    def _mark(self) -> None:
        mark = self._identity.mark(self.last_sequence)
        with suppress(OSError, WalFailed):  # The records are durable without it.
            self._write(mark)
            self._files[-1].size += len(mark)

    def _write(self, data: bytes) -> None:
        size = self._files[-1].size
        try:
            disk.write_at(self._fd, data, size)
        except OSError:
            try:
                os.ftruncate(self._fd, size)
            except OSError as error:
                raise self._fail(error) from error
            self._sync()
            raise

    def _sync(self) -> None:
        try:
            with metrics.FSYNC_SECONDS.time():
                disk.sync(self._fd)
        except OSError as error:
            # The kernel may now call the pages clean without having written them, so neither a second
            # fsync nor reading them back after a restart would prove anything.
            with suppress(OSError):
                os.ftruncate(self._fd, self._files[-1].size)
            raise self._fail(error) from error

    def _fail(self, error: OSError) -> WalFailed:
        self._failure = WalFailed(
            f"the log in {self._folder} cannot be written safely ({error.strerror}): "
            "check the disk, then start again"
        )
        return self._failure


def _read(path: Path, start: int, end: int) -> memoryview:
    with path.open("rb") as file:
        file.seek(start)
        return memoryview(file.read(end - start))


def _lacking(folder: Path, stored: int, first: int) -> CannotStart:
    return CannotStart(
        f"the store lacks batches {stored + 1} to {first - 1}, which the log in {folder} no longer "
        "holds: restore a newer store, or accept the loss with `signaldb wal salvage`"
    )
