"""The cells of an .xlsx workbook. A sheet becomes CSV, so that every rule for saved tables holds for it."""

import csv
import io
import re
import warnings
import zipfile
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from signaldb_core.errors import BadData
from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.inspect.archive import Archive
from signaldb_core.files.harnesses.shapes import choose_system
from signaldb_core.files.problems import refusal
from signaldb_core.files.tables import delimited
from signaldb_core.files.tables.systems import keep_one_system
from signaldb_core.files.tables.table import ParsedTable

_MAX_SHEET_ROWS = 1_048_576  # Excel's own limit.
_MAX_PARTS = 10_000
_NEEDED_PART = re.compile(
    r"\[Content_Types\]\.xml|xl/(_rels/)?[^/]+\.(xml|rels)|xl/(work|chart)sheets/[^/]+\.xml"
)
# The elements that hold cells. The others, such as styles, each take far more time and memory.
_OF_CELLS = re.compile(rb"<(?:\w{1,8}:)?(?:row|c|v|f|is|si|t)[ />]")
# The XML parser starts a tag or comment again with each piece that it is fed. No cell's text is this long.
_MAX_TOKEN_BYTES = 256 * 1024
_MAX_COMMENTS = 100
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"')


def is_workbook(content: Content) -> bool:
    members = Archive(content.data, content.limits).members
    if "xl/workbook.bin" in members or "content.xml" in members:
        raise refusal("it is a spreadsheet of a kind that we do not read: save it as .xlsx or CSV")
    return {"[Content_Types].xml", "xl/workbook.xml"} <= members.keys()


def read_cells(content: Content) -> ParsedTable:
    """Read the one visible sheet that holds results. Several are several systems, to choose from."""
    options = replace(content.options, system=None)
    sheets = _sheets(content)
    tables = {name: sheet for name, sheet in sheets.items() if delimited.has_header(sheet[0], options)}
    # With no table at all, the first sheet's header says what is missing.
    tables, wanted = tables or dict(list(sheets.items())[:1]), content.options.system
    names_sheet = len(tables) != 1 or wanted in tables
    _, (text, starts) = choose_system(tables, wanted if names_sheet else None)
    cells = delimited.read_cells(text, options, content.limits)
    lines = cells.lines or list
    cells.lines = lambda: [bisect_right(starts, line) for line in lines()]
    keep_one_system(cells, None if names_sheet else wanted)
    return cells


def _sheets(content: Content) -> dict[str, tuple[bytes, list[int]]]:
    """Each visible sheet that is not empty, as CSV, with the line that each of its rows starts on."""
    import openpyxl  # Slow to import, and seldom needed.

    parts, most = _checked_parts(content), content.limits.text_bytes
    # A long shared string or a far cell costs a file only a few bytes.
    allowance = _Allowance(most, f"its sheets would hold more than {most >> 20:,} MiB of text")
    try:
        # It warns of each feature that it drops, such as data validation.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            book = openpyxl.load_workbook(parts, read_only=True, data_only=True, keep_links=False)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = {sheet.title: _as_csv(list(_rows(sheet, allowance)), allowance) for sheet in visible}
    except BadData:
        raise
    except Exception as error:  # It raises whatever a damaged part happens to cause.
        raise refusal(f"the workbook is damaged, or is no .xlsx file ({type(error).__name__})") from None
    return {name: sheet for name, sheet in sheets.items() if sheet[0]}


def _checked_parts(content: Content) -> "_Metered":
    """A plain archive of the parts that are needed, each inflated within our limits."""
    archive = Archive(content.data, content.limits)
    names = [name for name in archive.members if _NEEDED_PART.fullmatch(name)]
    if len(names) > _MAX_PARTS:
        raise refusal(f"the workbook has more than {_MAX_PARTS:,} parts")
    archive.reserve(names)
    most = (content.limits.json_values or 20 * content.limits.rows) // 4
    elements = attributes = others = 0
    plain = io.BytesIO()
    with zipfile.ZipFile(plain, "w") as copy:
        for name in names:
            part = archive.read(name)
            found = part.count(b"<") - part.count(b"</")
            elements, attributes = elements + found, attributes + part.count(b"=")
            if elements > most or attributes > 4 * most:
                raise refusal(f"it holds over {most:,} XML elements: save it as CSV, or use signaldb-cli")
            others += found - sum(1 for _ in _OF_CELLS.finditer(part))
            if others > most // 10:
                raise refusal(
                    f"its styles and the like take over {most // 10:,} XML elements: save it as CSV"
                )
            _require_plain_xml(part)
            copy.writestr(name, part)
    return _Metered(plain.getvalue())


