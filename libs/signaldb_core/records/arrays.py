"""Arrow columns as NumPy arrays, and arithmetic that neither overflows nor depends on row order."""

import math
import sys
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]  # NaN stands for unknown.
Ints = NDArray[np.int64]  # As codes or positions, -1 stands for none.
NarrowInts = NDArray[np.int8 | np.int16 | np.int32 | np.int64]  # Widen them before any arithmetic.
Flags = NDArray[np.bool_]

_EMPTY = pa.scalar("")
LARGEST = sys.float_info.max
_SHRINK = 2.0**-64  # A power of two, so shrinking a huge number loses no digit.


def _has_values(table: pa.Table, column: str) -> bool:
    at = table.schema.get_field_index(column)
    return at >= 0 and bool(table.column(at).null_count < table.num_rows)


def floats(table: pa.Table, column: str) -> Floats:
    if not _has_values(table, column):
        return np.full(table.num_rows, np.nan)
    return np.asarray(table[column].to_numpy(), dtype=np.float64)


def ints(table: pa.Table, column: str, missing: int) -> Ints:
    if not _has_values(table, column):
        return np.full(table.num_rows, missing, dtype=np.int64)
    values = table[column]
    if values.null_count:
        values = values.cast(pa.int64()).fill_null(missing)
    return np.asarray(values.to_numpy(), dtype=np.int64)


def present(table: pa.Table, column: str) -> Flags:
    """Which rows hold text in the column."""
    if not _has_values(table, column):
        return np.zeros(table.num_rows, dtype=np.bool_)
    return _flags(pc.not_equal(table[column], _EMPTY))


def _flags(values: pa.ChunkedArray) -> Flags:
    return np.asarray((values.fill_null(False) if values.null_count else values).to_numpy())


def equal_to(table: pa.Table, column: str, text: str) -> Flags:
    if not _has_values(table, column):
        return np.zeros(table.num_rows, dtype=np.bool_)
    return _flags(pc.equal(table[column], text))


def encode(table: pa.Table, column: str) -> tuple[list[str], Ints]:
    """A column's distinct texts in code point order, and each row's position among them."""
    if not _has_values(table, column):
        return [], np.full(table.num_rows, -1, dtype=np.int64)
    encoded = pc.dictionary_encode(table[column]).combine_chunks()
    order = pc.sort_indices(encoded.dictionary)  # UTF-8 bytes sort as their code points do.
    ranks = np.full(len(order) + 1, -1, dtype=np.int64)
    ranks[order.to_numpy()] = np.arange(len(order))
    indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    return encoded.dictionary.take(order).to_pylist(), ranks[indices.to_numpy()]


def position(texts: Sequence[str], text: str) -> int | None:
    """Find a text among sorted ones."""
    index = bisect_left(texts, text)
    return index if index < len(texts) and texts[index] == text else None


def merge(left: list[str], right: list[str]) -> tuple[list[str], Ints, Ints]:
    """The union of two sorted lists, and where each list's items are in it."""
    if left == right:
        return left, np.arange(len(left)), np.arange(len(left))
    union, codes = encode(pa.table({"text": left + right}), "text")
    return union, codes[: len(left)], codes[len(left) :]


