"""The list of all of a SWE-bench run's instances, which its own file may lack."""

import csv
import io
from itertools import islice

from signaldb_core.errors import BadData
from signaldb_core.files import json_text
from signaldb_core.files.options import MAX_INSTANCE_IDS, UPLOAD_LIMITS

_ID_KEYS = ("instance_id", "case_id", "id")


def read_instance_ids(text: str) -> tuple[str, ...]:
    """The ids in a list with one on each line, a CSV file, or JSON or JSONL such as the data set itself."""
    text = text.removeprefix("\ufeff").strip()
    try:
        found = _in_json(text) if text.startswith(("[", "{")) else _in_table(text)
    except (json_text.BadJson, csv.Error) as error:
        raise BadData(f"the instance ids cannot be read: {error}") from None
    if not found or not all(isinstance(id, str) and len(id.split()) == 1 for id in found):
        raise BadData("the instance ids must be one on each line, or under `instance_id` in CSV or JSONL")
    if len(found) > MAX_INSTANCE_IDS:
        raise BadData(f"at most {MAX_INSTANCE_IDS:,} instance ids can be given")
    return tuple(dict.fromkeys(str(id).strip() for id in found))


def _in_json(text: str) -> list[object]:
    data = text.encode(errors="replace")
    if text.startswith("["):
        items = json_text.parse(data, UPLOAD_LIMITS)
    else:
        items = (row for _, row in json_text.objects(data, UPLOAD_LIMITS))
    return [
        next((item[key] for key in _ID_KEYS if key in item), None) if isinstance(item, dict) else item
        for item in items
    ]


def _in_table(text: str) -> list[object]:
    separator = next((mark for mark in ",;\t" if mark in text.partition("\n")[0]), ",")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    rows = list(islice((row for row in reader if any(map(str.strip, row))), MAX_INSTANCE_IDS + 2))
    headings = [cell.strip().lower() for row in rows[:1] for cell in row]
    at = next((headings.index(key) for key in _ID_KEYS if key in headings), None)
    if at is None:
        return [cell for row in rows for cell in row if cell.strip()]
    return [row[at] if at < len(row) else None for row in rows[1:]]
