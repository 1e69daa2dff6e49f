"""Takes an upload's file out of an MCP request before the SDK, which would copy it many times, sees it."""

import io
import re
import secrets

import orjson

UPLOAD_TOOL, FILE_ARGUMENT = "upload_eval_results", "content"
# A smaller request is left as it is.
MIN_BYTES = 256 << 10

_OPENING = re.compile(rb'"%b"\s*+:\s*+"' % FILE_ARGUMENT.encode())
# Up to a few MiB of a JSON string, which end neither within an escape nor within a character.
_PIECE = re.compile(
    rb"""(?: [^"\\]{1,1024}+ [\x80-\xbf]{0,3}+
           | \\u[dD][89abAB]..\\u....
           | \\u....
           | \\[^u]
         ){1,4096}+""",
    re.VERBOSE,
)
# Only `_meta` may hold a key of that name besides the arguments.
_MAX_OPENINGS = 4
_MAX_REST_BYTES = 16 << 20


def split_file(body: bytes) -> tuple[bytes, bytes | None]:
    """The request with an empty file, and the file as UTF-8. Any other request comes back whole."""
    at = 0
    for _ in range(_MAX_OPENINGS):
        if not (opening := _OPENING.search(body, at)):
            break
        start = opening.end()
        try:
            file, at = _unescape(body, start)
        except orjson.JSONDecodeError:
            break
        if len(body) - (at - start) <= _MAX_REST_BYTES and _is_the_file(body[:start], body[at:]):
            return body[:start] + body[at:], file
    return body, None


def _unescape(body: bytes, at: int) -> tuple[bytes, int]:
    """In pieces, since a single emoji makes Python take four bytes for every character of a text."""
    file = io.BytesIO()
    while piece := _PIECE.match(body, at):
        file.write(orjson.loads(b'"%b"' % piece[0]).encode())
        at = piece.end()
    return file.getvalue(), at


def _is_the_file(before: bytes, after: bytes) -> bool:
    """Whether what stood between the two is the file of a call to upload, as a real parser sees it."""
    mark = secrets.token_hex()
    if before.count(b",") + after.count(b",") + before.count(b"[") + after.count(b"[") > 200_000:
        return False
    try:
        request = orjson.loads(before + mark.encode() + after)
        call = request["params"]
        found = request["method"], call["name"], call["arguments"][FILE_ARGUMENT]
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return False
    return found == ("tools/call", UPLOAD_TOOL, mark)
