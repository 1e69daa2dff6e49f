"""Spans as a forest, whatever their parent ids say."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.lazy import lazy
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.records.columns import SPAN_OUTLINES

_ORDER = ("start_ns", "trace_id", "span_id")


class SpanTree:
    """`spans` holds each span once, by start time.

    A span whose parent is missing is a root, and so is the earliest span of a cycle. Walks double their
    stride at each step, so a deep chain costs little more than a flat trace.
    """

    def __init__(self, spans: pa.Table) -> None:
        self.spans, self._ids = spans, pa.array([], pa.string())
        if not spans.num_rows:
            return
        # The other columns only settle which of two differing copies is kept, whatever their order.
        keys = [name for name in dict.fromkeys((*_ORDER, *SPAN_OUTLINES.names)) if name in spans.column_names]
        spans = spans.sort_by([(name, "ascending") for name in keys])
        self.spans, self._ids = spans, _ids(spans, "span_id")
        if len(self._ids.unique()) < spans.num_rows:
            first = pc.index_in(self._ids, value_set=self._ids).fill_null(-1).to_numpy()
            once = (first == np.arange(spans.num_rows)) | (first < 0)
            self.spans, self._ids = spans.filter(once), self._ids.filter(once)

    def find(self, table: pa.Table, column: str) -> Ints:
        """The span that each row of `table` names by its `trace_id` and `column`."""
        found = pc.index_in(_ids(table, column), value_set=self._ids, skip_nulls=True)
        return np.asarray(found.fill_null(-1).to_numpy(), dtype=np.int64)

    @lazy
    def _parents(self) -> Ints:
        """Each span's parent. One more entry stands above all roots, and is its own parent."""
        top = self.spans.num_rows
        parents = np.append(self.find(self.spans, "parent_span_id"), top)
        parents[parents < 0] = top
        above, earliest = parents, np.arange(top + 1)
        for _ in range(top.bit_length()):
            if (above == top).all():
                return parents
            above, earliest = above[above], np.minimum(earliest, earliest[above])
        parents[earliest[above]] = top  # A walk this long has ended at the top or in a cycle.
        return parents

    def nearest(self, marked: Flags) -> Ints:
        """For each span, the closest marked span at or above it."""
        top = len(marked)
        above = np.where(np.append(marked, True), np.arange(top + 1), self._parents)
        while not np.array_equal(further := above[above], above):
            above = further
        return np.where(above == top, -1, above)[:top]

    def highest(self, marked: Flags) -> Flags:
        """The marked spans that have no marked span above them."""
        return marked & (self._nearest_above(marked) < 0)

    def lowest(self, marked: Flags) -> Flags:
        """The marked spans that have no marked span below them."""
        covers = np.zeros(len(marked) + 1, dtype=np.bool_)
        covers[self._nearest_above(marked)[marked]] = True
        return marked & ~covers[:-1]

    def _nearest_above(self, marked: Flags) -> Ints:
        return np.append(self.nearest(marked), -1)[self._parents[:-1]]


def _ids(table: pa.Table, column: str) -> pa.Array:
    """Span ids are unique only within a trace."""
    if column not in table.column_names:
        return pa.nulls(table.num_rows, pa.string())
    trace = table["trace_id"].fill_null("") if "trace_id" in table.column_names else ""
    return pc.binary_join_element_wise(trace, table[column], "/").combine_chunks()
