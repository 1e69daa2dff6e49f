"""The Query IR tool."""

from itertools import groupby
from typing import Annotated, get_args

from pydantic import BaseModel, Field, SkipValidation

from signaldb_core.models.query import Function, Operator, Query
from signaldb_core.models.query_answers import QueryAnswer, Series
from signaldb_query.mcp.tool import AS_OBJECT, Arguments, Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations import queries
from signaldb_query.operations.context import Context, Permission


class _RunQuery(Arguments):
    # Checked by `run_query`, whose refusals give positions.
    query: Annotated[Query, SkipValidation, AS_OBJECT] = Field(
        description='Stages: `where` (which nests by `and`, `or`, `not`), `aggregate`, {"order": [{"of": '
        '"mean", "dir": "desc"}]}, {"limit": 9}, {"topk": {"n": 3, "of": "mean"}}. '
        f"`op`: {', '.join(get_args(Operator))}. `fn`: {', '.join(get_args(Function))}; a quantile has `arg`."
    )
    limit: int = Field(500, ge=0, le=10_000)
    offset: Offset = 0


@tool("Run a Query IR document", QueryAnswer, Permission.QUERY)
def query_ir(context: Context, given: _RunQuery) -> Page:
    """Filter and aggregate raw logs or spans, for what the other tools do not answer, such as trends.

    Eval results are `logs` with the `event_name` `gen_ai.evaluation.result`. Their fields are
    gen_ai.evaluation.{name, score.value, score.label, explanation}, error.type, gen_ai.agent.{name, version},
    signaldb.eval.{run_id, set, case_id, category}, timestamp and trace_id. Production results have no run_id.
    `traces` have trace_id, span.name, duration (nanoseconds), status.code, start_time_unix_nano, and any
    attribute, such as gen_ai.operation.name and gen_ai.tool.name. `result` is `rows` without an aggregate
    (choose `fields`), `table` with one, and `series` if it has a `step`. Mean score by version:
    {"irVersion": 9, "from": "logs", "range": {"from": "now-30d", "to": "now"}, "result": "table",
    "pipeline": [{"where": {"field": "gen_ai.evaluation.name", "op": "eq", "value": "Correctness"}},
    {"aggregate": {"by": ["gen_ai.agent.version"], "aggs": [
    {"fn": "avg", "of": "gen_ai.evaluation.score.value", "as": "mean"}]}}]}
    Scores are as they were sent, without the pass rule or statistics: judge runs with compare_eval_runs.
    For later pages, give the first page's `window` as the range, in strings, so that `now` does not move.
    """
    start, stop = given.offset, given.offset + given.limit
    found = queries.run_query(context, given.query, range(start, stop + 1))
    if found.result != "series":
        more = len(found.rows) > given.limit
        del found.rows[given.limit :]
        return Page.of(found, "rows", offset=start, more=more)
    points = [(at, point) for at, series in enumerate(found.series) for point in series.points][start:]

    def first(shown: int) -> BaseModel:
        series = [
            Series(labels=found.series[at].labels, points=[point for _, point in own])
            for at, own in groupby(points[:shown], key=lambda each: each[0])
        ]
        return found.model_copy(update={"series": series})

    return Page(
        first=first,
        count=min(len(points), given.limit),
        paths=("series", "series[].points"),
        offset=start,
        has_more=lambda shown: shown < len(points),
    )
