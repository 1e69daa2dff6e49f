"""Query IR: users' own questions about logs, results and spans."""

import time

from signaldb_core import semconv
from signaldb_core.models.query import read_query
from signaldb_core.models.query_answers import QueryAnswer
from signaldb_ingest.otlp.attributes import RESULT_COLUMNS
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import hiding
from signaldb_query.operations.lanes import moved_to
from signaldb_store.query_ir.sources import ResultLayout

_LAYOUT = ResultLayout(
    semconv.EVALUATION_RESULT, {key: column.name for key, column in RESULT_COLUMNS.items()}
)


def run_query(context: Context, document: object, page: range | None = None) -> QueryAnswer:
    """`document` is a `Query`, or one as parsed from JSON. `page` chooses rows, and leaves a series whole."""
    context.require(Permission.QUERY)
    query = read_query(document)
    context.principal.require(f"{query.source}:read")
    context.catch_up()
    page = None if query.result == "series" else page
    with moved_to(context.service.lanes.queries, context.principal):
        return context.store.queries.run(
            context.dataset_key, query, _LAYOUT, time.time_ns(), page, withhold=hiding.hides_any(context)
        )
