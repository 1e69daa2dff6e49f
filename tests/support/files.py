"""Reading results files in tests."""

import json
from pathlib import Path

import pytest

from signaldb_core.errors import BadData
from signaldb_core.files import ReadOptions, read_results
from signaldb_core.files.options import UPLOAD_LIMITS
from signaldb_core.pass_rule import rules_for
from signaldb_core.scoring import ScoredRun

SAMPLES = Path(__file__).parents[1] / "samples" / "files"


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def read(content, hint=None, limits=UPLOAD_LIMITS, **options):
    if isinstance(content, dict):
        content = json.dumps(content)
    data = content.encode() if isinstance(content, str) else content
    return read_results(data, ReadOptions(**options), hint=hint, limits=limits)


def rows_of(file):
    """The rows without their nulls, and without `kind` where that is a score."""
    return [
        {name: value for name, value in row.items() if value is not None and (name, value) != ("kind", 0)}
        for row in file.results.to_pylist()
    ]


def rows(content, **options):
    return rows_of(read(content, **options))


def refused(content, **options):
    with pytest.raises(BadData) as caught:
        read(content, **options)
    return caught.value


def problems(content, **options):
    return [(found.row, found.column, found.reason) for found in refused(content, **options).details]


def scored(file):
    return ScoredRun(file.results, rules_for([file.results], {}))


def sample(name):
    return (SAMPLES / name).read_bytes()
