"""Attaches scores to production traces."""

from collections.abc import Sequence

from signaldb_core.errors import Conflict, Problem, TimedOut
from signaldb_core.models.scores import AcceptedScores, NewScore
from signaldb_ingest.pipeline import for_writer, read_scores
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.lanes import standing_aside
from signaldb_query.operations.processors import chain_of
from signaldb_query.operations.runs.uploads import DURABLE_WITHIN_SECONDS, QUERYABLE_WITHIN_SECONDS


def add_scores(context: Context, scores: Sequence[NewScore]) -> AcceptedScores:
    """Returns once they are durable. After `Unavailable` or `TimedOut`, a retry is safe."""
    context.require(Permission.SCORE)
    context.service.limiter.admit(context.principal, len(scores))
    _refuse_traces_of_runs(context, scores)
    batch = read_scores(scores, context.principal, chain_of(context, context.principal.dataset_id))
    durable = context.service.writer.submit(for_writer(batch))
    try:
        with standing_aside():
            durable.result(DURABLE_WITHIN_SECONDS)
    except TimeoutError:
        raise TimedOut(
            f"no writer answered within {DURABLE_WITHIN_SECONDS:g} seconds: send the scores again"
        ) from None
    return AcceptedScores(
        accepted=batch.results.num_rows,
        ingest_id=batch.ingest_id,
        queryable=context.catch_up(QUERYABLE_WITHIN_SECONDS),
        warnings=[each.detail for each in batch.rejections],
    )


def _refuse_traces_of_runs(context: Context, scores: Sequence[NewScore]) -> None:
    """One that proves to be a run's only later is dropped then, and shows in ingest health."""
    owners = context.store.trace_search.owners(context.dataset_key, {each.trace_id for each in scores})
    of_runs = {trace_id for trace_id, owner in owners.items() if owner.is_of_run}
    if problems := [
        Problem(column=f"scores.{at}.trace_id", reason=f"the trace {each.trace_id} belongs to an offline run")
        for at, each in enumerate(scores)
        if each.trace_id in of_runs
    ]:
        raise Conflict(
            f"{problems[0].reason}, which a score must not change afterwards, so none was stored:"
            " review the run's result, or send the result with the run's id",
            details=problems,
        )
