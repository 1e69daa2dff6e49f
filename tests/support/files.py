"""Reading results files in tests."""

import io
import json
from pathlib import Path

import pytest

from signaldb_core.errors import BadData
from signaldb_core.files.options import UPLOAD_LIMITS, ReadOptions
from signaldb_core.files.reading import read_results
from signaldb_core.scoring.scored_run import ScoredRun

SAMPLES = Path(__file__).parents[1] / "samples" / "files"
FAULTS = SAMPLES.parent / "faults"
_PUBLIC = Path(__file__).parents[3] / "shared" / "samples" / "public"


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
    return ScoredRun.alone(file.results)


def figures(file):
    """Each evaluator's figures, by name."""
    return {each.name: each for each in scored(file).figures().evaluators}


def public(name):
    """Outside data, which may not enter the repository."""
    if not (path := _PUBLIC / name).exists():
        pytest.skip(f"needs ../shared/samples/public/{name}")
    return path


def xlsx(*table, edit=None, **sheets):
    """A workbook of one sheet with these rows, or of the named sheets."""
    import openpyxl

    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, lines in (sheets or {"Results": table}).items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    if edit:
        edit(book)
    book.save(saved)
    return saved.getvalue()


def sample(name):
    return (SAMPLES / name).read_bytes()
