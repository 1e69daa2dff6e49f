"""Reads a whole log without changing it, and tells a torn tail from damage."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from signaldb_writer.wal.segment import (
    HEADER_SIZE,
    Gap,
    WalIdentity,
    first_sequence,
    read_identity,
    scan,
    segment_paths,
)

_BAD_BYTES = "bad checksum"


@dataclass(slots=True, kw_only=True)
class Segment:
    """What one file of the log was found to hold."""

    path: Path
    size: int
    last_sequence: int  # One before its first, while it is empty.
    records: int = 0
    torn_at: int | None = None  # Where an append that was never acknowledged starts.
    damage: list[str] = field(default_factory=list)  # In its own bytes.
    misfit: str | None = None  # With the file before it.

    @property
    def faults(self) -> list[str]:
        return [self.misfit, *self.damage] if self.misfit else self.damage


@dataclass(frozen=True, slots=True)
class Survey:
    """What the whole log was found to hold."""

    identity: WalIdentity | None  # None when no header can be read.
    segments: list[Segment]

    @property
    def records(self) -> int:
        return sum(segment.records for segment in self.segments)

    @property
    def damaged(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.faults]


def survey(folder: Path, identity: WalIdentity | None = None) -> Survey:
    try:
        return _survey(folder, identity)
    except FileNotFoundError as error:
        if Path(error.filename) in segment_paths(folder):
            raise
        return survey(folder, identity)  # A running writer trimmed the log meanwhile.


def _survey(folder: Path, identity: WalIdentity | None) -> Survey:
    paths = segment_paths(folder)
    identities = [read_identity(path) for path in paths]
    identity = identity or next(filter(None, identities), None)
    segments: list[Segment] = []
    for path, own in zip(paths, identities, strict=True):
        segment = Segment(path=path, size=path.stat().st_size, last_sequence=first_sequence(path) - 1)
        if own is None:
            segment.damage.append("bad header at byte 0")
        elif own != identity:
            segment.damage.append(f"the file is from another log ({own.wal_id})")
        if segments and not segments[-1].damage and segments[-1].last_sequence != segment.last_sequence:
            segment.misfit = (
                f"it starts at batch {first_sequence(path)}, "
                f"but the file before it ends at batch {segments[-1].last_sequence}"
            )
        if identity:
            _read_frames(segment, identity, is_last=path == paths[-1])
        segments.append(segment)
    return Survey(identity, segments)


class _Fault(NamedTuple):
    what: str
    offset: int
    # What the segment held before it.
    last_sequence: int
    records: int


def _read_frames(segment: Segment, identity: WalIdentity, *, is_last: bool) -> None:
    faults: list[_Fault] = []
    offset, marked, after_gap = HEADER_SIZE, 0, False
    for item in scan(segment.path, identity):
        if isinstance(item, Gap):
            faults.append(_Fault(_BAD_BYTES, offset, segment.last_sequence, segment.records))
        else:
            due = segment.last_sequence + (item.payload is not None)
            if item.sequence < due or (item.sequence > due and not after_gap):
                what = f"batch {item.sequence} is out of order"
                faults.append(_Fault(what, offset, segment.last_sequence, segment.records))
            segment.last_sequence = max(segment.last_sequence, item.sequence)
            if item.payload is None:
                marked = item.end
            else:
                segment.records += 1
        offset, after_gap = item.end, isinstance(item, Gap)
    for what, offset, last_sequence, records in faults:
        if what == _BAD_BYTES and is_last and offset >= marked:
            # A disk writes unsynced pages in any order, so whole records may follow a torn one.
            segment.torn_at, segment.last_sequence, segment.records = offset, last_sequence, records
            break
        segment.damage.append(f"{what} at byte {offset}, after batch {last_sequence}")
