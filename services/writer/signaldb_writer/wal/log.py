"""Appends to the log, reads it back in order, and trims it."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self
from uuid import UUID, uuid4

from signaldb_core.errors import CannotStart
from signaldb_writer import disk, metrics
from signaldb_writer.wal.segment import (
    HEADER_SIZE,
    DamagedLog,
    Frame,
    WalIdentity,
    first_sequence,
    scan,
    segment_path,
)
from signaldb_writer.wal.survey import Survey, survey

SEGMENT_BYTES = 32 << 20

_log = logging.getLogger(__name__)


class WalFailed(Exception):
    """What is on the disk is no longer known. Only a restart, which reads it again, may append."""


@dataclass(frozen=True, slots=True)
class Record:
    """One batch in the log, under its sequence number."""

    sequence: int
    payload: bytes | memoryview


@dataclass(slots=True)
class _File:
    path: Path
    size: int  # Readers stop here: what lies beyond is not durable yet.


class _Cursor(NamedTuple):
    """The last record that was read, and where it ends."""

    sequence: int
    path: Path | None = None
    offset: int = 0


class Wal:
    """Records are numbered from 1 without gaps. One thread appends, and one reads and trims."""

    def __init__(self, folder: Path, identity: WalIdentity, found: Survey, stored: int) -> None:
        self._folder, self._identity = folder, identity
        self._lock = threading.Lock()  # Held across an append, a new file or a trim's choice of files.
        self._trimming = threading.Lock()
        self._failure: WalFailed | None = None
        self._fd = -1
        self._files = [_File(s.path, s.torn_at or s.size) for s in found.segments]
        self._cursor = _Cursor(stored)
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
            raise CannotStart(
                f"the store lacks batches {stored + 1} to {first - 1}, which the log in {folder} no longer "
                "holds: restore a newer store, or accept the loss with `signaldb wal salvage`"
            )
        disk.make_folder(folder)
        return cls(folder, identity, found, stored)

    @property
    def id(self) -> str:
        return str(self._identity.wal_id)

    def unread_bytes(self) -> int:
        """The payloads that `read` has yet to return. It goes through the whole log."""
        return sum(
            len(item.payload)
            for file in self._files
            for item in scan(file.path, self._identity)
            if isinstance(item, Frame) and item.payload is not None and item.sequence > self._cursor.sequence
        )

    def append(self, payloads: Sequence[bytes]) -> int:
        """Make the payloads durable with one fsync, and return the last one's sequence.

        Raises:
            OSError: None was added, and the log can be used again (the disk is full, say).
            WalFailed: The log takes nothing more.
        """
        with self._lock:
            if self._failure:
                raise self._failure
            if self._files[-1].size >= SEGMENT_BYTES:
                self._start_file()
            file, parts = self._files[-1], []
            for sequence, payload in enumerate(payloads, self.last_sequence + 1):
                parts += [self._identity.frame(sequence, payload), payload]
            data = b"".join(parts)
            self._write(data)
            self._sync()
            file.size += len(data)
            self.last_sequence += len(payloads)
            self._mark()
            return self.last_sequence

    def read(self, through: int, max_bytes: int, max_records: int) -> list[Record]:
        """The next records up to sequence `through`, stopping once either limit is reached."""
        records: list[Record] = []
        through = min(through, self._cursor.sequence + max_records)
        cursor, frames = self._cursor, self._frames_after(self._cursor)
        while cursor.sequence < through and max_bytes > 0:
            cursor, payload = next(frames)
            records.append(Record(cursor.sequence, payload))
            max_bytes -= len(payload)
        self._cursor = cursor  # Only now, so that a read that fails skips nothing.
        return records

    def trim(self, stored: int, *, current_too: bool = False) -> None:
        """Delete the files whose records are all stored."""
        with self._trimming:
            with self._lock:
                if current_too and stored == self.last_sequence and not self._failure:
                    self._start_file()
                done = sum(first_sequence(file.path) <= stored + 1 for file in self._files[1:])
                old, self._files = self._files[:done], self._files[done:]
            self._delete(old)

    def close(self) -> None:
        with self._lock:
            self._failure = WalFailed("the log is closed")
            os.close(self._fd)

    def _frames_after(self, cursor: _Cursor) -> Iterator[tuple[_Cursor, bytes | memoryview]]:
        while True:
            last = cursor.sequence
            file = next(f for f in reversed(self._files) if first_sequence(f.path) <= last + 1)
            start = cursor.offset if file.path == cursor.path else HEADER_SIZE
            with file.path.open("rb") as raw:
                raw.seek(start)
                data, offset = memoryview(raw.read(file.size - start)), 0
            while frame := self._identity.read(data, offset):
                offset = frame.end
                if frame.payload is not None and frame.sequence == cursor.sequence + 1:
                    cursor = _Cursor(frame.sequence, file.path, start + offset)
                    yield cursor, frame.payload
            if cursor.sequence == last:
                raise DamagedLog(file.path, f"bad checksum at byte {start + offset}, after batch {last}")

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
