"""What each column of a results table may hold.

Every kind of cell is read in two ways. `whole` takes an Arrow column at once, and gives up (None) at
anything unusual. `one` takes any value, and says what is wrong with it. Where both answer, they agree.
"""

import json
import math
import re
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core import semconv
from signaldb_core.files.problems import quoted
from signaldb_core.limits import MAX_IDENTITY_BYTES, MAX_VALUE_BYTES
from signaldb_core.records.columns import REVIEW
from signaldb_core.scoring.pass_rule import DEFAULT_RULE, FAIL, PASS, VERDICT_NAMES
from signaldb_core.text import clean, fits

MAX_CASE_ID_BYTES = 128

NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
# What programs and spreadsheets write where there is no value, in lower case.
_PLACEHOLDERS = frozenset(
    {"nan", "-nan", "none", "null", "nil", "undefined", "n/a", "na", "<na>", "-", "–", "—"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
_NO_FAILURE = _PLACEHOLDERS | {"false", "0", "0.0", "no", "ok", "no error", "[]", "{}"}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_WHITESPACE = "".join(chr(code) for code in range(0x3001) if chr(code).isspace())


class BadCell(Exception):
    """Its message is the reason."""


class Kind(Protocol):
    """Reads a column's cells, either one by one or all at once."""

    def one(self, value: object) -> object: ...

    def whole(self, cells: pa.Array) -> pa.Array | None: ...


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_missing(value: object) -> bool:
    """Blank, NaN, or a word such as `N/A`. For cells that hold no free text."""
    if isinstance(value, str):
        return not (word := value.strip().lower()) or word in _PLACEHOLDERS
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: object) -> str:
    """Text as it is, and any other JSON value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _scalar(value: object) -> str:
    if isinstance(value, list | dict):
        raise BadCell(f"must be a single value, not {'an array' if isinstance(value, list) else 'an object'}")
    return as_text(value)


def _none_are(mask: pa.Array) -> bool:
    return not pc.any(mask).as_py()


@dataclass(frozen=True, slots=True)
class Text:
    """A cell of free text, of at most `limit` bytes."""

    limit: int | None = None  # Without one, a long value is cut later on.
    structured: bool = False  # Arrays and objects are kept, as JSON.
    trim: bool = True

    def one(self, value: object) -> str | None:
        text = clean(as_text(value) if self.structured else _scalar(value))
        text = text.strip() if self.trim else text
        if self.limit and not fits(text, self.limit):
            raise BadCell(f"longer than {self.limit} bytes")
        return text or None

    def whole(self, cells: pa.Array) -> pa.Array | None:
        if pa.types.is_floating(cells.type):
            return None
        cells = cells.cast(pa.string())
        data = cells.buffers()[2]
        if data is not None and data.size and np.frombuffer(data, np.uint8).min() == 0:
            return None
        cells = pc.utf8_trim(cells, _WHITESPACE) if self.trim else cells
        lengths = pc.binary_length(cells)
        extremes = pc.min_max(lengths).as_py()
        if (extremes["max"] or 0) > (self.limit or MAX_VALUE_BYTES):
            return None
        return pc.if_else(pc.equal(lengths, 0), None, cells) if extremes["min"] == 0 else cells


_TEXT = Text()


class Failure(Text):
    """Text that says why something failed, where `false`, `None`, `0` and the like say that nothing did."""

    def one(self, value: object) -> str | None:
        text = super().one(value)
        return None if text and text.lower() in _NO_FAILURE else text

    def whole(self, cells: pa.Array) -> pa.Array | None:
        text = super().whole(cells)
        if text is None:
            return None
        return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(_NO_FAILURE, pa.string())), None, text)


@dataclass(frozen=True, slots=True)
class Choice:
    """A cell that holds one of a few words, in any case."""

    words: tuple[str, ...]

    def one(self, value: object) -> str | None:
        text = "" if is_missing(value) else _scalar(value).strip().lower()
        if text and text not in self.words:
            raise BadCell(f"{quoted(value)} is not {' or '.join(self.words)}")
        return text or None

    def whole(self, cells: pa.Array) -> pa.Array | None:
        text = _TEXT.whole(cells)
        return text if text is not None and set(text.unique().to_pylist()) <= {None, *self.words} else None


class Verdict(Choice):
    """Also takes the words that mean a pass or a fail as a label, as OTLP does, and 1 and 0."""

    def one(self, value: object) -> str | None:
        word = _scalar(value).strip()
        said = {"1": PASS, "1.0": PASS, "0": FAIL, "0.0": FAIL}.get(word, DEFAULT_RULE.label_verdict(word))
        return VERDICT_NAMES[said] or super().one(value)


@dataclass(frozen=True, slots=True)
class HexId:
    """A cell that holds a trace or span id."""

    digits: int

    def one(self, value: object) -> str | None:
        text = "" if is_missing(value) else _scalar(value).strip().lower()
        if text and (len(text) != self.digits or text.strip("0123456789abcdef")):
            raise BadCell(f"{quoted(value)} is not {self.digits} hex characters")
        if text and not text.strip("0"):
            raise BadCell("must not be all zeros")
        return text or None

    def whole(self, cells: pa.Array) -> pa.Array | None:
        if (text := _TEXT.whole(cells)) is None:
            return None
        text = pc.ascii_lower(text)
        valid = (
            _none_are(pc.not_equal(pc.binary_length(text), self.digits))
            and _none_are(pc.not_equal(pc.ascii_ltrim(text, "0123456789abcdef"), ""))
            and _none_are(pc.equal(text, "0" * self.digits))
        )
        return text if valid else None


@dataclass(frozen=True, slots=True)
class Number:
    """A cell that holds a finite number."""

    signed: bool = True

    def one(self, value: object) -> float | None:
        text = repr(value) if type(value) in (int, float) else _scalar(value).strip()
        if is_missing(text):
            return None
        if not NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
            raise BadCell(f"{quoted(text)} is not a finite number")
        if number < 0 and not self.signed:
            raise BadCell(f"{quoted(text)} is negative")
        return number

    def whole(self, cells: pa.Array) -> pa.Array | None:
        if (plain := cells if pa.types.is_floating(cells.type) else _TEXT.whole(cells)) is None:
            return None
        try:
            numbers = plain.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        valid = _none_are(pc.invert(pc.is_finite(numbers))) and (
            self.signed or _none_are(pc.less(numbers, 0))
        )
        return numbers if valid else None


class ScoreKind(Number):
    """Also takes `true` for 1 and `false` for 0."""

    def one(self, value: object) -> float | None:
        if isinstance(value, str | bool) and (word := str(value).strip().lower()) in _BOOLEANS:
            return _BOOLEANS[word]
        return super().one(value)


@dataclass(frozen=True, slots=True)
class Count:
    """Also takes 120.0, as data frames write a column of integers that has gaps."""

    def one(self, value: object) -> int | None:
        text = "" if is_missing(value) else _scalar(value).strip()
        digits = text.partition(".")[0] if text.rstrip("0").endswith(".") else text
        if text and not (digits.isascii() and digits.isdigit() and len(digits) <= 19 and int(digits) < 2**63):
            raise BadCell(f"{quoted(text)} is not a non-negative integer")
        return int(digits) if text else None

    def whole(self, cells: pa.Array) -> pa.Array | None:
        if pa.types.is_integer(cells.type):
            return cells if _none_are(pc.less(cells, 0)) else None
        text = _TEXT.whole(cells)
        if text is None or not _none_are(pc.invert(pc.ascii_is_decimal(text))):
            return None
        return text.cast(pa.int64()) if _none_are(pc.greater(pc.binary_length(text), 18)) else None


# What a result is, and what it says.
STRICT: dict[str, Kind] = {
    "case_id": Text(MAX_CASE_ID_BYTES),
    "name": Text(MAX_IDENTITY_BYTES),
    "score": ScoreKind(),
    "label": _TEXT,
    "error": Failure(),
    "explanation": _TEXT,
    "trace_id": HexId(32),
    "span_id": HexId(16),
    "evaluator": _TEXT,
    "trial": Count(),
}
# These describe a case's trial, not one evaluator's result.
OF_THE_TRIAL: dict[str, Kind] = {
    "latency_ms": Number(signed=False),
    "tokens_in": Count(),
    "tokens_out": Count(),
    "cost_usd": Number(signed=False),
    "category": _TEXT,
    "tags": Text(MAX_VALUE_BYTES, structured=True),  # Never cut: a gate may rest on any of them.
    "input": Text(structured=True),
    "output": Text(structured=True),
    "task_error": Failure(structured=True),
}
KINDS: dict[str, Kind] = {
    **STRICT,
    **OF_THE_TRIAL,
    "verdict": Verdict(("pass", "fail")),
    "direction": Choice(("higher", "lower", "neutral")),
    "scale_min": Number(),
    "scale_max": Number(),
    "judge_tokens": Count(),
    "judge_cost_usd": Number(signed=False),
    "set_version": Text(MAX_IDENTITY_BYTES),
    "case_subset": Failure(MAX_IDENTITY_BYTES),  # Where `false` or `none` means a whole run.
    "input_ref": _TEXT,
    "output_ref": _TEXT,
}
# An export also says what these were, which then serve as defaults, and has a `RunState`.
RUN_STATE = "run_state"
RUN_COLUMNS = ("agent", "version", "set", RUN_STATE)
EXPORT_COLUMNS = (*RUN_COLUMNS, REVIEW)

# The attribute that each column becomes, which is accepted as its name too.
ATTRIBUTES = {
    semconv.EVALUATION_NAME: "name",
    semconv.SCORE_VALUE: "score",
    semconv.SCORE_LABEL: "label",
    semconv.EVALUATION_EXPLANATION: "explanation",
    "error.type": "error",
    **{
        f"signaldb.eval.{column}": column
        for column in KINDS
        if column not in ("name", "score", "label", "explanation", "error", "trace_id", "span_id")
    },
}
