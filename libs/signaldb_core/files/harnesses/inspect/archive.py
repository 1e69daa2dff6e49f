"""The members of a zip archive, within limits. `zipfile` cannot inflate Zstandard before Python 3.14."""

import io
import struct
import zipfile
import zlib
from contextlib import suppress

import zstandard

from signaldb_core.files.options import MIB, FileLimits
from signaldb_core.files.problems import quoted, refusal

_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")
_MAX_MEMBER_BYTES = 1024 * MIB
# Logs shrink 5 to 50 times. Small archives are let off, as one long repeated value can beat any ratio.
_MAX_RATIO, _ANY_RATIO_BELOW = 500, 64 * MIB


class Archive:
    """An Inspect `.eval` log, open for reading."""

    def __init__(self, data: bytes, limits: FileLimits) -> None:
        self._data = memoryview(data)
        self._room = min(limits.inflated_bytes, max(_ANY_RATIO_BELOW, _MAX_RATIO * len(data)))
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                # A member that was written again replaces the earlier one.
                self.members = {member.filename: member for member in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError):
            raise refusal("the zip archive is truncated or damaged") from None

    def reserve(self, names: list[str]) -> None:
        """Refuse a bomb by its stated sizes, before inflating any of it. `read` holds it to them."""
        members = [self.members[name] for name in names]
        if any(member.file_size > _MAX_MEMBER_BYTES for member in members):
            raise refusal(
                f"a member of the archive would inflate to more than {_MAX_MEMBER_BYTES >> 20:,} MiB"
            )
        if sum(member.file_size for member in members) > self._room:
            raise refusal(f"the archive would inflate to more than {self._room >> 20:,} MiB")
        if sum(member.compress_size for member in members) > len(self._data):
            raise refusal("the zip archive is damaged: its members overlap")

    def read(self, name: str) -> bytes:
        member = self.members[name]
        with suppress(struct.error, OverflowError, zlib.error, zstandard.ZstdError):
            start = member.header_offset + _LOCAL_HEADER.size
            start += sum(_LOCAL_HEADER.unpack_from(self._data, member.header_offset))
            packed = self._data[start : start + member.compress_size]
            if member.compress_type == _ZSTANDARD:
                reader = zstandard.ZstdDecompressor().stream_reader(bytes(packed), read_across_frames=True)
                data = reader.read(member.file_size + 1)
            elif member.compress_type == zipfile.ZIP_DEFLATED:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, member.file_size + 1)
            elif member.compress_type == zipfile.ZIP_STORED:
                data = bytes(packed)
            else:
                raise refusal(
                    f"{quoted(name)} is compressed by zip method {member.compress_type}, which we lack"
                )
            if len(data) == member.file_size and zlib.crc32(data) == member.CRC:
                return data
        raise refusal(f"the zip archive is damaged at {quoted(name)}")
