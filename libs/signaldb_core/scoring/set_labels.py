"""A stored eval set's categories and tags, laid into a run's results, where comparisons read them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.records import arrays
from signaldb_core.records.names import composed
from signaldb_core.records.tags import tags_in, tags_text

# By case id, its category and its tags.
Labels = Mapping[str, tuple[str | None, Sequence[str]]]


class SetLabels:
    """What a set adds to the run with these results: tags, and categories where the results name none."""

    def __init__(self, labels: Labels, results: pa.Table) -> None:
        self._categories = {composed(case_id): name for case_id, (name, _) in labels.items() if name}
        self._tags = {composed(case_id): tags for case_id, (_, tags) in labels.items() if tags}
        if self._categories:
            ids, case = arrays.encode(results, "case_id")
            for at in np.unique(case[(case >= 0) & arrays.present(results, "category")]).tolist():
                self._categories.pop(composed(ids[at]), None)

    def applied_to(self, results: pa.Table) -> pa.Table:
        """`results` are the run's, or a part of them."""
        if not (self._categories or self._tags) or not results.num_rows:
            return results
        ids, case = arrays.encode(results, "case_id")
        ids = [*map(composed, ids), ""]  # The last is for results without a case.
        if self._categories:
            stored = pa.array(map(self._categories.get, ids), pa.string()).take(case % len(ids))
            sent = [results["category"]] if "category" in results.column_names else []
            results = _with(results, "category", pc.coalesce(*sent, stored))
        if self._tags:
            texts, text = arrays.encode(results, "tags")
            own = [*map(tags_in, texts), []]
            pairs, pair = arrays.group(case % len(ids) * len(own) + text % len(own))
            merged = [
                tags_text([*own[each % len(own)], *self._tags.get(ids[each // len(own)], ())])
                for each in pairs.tolist()
            ]
            # Encoded, since a copy on each result could be far larger than the run.
            results = _with(results, "tags", pa.array(merged, pa.string()).dictionary_encode().take(pair))
        return results


def _with(results: pa.Table, column: str, values: pa.Array) -> pa.Table:
    return results.drop_columns([column] * (column in results.column_names)).append_column(column, values)
