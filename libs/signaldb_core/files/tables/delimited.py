"""The cells of a CSV file, as people save it."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from signaldb_core.errors import Problem
from signaldb_core.files.json_text import MAX_BLANK_LINES
from signaldb_core.files.options import EXPORT_MARK, MAX_COLUMNS, MIB, FileLimits, ReadOptions
from signaldb_core.files.problems import refusal, too_many_rows
from signaldb_core.files.tables import spreadsheet
from signaldb_core.files.tables.cells import EXPORT_COLUMNS, KINDS, Text
from signaldb_core.files.tables.headings import QUESTION, QUESTIONS, Layout, layout_of
from signaldb_core.files.tables.table import ParsedTable
from signaldb_core.present.formatting import count

_SEPARATORS = ",;\t"
_HEADER_WITHIN_LINES = 50
_HEADER_WITHIN_BYTES = MIB // 4

# The module has no limit for one reader. The size of the file bounds a cell.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    """The line that names the columns, and where the rows after it begin."""

    names: list[str]
    separator: str
    # The position of each column that we read, and our name for it.
    columns: list[tuple[int, str]] = field(default_factory=list)
    is_ragas: bool = False
    # Where the rows begin.
    next_line: int
    next_byte: int


def read_cells(data: bytes, options: ReadOptions, limits: FileLimits) -> ParsedTable:
    header = find_header(data, options)
    cells = by_column(data, header, limits) or by_row(data, header, limits)
    cells.is_ragas = header.is_ragas
    if EXPORT_MARK in cells.columns:
        for name, column in cells.columns.items():
            if name in EXPORT_COLUMNS or isinstance(KINDS.get(name), Text):
                cells.columns[name] = spreadsheet.unguard(column)
    return cells


def find_header(data: bytes, options: ReadOptions) -> Header:
    """The first line that names the required columns is the header, and decides the separator."""
    header, layout = _best_header(data, options)
    if not any(map(str.strip, header.names)):
        raise refusal("it holds no results")
    layout.check(header.names)
    return replace(header, columns=layout.columns, is_ragas=layout.is_ragas)


def has_header(data: bytes, options: ReadOptions) -> bool:
    return not _best_header(data, options)[1].missing


def _best_header(data: bytes, options: ReadOptions) -> tuple[Header, Layout]:
    best = Header(names=[], separator=",", next_line=1, next_byte=0), layout_of([], options)
    best_rank: tuple[int, ...] = ()
    widest = dict.fromkeys(_SEPARATORS, 0)
    for header in _possible_headers(data):
        if not (filled := [name for name in header.names if name.strip()]):
            continue
        # Under a header that we do not know, a row may hold the name of one of Ragas's metrics too.
        is_first = len(filled) > widest[header.separator] or not QUESTIONS.keys().isdisjoint(filled)
        widest[header.separator] = max(widest[header.separator], len(filled))
        guess = is_first and not any(map(spreadsheet.spells_a_number, filled))
        layout = layout_of(header.names, options, guess=guess)
        if not layout.missing and not layout.is_guessed:
            return header, layout
        found = len(layout.required) - len(layout.missing)
        rank = (not layout.missing, found, len(layout.columns), len(header.names) > 1)
        if rank > best_rank:
            best, best_rank = (header, layout), rank
    return best


def _possible_headers(data: bytes) -> Iterator[Header]:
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
            if len(names) > MAX_COLUMNS:
                raise refusal(f"more than {MAX_COLUMNS:,} columns")
            end = start + reader.line_num
            yield Header(
                names=names,
                separator=separator,
                next_line=end + 1,
                next_byte=sum(map(len, lines[:end])),
            )


def by_column(data: bytes, header: Header, limits: FileLimits) -> ParsedTable | None:
    """Read a file with regular quoting and no odd rows. None for any other."""
    if not (heading := next((header.names[at] for at, name in header.columns if name == "case_id"), None)):
        return None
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
    cases = Text().whole(columns["case_id"])
    if cases is None or cases.null_count or pc.any(pc.equal(cases, heading.strip())).as_py():
        return None
    return ParsedTable(
        rows=table.num_rows,
        columns=columns,
        lines=lambda: [line for line, _ in _records(data, header, limits)],
    )


def _is_quoted_regularly(body: pa.Buffer, separator: str) -> bool:
    offsets = pa.array([0, body.size], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
    cell = rf'(?:"(?:[^"]|"")*"|[^"{separator}\r\n]*)'
    return bool(pc.match_substring_regex(whole, rf"\A{cell}(?:[{separator}\r\n]{cell})*\z")[0].as_py())


def by_row(data: bytes, header: Header, limits: FileLimits) -> ParsedTable:
    lines: list[int] = []
    cells = ParsedTable(rows=0, columns={name: [] for _, name in header.columns}, lines=lambda: lines)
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


def _records(data: bytes, header: Header, limits: FileLimits) -> Iterator[tuple[int, list[str] | str]]:
    """The line that each row starts on, and its cells or what is wrong with it."""
    stream = io.BytesIO(data)
    stream.seek(header.next_byte)
    reader = csv.reader(
        io.TextIOWrapper(stream, "utf-8", newline=""),
        delimiter=header.separator,
        skipinitialspace=all(name != EXPORT_MARK for _, name in header.columns),
        strict=True,
    )
    # Where only its position tells a case, a row of empty cells is a case that nothing could score.
    keeps_empty = header.is_ragas and {"case_id", QUESTION}.isdisjoint(name for _, name in header.columns)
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
        is_empty = not any(map(str.strip, record)) and not (keeps_empty and len(record) == len(header.names))
        if is_empty or record == header.names:
            if (blanks := blanks + 1) > MAX_BLANK_LINES:
                raise refusal(f"more than {MAX_BLANK_LINES:,} empty rows")
            continue
        rows += 1
        if len(record) == len(header.names):
            yield line, record
        else:
            yield line, f"has {count(len(record), 'field')}, but the header has {len(header.names):,}"
    raise too_many_rows(limits.rows)
