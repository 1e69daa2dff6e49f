"""What spreadsheets and typists do to cells: numbers in a locale, names respelt, text run as a formula."""

import re
import unicodedata
from collections import Counter
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.files.problems import quoted
from signaldb_core.files.tables.cells import KINDS, NUMBER, OF_THE_TRIAL, BadCell, Number
from signaldb_core.files.tables.headings import SCORE_PREFIX
from signaldb_core.files.tables.table import ParsedTable, listed

# The apostrophe itself is guarded too, so that taking one off always gives back the text.
_NEEDS_GUARD = r"^([=+\-@'\s\p{Z}＝＋－＠])"
_MAX_NUMBER_LENGTH = 64
_COUNTS = ("tokens_in", "tokens_out", "judge_tokens")
# A cell may repeat the unit that its column's name gives.
_UNITS = {"cost_usd": re.compile(r"^\s*\$|\$\s*$"), "latency_ms": re.compile(r"ms\s*$")}


def _spelling(mark: str, groupers: str) -> re.Pattern[str]:
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:[{groupers} '’\xa0\u202f][0-9]{{3}})+"
    return re.compile(rf"([+−-]?)({whole})(?:[{mark}]([0-9]+))?([eE][+-]?[0-9]{{1,3}})?\s?(%?)")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def guard(text: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run."""
    return pc.replace_substring_regex(text, _NEEDS_GUARD, r"'\1", max_replacements=1)


def unguard(cells: Any) -> pa.Array:
    text = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
    return pc.if_else(pc.starts_with(text, "'"), pc.utf8_slice_codeunits(text, 1), text)


def spells_a_number(text: str) -> bool:
    return bool(NUMBER.fullmatch(text.strip()) or _readings(text.strip()))


def respell_numbers(cells: ParsedTable) -> None:
    """Rewrite `0,5`, `1,234.5` and `85%` plainly. The file's other numbers say what `1,234` means."""
    columns = {
        name: column
        for name, column in cells.columns.items()
        if isinstance(KINDS.get(name), Number) or name in _COUNTS or name.startswith(SCORE_PREFIX)
    }
    if all(_is_plain(name, column) for name, column in columns.items()):
        return
    texts = {name: listed(column) for name, column in columns.items()}
    for name in _UNITS.keys() & texts.keys():
        texts[name] = [_UNITS[name].sub("", text) for text in texts[name]]
    readings = {text: _readings(text.strip()) for text in set().union(*texts.values()) if text}
    marks = {next(iter(reading)) for reading in readings.values() if len(reading) == 1}
    for name, column in texts.items():
        plain = {text: _choose(text, readings[text], marks, name) for text in set(column) if text}
        cells.columns[name] = [plain.get(text, text) for text in column]


def respell_names(cells: ParsedTable) -> None:
    """`TONE` or `Tone.` among rows of `Tone` is the same evaluator, unless some case has both."""
    names = cells.columns.get("name", [])
    spellings: dict[str, set[str]] = {}
    # In JSON, a cell may hold any value.
    for name in {
        n for n in (names if isinstance(names, list) else listed(names.unique())) if isinstance(n, str)
    }:
        key = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")
        spellings.setdefault(key, set()).add(name.strip())
    key_of = {name: key for key, found in spellings.items() if key and len(found) > 1 for name in found}
    if not key_of or "case_id" not in cells.columns:
        return
    sent = listed(names)
    names = [name.strip() if isinstance(name, str) else "" for name in sent]
    on_case: dict[tuple[str, str], str] = {}
    distinct = {
        key_of[name]
        for case, name in zip(listed(cells.columns["case_id"]), names, strict=True)
        if name in key_of and on_case.setdefault((str(case).strip(), key_of[name]), name) != name
    }
    usual: dict[str, str] = {}
    for name, _ in Counter(names).most_common():
        if name in key_of and key_of[name] not in distinct:
            usual.setdefault(key_of[name], name)
    cells.columns["name"] = [
        usual.get(key_of.get(name, ""), own) for name, own in zip(names, sent, strict=True)
    ]


def _is_plain(name: str, column: Any) -> bool:
    if isinstance(column, list) or Number().whole(column) is None:
        return False
    return name not in _COUNTS or not pc.any(pc.match_substring_regex(column, r"\.[0-9]{3}")).as_py()


def _readings(text: str) -> dict[str, str]:
    """The number that the text spells, for each decimal mark under which it spells one."""
    readings = {}
    for mark, spelling in _SPELLINGS.items():
        if len(text) <= _MAX_NUMBER_LENGTH and (match := spelling.fullmatch(text)) and (match[2] or match[3]):
            sign, whole, fraction, exponent, percent = match.groups("")
            number = (
                sign.replace("−", "-")
                + re.sub("[^0-9]", "", whole)
                + (fraction and "." + fraction)
                + exponent
            )
            readings[mark] = str(Decimal(number).scaleb(-2)) if percent else number
    return readings


def _choose(text: str, readings: dict[str, str], marks: set[str], column: str) -> str | BadCell:
    if len(set(readings.values())) < 2:
        return next(iter(readings.values()), text)
    if column in _COUNTS and len(marks) != 1:
        return min(readings.values(), key=lambda number: "." in number)  # No count has a fraction.
    # A judge may write 1.125 into a sheet of decimal commas, but a measure of 1.250 there is 1250.
    if column in OF_THE_TRIAL and len(marks) == 1:
        return readings[next(iter(marks))]
    if NUMBER.fullmatch(text.strip().rstrip("% ").lstrip("−")):
        if "," not in marks:
            return readings["."]
    elif len(marks) == 1:
        return readings[next(iter(marks))]
    return BadCell(
        f"{quoted(text)} could mean {' or '.join(readings.values())}: save the file without thousands"
        " separators, and with a point as its decimal mark"
    )
