"""Inflates request bodies, never past a limit."""

import gzip
import io
import zlib
from collections.abc import Callable

import zstandard

from signaldb_core.errors import BadData, TooLarge
from signaldb_ingest.limits import quoted

_STEP = 1 << 20
# zstd makes at most 128 KiB from 4 bytes, so this much input gives at most 8 MiB.
_ZSTD_INPUT_STEP = 256


def too_large(limit: int) -> TooLarge:
    return TooLarge(f"the export is over {limit:,} bytes, as sent or decompressed: send smaller batches")


def _gzip(body: bytes, limit: int) -> bytes:
    out = io.BytesIO()
    with gzip.GzipFile(fileobj=io.BytesIO(body)) as stream:
        while out.tell() <= limit and (part := stream.read(_STEP)):
            out.write(part)
    return out.getvalue()


def _deflate(body: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    out = stream.decompress(body, limit + 1)
    if len(out) <= limit and (not stream.eof or stream.unused_data):
        raise EOFError("it does not end where the body ends")
    return out


def _zstd(body: bytes, limit: int) -> bytes:
    # The library's reader would pass a stream that is cut short, and its one-shot call has no limit.
    decompressor = zstandard.ZstdDecompressor()
    out, stream, at = io.BytesIO(), decompressor.decompressobj(), 0
    while at < len(body) and out.tell() <= limit:
        if stream.eof:
            stream = decompressor.decompressobj()
        part = body[at : at + _ZSTD_INPUT_STEP]
        out.write(stream.decompress(part))
        at += len(part) - len(stream.unused_data)
    if out.tell() <= limit and not stream.eof:
        raise EOFError("it is cut short")
    return out.getvalue()


_INFLATERS: dict[str, Callable[[bytes, int], bytes]] = {"gzip": _gzip, "deflate": _deflate, "zstd": _zstd}


def read_encoding(header: str) -> str | None:
    """Return the compression that a Content-Encoding header names, if any."""
    name = header.strip().lower()
    if name in ("", "identity"):
        return None
    if name not in _INFLATERS:
        raise BadData(f"Content-Encoding {quoted(header)} is not supported: use gzip, deflate or zstd")
    return name


def inflate(body: bytes, encoding: str | None, limit: int) -> bytes | None:
    """Return None if the body is, or inflates to, more than `limit` bytes."""
    if encoding and body:
        try:
            body = _INFLATERS[encoding](body, limit)
        except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
            raise BadData(f"the body is not valid {encoding}: {error}") from None
    return body if len(body) <= limit else None
