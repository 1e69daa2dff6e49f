"""A processor as a YAML or JSON file, and an export to try it on."""

import sys
from pathlib import Path
from typing import Any

from signaldb_core.errors import BadData
from signaldb_core.files import json_text
from signaldb_core.files.content import Content
from signaldb_core.files.eval_sets import checked, parse_document
from signaldb_core.files.options import LOCAL_LIMITS, ReadOptions
from signaldb_core.models.processors import ProcessorSpec

_MAX_BYTES = 8 << 20


def read_spec(file: Path, *, name: str | None = None, encoding: str | None = None) -> ProcessorSpec:
    """`name` stands in if the file gives none."""
    fields = read_object(file, is_json=file.suffix.lower() == ".json", encoding=encoding)
    given = {key: value for key, value in fields.items() if value is not None}
    return checked(ProcessorSpec, ({"name": name} if name else {}) | given)


def read_object(file: Path, *, is_json: bool, encoding: str | None = None) -> dict[str, Any]:
    if file == Path("-"):
        data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    else:
        with file.open("rb") as opened:
            data = opened.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise BadData(f"{file} is over the limit of {_MAX_BYTES >> 20} MiB")
    text = Content(data, ReadOptions(encoding=encoding), LOCAL_LIMITS).text
    try:
        document = parse_document(text, is_json=is_json)
    except json_text.BadJson as error:
        raise BadData(f"{file}{f', line {error.line}' if error.line else ''}: {error}") from None
    if not isinstance(document, dict):
        raise BadData(
            f"{file} must hold {'a JSON object' if is_json else 'one processor, as `field: value`'}"
        )
    return document