def group(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys in order, and each row's position among them. Keys are not negative."""
    if len(keys) and keys.max() < 4 * len(keys):  # Dense keys need no sort.
        seen = np.bincount(keys) > 0
        return np.flatnonzero(seen), (np.cumsum(seen) - 1)[keys]
    return np.unique(keys, return_inverse=True)


def members(groups: Ints, size: int) -> list[Ints]:
    """Each group's rows."""
    ends = np.cumsum(np.bincount(groups, minlength=size))
    return np.split(np.argsort(groups.astype(np.min_scalar_type(size)), kind="stable"), ends)[:size]


def matches(keys: Ints, ordered: Ints) -> tuple[Ints, Ints]:
    """The positions of every pair of equal values, in `keys` and in `ordered`, which is sorted."""
    starts = np.searchsorted(ordered, keys)
    counts = np.searchsorted(ordered, keys, side="right") - starts
    left = np.repeat(np.arange(len(keys)), counts)
    return left, np.arange(len(left)) + (starts - np.cumsum(counts) + counts)[left]


def tally(groups: Ints, size: int, where: Flags) -> Ints:
    return np.bincount(groups[where], minlength=size)


def firsts(groups: Ints, size: int, where: Flags, *order: Ints | Floats) -> Ints:
    """Each group's first row among those in `where`, when rows are sorted by the `order` keys."""
    rows = np.flatnonzero(where)
    rows = rows[np.lexsort([key[rows] for key in reversed(order)])]
    found, first = np.unique(groups[rows], return_index=True)
    chosen = np.full(size, -1, dtype=np.int64)
    chosen[found] = rows[first]
    return chosen


def sole(groups: Ints, members: Ints, size: int) -> Ints:
    """Each group's member, if it has exactly one."""
    low, high = np.full(size, np.iinfo(np.int64).max), np.full(size, -1)
    np.minimum.at(low, groups, members)
    np.maximum.at(high, groups, members)
    return np.where(low == high, high, -1)


def pick(values: Ints, rows: Ints) -> Ints:
    """`values[rows]`, with -1 where a row is -1."""
    return np.append(values, -1)[rows]


def group_means(groups: Ints, size: int, values: Floats) -> Floats:
    """Each group's mean over its known values."""
    known = ~np.isnan(values)
    groups, values = groups[known], values[known]
    counts = np.bincount(groups, minlength=size)
    means = np.full(size, np.nan)
    if counts.max(initial=0) <= 1:
        means[groups] = values + 0.0  # Turns -0.0 into 0.0.
        return means
    order = np.argsort(values)  # Summed from the smallest up, whichever order the rows came in.
    groups, values = groups[order], values[order]
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.bincount(groups, values, size) / counts
        if (huge := np.isinf(means)).any():
            means[huge] = (np.bincount(groups, values * _SHRINK, size) / counts / _SHRINK)[huge]
    # Rounding must not move the mean of equal values off that value.
    low, high = _bounds(groups, size, values)
    return np.minimum(np.maximum(means, low), high) + 0.0


def mean(values: Floats) -> float | None:
    """The mean of the known values, from their exact sum."""
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    low, high = float(values.min()), float(values.max())
    shrink = _SHRINK if max(-low, high) > LARGEST * _SHRINK else 1.0
    return min(max(math.fsum((values * shrink).tolist()) / len(values) / shrink, low), high) + 0.0


def exact_means(groups: Ints, size: int, values: Floats) -> Floats:
    """As `mean` of each group."""
    known = ~np.isnan(values)
    groups, values = groups[known], values[known]
    low, high = bounds(groups, size, values)
    shrink = np.where(np.maximum(-low, high) > LARGEST * _SHRINK, _SHRINK, 1.0)
    counts = np.bincount(groups, minlength=size)
    ordered = (values * shrink[groups])[np.argsort(groups, kind="stable")].tolist()
    sums = np.array(
        [math.fsum(ordered[start:end]) for start, end in pairwise([0, *np.cumsum(counts).tolist()])]
    )
    with np.errstate(invalid="ignore", over="ignore"):
        means: Floats = sums / counts / shrink
    return np.minimum(np.maximum(means, low), high) + 0.0


def ranges(groups: Ints, size: int, values: Floats) -> dict[int, tuple[float, float]]:
    """The lowest and highest known value of each group that has one."""
    low, high = bounds(groups, size, values)
    return {
        at: ends
        for at, ends in enumerate(zip(low.tolist(), high.tolist(), strict=True))
        if ends[0] <= ends[1]
    }


def bounds(groups: Ints, size: int, values: Floats) -> tuple[Floats, Floats]:
    """Each group's lowest and highest known value."""
    known = ~np.isnan(values) & (groups >= 0)
    low, high = _bounds(groups[known], size, values[known] + 0.0)
    return np.where(low <= high, low, np.nan), np.where(low <= high, high, np.nan)


def _bounds(groups: Ints, size: int, values: Floats) -> tuple[Floats, Floats]:
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(low, groups, values)
    np.maximum.at(high, groups, values)
    return low, high


def all_zero_or_one(*values: Floats) -> bool:
    return all(((each == 0) | (each == 1)).all() for each in values)


def difference(after: Floats, before: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.clip(after - before, -LARGEST, LARGEST)


def finite(value: float) -> float:
    return min(max(value, -LARGEST), LARGEST)


def known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def all_known(values: Floats) -> list[float | None]:
    found: list[float | None] = pa.array(values, from_pandas=True).to_pylist()
    return found


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def narrow(values: Ints) -> NarrowInts:
    """Counts or codes, from -1, in the fewest bytes that hold them: for keeping many runs in memory."""
    return values.astype(np.min_scalar_type(-1 - int(values.max(initial=0))))
