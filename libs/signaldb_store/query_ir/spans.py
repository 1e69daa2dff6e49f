"""Query IR conditions for other readers of spans."""

from collections.abc import Collection, Sequence

from signaldb_core.access import DatasetKey
from signaldb_core.models.query import Predicate, check_size
from signaldb_store import tables
from signaldb_store.query_ir.predicates import condition
from signaldb_store.query_ir.relation import Select
from signaldb_store.query_ir.sources import QuerySource


def matching_spans(
    dataset_key: DatasetKey,
    window: tuple[int, int],
    filters: Sequence[Predicate],
    now_ns: int,
    of_traces: Collection[str] | None = None,
) -> Select:
    """Every column of the spans that start in the window and meet all the filters, each span once.

    Raises BadData, naming a position such as `filters[1].value`.
    """
    check_size(filters, "filters")
    source = QuerySource(tables.spans, dataset_key, window)
    for at, predicate in enumerate(filters):
        source.narrow(condition(predicate, f"filters[{at}]", source.scalar, now_ns))
    source.narrow_by_trace(filters)
    if of_traces is not None:
        source.narrow_to_traces(of_traces)
    return source.select(tables.spans)