def _require_plain_xml(part: bytes) -> None:
    # Entities would inflate it again. XML has no NUL, unless it is in UTF-16, which could hide them.
    if b"<!DOCTYPE" in part or b"\0" in part:
        raise refusal("a part of the workbook has a DOCTYPE, or is not UTF-8")
    spans = [(at, b"<") for at in range(0, len(part) - _MAX_TOKEN_BYTES, _MAX_TOKEN_BYTES // 4)]
    comments = list(islice(re.finditer(rb"<!--|<\?", part), _MAX_COMMENTS + 1))
    spans += [(found.end(), b"?>" if found[0] == b"<?" else b"-->") for found in comments]
    if len(comments) > _MAX_COMMENTS or any(
        part.find(end, at, at + _MAX_TOKEN_BYTES) < 0 for at, end in spans
    ):
        raise refusal(
            f"the workbook has too many comments, or a tag or text of over {_MAX_TOKEN_BYTES >> 10} KiB"
        )


@dataclass(slots=True)
class _Allowance:
    """How much more may be taken before the workbook is refused, and the reason to give then."""

    left: int
    reason: str

    def take(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise refusal(self.reason)


class _Metered(io.BytesIO):
    """Stops a workbook that lists one part as a thousand sheets. A sound one is read three times at most."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._reads = _Allowance(4 * len(data) + 100_000, "the workbook is damaged: its sheets overlap")

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads.take(len(data := super().read(size)))
        return data


def _rows(sheet: Any, allowance: _Allowance) -> Iterator[list[str]]:
    """A sheet's rows as they are shown, without the empty cells at their ends."""
    sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be dropped.
    merges = _merges(sheet)
    carried: dict[int, tuple[int, str]] = {}
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _MAX_SHEET_ROWS:
            raise refusal(f"a sheet has more than {_MAX_SHEET_ROWS:,} rows")
        allowance.take(8 * (len(values) + len(carried) + 8))
        row = ["" if value is None else _text(value) for value in values]
        carried = {at: merge for at, merge in carried.items() if merge[0] >= number}
        carried |= {at: (last, row[at]) for at, last in merges.get(number, ()) if at < len(row)}
        if any(row):
            row += [""] * (max(carried, default=0) + 1 - len(row))
            for at, (_, text) in carried.items():
                row[at] = text
        allowance.take(sum(map(len, row)) + 8 * max(0, len(row) - len(values)))
        while row and not row[-1]:
            row.pop()
        yield row


def _merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row: the column and last row of each merged cell, whose value is in all its rows."""
    from openpyxl.utils import column_index_from_string

    merges: dict[int, list[tuple[int, int]]] = {}
    # A sheet that is read as a stream does not offer them.
    with sheet._get_source() as source:
        for column, first, last in _MERGED.findall(source.read()):
            merges.setdefault(int(first), []).append(
                (column_index_from_string(column.decode()) - 1, int(last))
            )
    return merges


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, str):
        # Excel's escape for a carriage return.
        return value.replace("_x000D_", "\r")
    return str(value).removesuffix(" 00:00:00")


def _as_csv(rows: list[list[str]], allowance: _Allowance) -> tuple[bytes, list[int]]:
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, rows), default=0)
    allowance.take(width * len(rows))
    text, starts, line = io.StringIO(), [], 1
    writer = csv.writer(text)
    for row in rows:
        starts.append(line)
        line += 1 + sum(cell.count("\n") + cell.count("\r") - cell.count("\r\n") for cell in row)
        writer.writerow(row + [""] * (width - len(row)))
    return text.getvalue().encode(errors="replace"), starts
