"""A line with a flood of keys is refused before any of them is studied."""

import json

import pytest

from signaldb_core.errors import BadData
from signaldb_core.files.options import MAX_COLUMNS
from signaldb_core.files.reading import read_results

ROW = {"case_id": "c", "name": "Tone", "score": 1}


def line_of(keys):
    return json.dumps(ROW | {f"k{n}": 1 for n in range(keys - len(ROW))}).encode() + b"\n"


@pytest.mark.parametrize("before", [b"", line_of(3)], ids=["first", "later"])
@pytest.mark.parametrize("hint", [None, "jsonl"])
def test_a_line_has_as_many_keys_as_a_table_has_columns(before, hint):
    assert read_results(before + line_of(MAX_COLUMNS), hint=hint).results.num_rows == 1 + bool(before)
    with pytest.raises(BadData, match="more than 16,384"):
        read_results(before + line_of(MAX_COLUMNS + 1), hint=hint)
