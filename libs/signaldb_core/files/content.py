"""A file's bytes, and the views of them that readers share. Each is worked out once."""

import codecs
import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from signaldb_core.errors import BadData, Problem
from signaldb_core.files import json_text
from signaldb_core.files.options import EXPORT_MARK, FileLimits, ReadOptions
from signaldb_core.files.problems import invalid, too_many_rows

_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*")


class Content:
    """A results file before its format is known."""

    def __init__(self, data: bytes, options: ReadOptions, limits: FileLimits) -> None:
        self.data, self.options, self.limits = data, options, limits
        self.is_zip = data.startswith(b"PK\x03\x04")
        self._is_utf8 = codecs.lookup(options.encoding or "utf-8").name == "utf-8"

    @cached_property
    def text(self) -> bytes:
        """The file as valid UTF-8, without a byte-order mark."""
        if self.is_zip:
            raise BadData("the file is a workbook or another zip archive, where text is needed")
        if self._is_utf8 and self.data.isascii():
            return self.data
        encoding = self.options.encoding or "UTF-8"
        try:
            decoded = self.data.decode(encoding)
            return (self.data if self._is_utf8 else decoded.encode()).removeprefix(codecs.BOM_UTF8)
        except UnicodeError as error:
            raise BadData(
                f"the file is not valid {encoding} (at byte {getattr(error, 'start', 0):,}): save it as"
                " UTF-8, or name its encoding with --encoding or the content type's charset"
            ) from None

    @cached_property
    def _start(self) -> tuple[bytes, int]:
        # Not `text` for UTF-8, so that a table's format is known before its encoding is checked.
        data = self.data if self._is_utf8 or self.is_zip else self.text
        blank = _START.match(data)
        return data, blank.end() if blank else 0

    def starts_with(self, *marks: bytes) -> bool:
        data, start = self._start
        return data.startswith(marks, start)

    @property
    def may_be_export(self) -> bool:
        return EXPORT_MARK.encode() in self._start[0]

    @cached_property
    def _ends_lines_with_cr(self) -> bool:
        data, start = self._start
        return data.find(b"\n", start) < 0 and b"\r" in data

    @cached_property
    def _first_line(self) -> tuple[Any, bool]:
        data, start = self._start
        end = data.find(b"\r" if self._ends_lines_with_cr else b"\n", start) + 1 or len(data)
        try:
            return json_text.parse(data[start:end], self.limits), not re.compile(rb"\S").search(data, end)
        except json_text.BadJson:
            return None, False

    @cached_property
    def records(self) -> list[Any]:
        """The items of a file that is one JSON array of objects, as data frames write. Else none."""
        if self.starts_with(b"["):
            with suppress(BadData):
                if isinstance(items := self.document, list) and items and isinstance(items[0], dict):
                    return items
        return []

    @cached_property
    def json_lines(self) -> bytes:
        """`text` with one value on each line, and line feeds between them."""
        if len(self.records) > self.limits.rows:
            raise too_many_rows(self.limits.rows)
        if self.records:
            return "\n".join(map(json.dumps, json_text.shallow(self.records))).encode()
        return self.text.replace(b"\r", b"\n") if self._ends_lines_with_cr else self.text

    @property
    def first_object(self) -> dict[str, Any]:
        """The object on the first of `json_lines`. Empty if that is anything else."""
        value = self.records[0] if self.records else self._first_line[0]
        return value if isinstance(value, dict) else {}

    @cached_property
    def document(self) -> Any:
        """The whole file as one JSON value."""
        value, is_all = self._first_line
        try:
            return value if is_all else json_text.parse(self.text, self.limits)
        except json_text.BadJson as error:
            raise invalid([Problem(row=error.line, reason=str(error))]) from None
