"""A stored eval set's categories, laid under those that a run's results name."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc


def with_categories(results: pa.Table, categories: Mapping[str, str | None]) -> pa.Table:
    """Give the set's category to each case whose results name none."""
    if not any(categories.values()) or "case_id" not in results.column_names:
        return results
    if "category" not in results.column_names:
        results = results.append_column("category", pa.nulls(results.num_rows, pa.string()))
    named = results["case_id"].filter(results["category"].is_valid()).unique().to_pylist()
    known = {case_id: category for case_id in categories.keys() - named if (category := categories[case_id])}
    if not known:
        return results
    stored = pa.array(known.values()).take(pc.index_in(results["case_id"], pa.array(known.keys())))
    at = results.column_names.index("category")
    return results.set_column(at, "category", pc.coalesce(results["category"], stored))
