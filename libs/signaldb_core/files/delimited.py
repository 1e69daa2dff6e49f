"""The cells of a CSV file, as people save it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from signaldb_core.errors import Problem
from signaldb_core.figures import count
from signaldb_core.files import spreadsheet
from signaldb_core.files.cells import ATTRIBUTES, EXPORT_MARK, KINDS, RUN_COLUMNS, Number, Text
from signaldb_core.files.json_text import MAX_BLANK_LINES
from signaldb_core.files.options import MIB, Limits, ReadOptions
from signaldb_core.files.problems import invalid, quoted, refusal, too_many_rows
from signaldb_core.files.table import Cells
from signaldb_core.files.wide import SCORE_PREFIX, wanted_columns

_SEPARATORS = ",;\t"
_HEADER_WITHIN_LINES = 50
_HEADER_WITHIN_BYTES = MIB // 4
_MAX_COLUMNS = 16_384

# The module has no limit for one reader. The size of the file bounds a cell.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    names: list[str]
    separator: str
    columns: list[tuple[int, str]]  # The position of each column that we read, and our name for it.
    # Where the rows begin.
    next_line: int
    next_byte: int


def read_cells(data: bytes, options: ReadOptions, limits: Limits) -> Cells:
    header = find_header(data, options)
    cells = by_column(data, header, limits) or by_row(data, header, limits)
    if EXPORT_MARK in cells.columns:
        for name, column in cells.columns.items():
            if name in RUN_COLUMNS or isinstance(KINDS.get(name), Text):
                cells.columns[name] = spreadsheet.unguard(column)
    numeric = [
        name
        for name in cells.columns
        if isinstance(KINDS.get(name), Number) or name.startswith(("tokens_", SCORE_PREFIX))
    ]
    spreadsheet.respell_numbers(cells, numeric)
    return cells


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", name).strip().lower())


def find_header(data: bytes, options: ReadOptions) -> Header:
    """The first line that names the required columns is the header, and decides the separator."""
    usual = {name: name for name in (*KINDS, EXPORT_MARK)} | ATTRIBUTES
    wanted = wanted_columns(usual, options, _key)
    required = {"case_id": options.case_column or "case_id"}
    required |= {
        ours: ours.removeprefix(SCORE_PREFIX) for ours in wanted.values() if ours.startswith(SCORE_PREFIX)
    }
    if not options.score_columns:
        required["name"] = "name"

    best, best_rank = None, (0, 0, 0)
    for header in _possible_headers(data, wanted):
        found = {name for _, name in header.columns}
        rank = (len(found & required.keys()), len(found), len(header.names) > 1)
        if rank > best_rank or (best is None and any(header.names)):
            best, best_rank = header, rank
        if rank[0] == len(required):
            break
    if best is None:
        raise refusal("it holds no results")

    counts = Counter(name for _, name in best.columns)
    seen = ", ".join(quoted(name) for name in best.names[:8]) + (", …" if len(best.names) > 8 else "")
    missing = f"required column is missing; the header has {seen}"
    if not options.score_columns:
        missing += ". For a table with a column for each evaluator, give --case-column and --score-column"
    problems = [
        Problem(column=theirs, reason=missing) for ours, theirs in required.items() if ours not in counts
    ]
    problems += [
        Problem(column=name.removeprefix(SCORE_PREFIX), reason="the header has this column more than once")
        for name, times in counts.items()
        if times > 1
    ]
    if problems:
        raise invalid(problems[:100], len(problems))
    if EXPORT_MARK in counts:
        best.columns.extend((best.names.index(name), name) for name in RUN_COLUMNS if name in best.names)
    return best


def _possible_headers(data: bytes, wanted: Mapping[str, str]) -> Iterator[Header]:
    lines = data[:_HEADER_WITHIN_BYTES].splitlines(keepends=True)
    if len(data) > _HEADER_WITHIN_BYTES:
        lines.pop()
        if not lines:
            raise refusal(
                f"its first line is longer than {_HEADER_WITHIN_BYTES >> 10} KiB, so it is no header"
            )
    for start in range(min(len(lines), _HEADER_WITHIN_LINES)):
        for separator in _SEPARATORS:
            # A heading that wraps in its cell spans lines.
            text = (line.decode() for line in lines[start : start + _HEADER_WITHIN_LINES])
            reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
            names = next(reader)
            if len(names) > _MAX_COLUMNS:
                raise refusal(f"more than {_MAX_COLUMNS:,} columns")
            end = start + reader.line_num
            yield Header(
                names=names,
                separator=separator,
                columns=[(at, wanted[key]) for at, key in enumerate(map(_key, names)) if key in wanted],
                next_line=end + 1,
                next_byte=sum(map(len, lines[:end])),
            )


def by_column(data: bytes, header: Header, limits: Limits) -> Cells | None:
    """Read a file with regular quoting and no odd rows. None for any other."""
    body = pa.py_buffer(data)[header.next_byte :]
    # Arrow would drop a byte-order mark here, and let a stray quote swallow the rows after it.
    if data.startswith(b"\xef\xbb\xbf", header.next_byte):
        return None
    if data.find(b'"', header.next_byte) >= 0 and not _is_quoted_regularly(body, header.separator):
        return None
    names = {str(at): name for at, name in header.columns}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=4 * MIB,
                column_names=[str(at) for at in range(len(header.names))],
            ),
            pyarrow.csv.ParseOptions(delimiter=header.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=list(names), column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowException:
        return None
    columns = {name: table[at].combine_chunks() for at, name in names.items()}
    # Rows that may be empty, or the header again, are for `by_row` to skip.
    heading = next(header.names[at] for at, name in header.columns if name == "case_id")
    cases = Text().whole(columns["case_id"])
    if cases is None or cases.null_count or pc.any(pc.equal(cases, heading.strip())).as_py():
        return None
    return Cells(
        rows=table.num_rows,
        columns=columns,
        lines=lambda: [line for line, _ in _records(data, header, limits)],
    )


def _is_quoted_regularly(body: pa.Buffer, separator: str) -> bool:
    offsets = pa.array([0, body.size], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
    cell = rf'(?:"(?:[^"]|"")*"|[^"{separator}\r\n]*)'
    return bool(pc.match_substring_regex(whole, rf"\A{cell}(?:[{separator}\r\n]{cell})*\z")[0].as_py())


def by_row(data: bytes, header: Header, limits: Limits) -> Cells:
    lines: list[int] = []
    cells = Cells(rows=0, columns={name: [] for _, name in header.columns}, lines=lambda: lines)
    targets = [(at, cells.columns[name]) for at, name in header.columns]
    for line, record in _records(data, header, limits):
        if isinstance(record, str):
            cells.unparsed.append(Problem(row=line, reason=record))
        else:
            lines.append(line)
            for at, column in targets:
                column.append(record[at])
    cells.rows = len(lines)
    return cells


def _records(data: bytes, header: Header, limits: Limits) -> Iterator[tuple[int, list[str] | str]]:
    """The line that each row starts on, and its cells or what is wrong with it."""
    stream = io.BytesIO(data)
    stream.seek(header.next_byte)
    reader = csv.reader(
        io.TextIOWrapper(stream, "utf-8", newline=""),
        delimiter=header.separator,
        skipinitialspace=all(name != EXPORT_MARK for _, name in header.columns),
        strict=True,
    )
    rows = blanks = 0
    while rows <= limits.rows:
        line = header.next_line + reader.line_num
        try:
            record = next(reader)
        except StopIteration:
            return
        except csv.Error:
            rows += 1
            yield line, 'a quoted cell is not closed properly: write a quote inside one as ""'
            continue
        if not any(map(str.strip, record)) or record == header.names:
            if (blanks := blanks + 1) > MAX_BLANK_LINES:
                raise refusal(f"more than {MAX_BLANK_LINES:,} empty rows")
            continue
        rows += 1
        fits = len(record) == len(header.names)
        yield (
            line,
            record
            if fits
            else f"has {count(len(record), 'field')}, but the header has {len(header.names):,}",
        )
    raise too_many_rows(limits.rows)
