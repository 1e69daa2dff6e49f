"""JSON from files, within bounds."""

import json
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from signaldb_core.cases.plain_data import is_deeper
from signaldb_core.errors import Problem
from signaldb_core.files.options import LOCAL_LIMITS, MAX_COLUMNS, FileLimits
from signaldb_core.files.problems import refusal, too_many_rows

MAX_BLANK_LINES = 2_000_000  # A spreadsheet can save a million.
_MAX_DEPTH = 200


class BadJson(Exception):
    """Text that cannot be parsed as JSON, and the line of the fault if that is known."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


def count_marks(body: bytes) -> tuple[int, int]:
    """Count the brackets and commas outside strings: parsed, the three bytes `{},` take some eighty."""
    import numpy as np

    data = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    containers, commas, in_string = 0, 0, False
    for start in range(0, len(data), 1 << 20):
        part = data[start : start + (1 << 20)]
        inside = np.logical_xor.accumulate(part == ord('"')) ^ in_string
        containers += int(np.count_nonzero(((part == ord("{")) | (part == ord("["))) & ~inside))
        commas += int(np.count_nonzero((part == ord(",")) & ~inside))
        in_string = inside[-1]
    return containers, commas


def parse(data: bytes, limits: FileLimits = LOCAL_LIMITS) -> Any:
    """The standard parser, since harnesses write bare NaN and half an emoji, which quicker ones refuse."""
    # Each `[]` costs some 25 times its size in memory. Real logs spend over 30 bytes on one.
    if len(data) > 4_000_000 and data.count(b"[") + data.count(b"{") > max(2_000_000, len(data) // 16):
        raise BadJson("the JSON holds too many arrays and objects for its size")
    most = limits.json_values
    # The rough count comes first, since the light client lacks the NumPy that the exact one needs.
    if most and sum(map(data.count, (b",", b"{", b"["))) > most and sum(count_marks(data)) > most:
        raise BadJson(f"the JSON holds over {most:,} values: send less at once")
    try:
        return json.loads(data.decode())
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip():
            raise BadJson("the JSON ends too early: is it truncated?", error.lineno) from None
        raise BadJson(f"not valid JSON: {error.msg} (column {error.colno})", error.lineno) from None
    except RecursionError:
        raise BadJson("the JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise BadJson("the JSON is not UTF-8") from None
    except ValueError:
        raise BadJson("the JSON holds a number with too many digits") from None


def shallow(value: Any) -> Any:
    """Return a value that is safe to write as JSON again, which takes a stack frame for each level."""
    if is_deeper(value, _MAX_DEPTH):
        raise refusal(f"a value is nested more than {_MAX_DEPTH} levels deep")
    return value


def objects(data: bytes, limits: FileLimits) -> Iterator[tuple[int, dict[str, Any] | Problem]]:
    """Each line's number, and its object or what is wrong with it."""
    rows = 0
    for number, line in enumerate(BytesIO(data), 1):
        if line.isspace():
            if number - rows > MAX_BLANK_LINES:
                raise refusal(f"more than {MAX_BLANK_LINES:,} empty rows")
            continue
        if (rows := rows + 1) > limits.rows:
            raise too_many_rows(limits.rows)
        try:
            value = parse(line.rstrip(), limits)
        except BadJson as error:
            value = Problem(row=number, reason=str(error))
        if isinstance(value, dict) and len(value) > MAX_COLUMNS:
            raise refusal(f"line {number:,} has more than {MAX_COLUMNS:,} keys")
        is_known = isinstance(value, dict | Problem)
        yield number, value if is_known else Problem(row=number, reason="not a JSON object")
