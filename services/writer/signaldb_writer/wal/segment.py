"""One file of the log, byte by byte. docs/wal-format.md gives the layout."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from signaldb_core.errors import CannotStart

VERSION = 1

_MAGIC = b"SDBWAL\r\n"
_HEADER = struct.Struct("<8sI16s16sQ")  # Magic, version, log id, store id, first sequence.
_FRAME = struct.Struct("<4sIQI")  # Tag, payload length, sequence, payload checksum.
_CHECKSUM = struct.Struct("<I")
_TAG_START, _RECORD, _MARK = b"\xffWL", b"\xffWLR", b"\xffWLS"

HEADER_SIZE = _HEADER.size + _CHECKSUM.size
FRAME_SIZE = _FRAME.size + _CHECKSUM.size


class DamagedLog(CannotStart):
    """Damage inside acknowledged data. Unlike a torn tail, never cut away."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(
            f"{path}: {fault}; nothing was changed. "
            "Run `signaldb wal inspect` to see what is lost, and `signaldb wal salvage` to keep the rest"
        )


@dataclass(frozen=True, slots=True)
class WalIdentity:
    """Which log a segment belongs to, and which store that log feeds."""

    wal_id: UUID
    store_id: UUID

    def header(self, first_sequence: int) -> bytes:
        fields = _HEADER.pack(_MAGIC, VERSION, self.wal_id.bytes, self.store_id.bytes, first_sequence)
        return fields + _CHECKSUM.pack(zlib.crc32(fields))

    def frame(self, sequence: int, payload: bytes) -> bytes:
        """What goes before a record's payload."""
        return self._sealed(_FRAME.pack(_RECORD, len(payload), sequence, zlib.crc32(payload)))

    def mark(self, sequence: int) -> bytes:
        """Written after an fsync, so whatever lies before a mark cannot have been torn by a crash."""
        return self._sealed(_FRAME.pack(_MARK, 0, sequence, 0))

    def _sealed(self, fields: bytes) -> bytes:
        # With the log's id mixed in, a frame inside someone's payload is never taken for one of ours.
        return fields + _CHECKSUM.pack(zlib.crc32(self.wal_id.bytes + fields))

    def read(self, data: bytes | memoryview, offset: int) -> "Frame | None":
        """The frame that starts here, if it is whole and both its checksums hold."""
        head = bytes(data[offset : offset + FRAME_SIZE])
        if self._sealed(head[: _FRAME.size]) != head:
            return None
        tag, length, sequence, checksum = _FRAME.unpack_from(head)
        end = offset + FRAME_SIZE + length
        payload = data[offset + FRAME_SIZE : end]
        if len(payload) != length or zlib.crc32(payload) != checksum:
            return None
        return Frame(sequence, payload if tag == _RECORD else None, end)


@dataclass(frozen=True, slots=True)
class Frame:
    """One checked entry of a segment, and the offset at which it ends."""

    sequence: int
    payload: bytes | memoryview | None  # None in a mark.
    end: int


@dataclass(frozen=True, slots=True)
class Gap:
    """Bytes that hold no valid frame, from the end of the one before."""

    end: int


def segment_path(folder: Path, first_sequence: int) -> Path:
    return folder / f"{first_sequence:020}.wal"


def segment_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 20 + ".wal"))


def first_sequence(path: Path) -> int:
    return int(path.stem)


def read_identity(path: Path) -> WalIdentity | None:
    """None when the header is damaged."""
    with path.open("rb") as file:
        header = file.read(HEADER_SIZE)
    fields = header[: _HEADER.size]
    if fields + _CHECKSUM.pack(zlib.crc32(fields)) != header or not fields.startswith(_MAGIC):
        return None
    _, version, wal_id, store_id, first = _HEADER.unpack(fields)
    if version > VERSION:
        raise CannotStart(f"{path} has format {version} and this program reads {VERSION}: upgrade signaldb")
    return WalIdentity(UUID(bytes=wal_id), UUID(bytes=store_id)) if first == first_sequence(path) else None


def scan(path: Path, identity: WalIdentity) -> Iterator[Frame | Gap]:
    """Every frame of a file, picking up again after damage."""
    data, offset = path.read_bytes(), HEADER_SIZE
    while offset < len(data):
        if frame := identity.read(data, offset):
            yield frame
            offset = frame.end
            continue
        while (offset := data.find(_TAG_START, offset + 1)) >= 0 and not identity.read(data, offset):
            pass
        offset = len(data) if offset < 0 else offset
        yield Gap(offset)
