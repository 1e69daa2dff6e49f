"""Review queues, and the judge's report."""

from typing import Annotated

from fastapi import Depends, Query

from signaldb_core.models.judging import JudgeReport, NewQueue, NextItem, Queue, QueueList
from signaldb_query.http.guard import Editor, Limit, Offset, Reader, api_router, needs
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.judging import queues, report, reviewing
from signaldb_query.operations.runs.references import Lookup

router = api_router("judging")

_Reviewer = Annotated[Context, Depends(needs(Permission.REVIEW))]


@router.post("/evals/review-queues", status_code=201)
def create_review_queue(context: _Reviewer, queue: NewQueue) -> Queue:
    """By default, answers of a run, drawn at random within each of the judge's verdicts."""
    return queues.create_queue(context, queue)


@router.get("/evals/review-queues")
def list_review_queues(
    context: Reader, limit: Annotated[int, Query(ge=0, le=100)] = 50, offset: Offset = 0
) -> QueueList:
    return queues.list_queues(context, limit=limit, offset=offset)


@router.get("/evals/review-queue")
def get_review_queue(context: Reader, name: str) -> Queue:
    return queues.get_queue(context, name)


@router.delete("/evals/review-queue", status_code=204)
def delete_review_queue(context: Editor, name: str) -> None:
    """Its reviews stay, but are no longer a random sample."""
    queues.delete_queue(context, name)


@router.post("/evals/review-queue/next")
def take_next_item(
    context: _Reviewer,
    name: str,
    skip: Annotated[int | None, Query(description="The `position` of an item to pass over.")] = None,
    again: Annotated[bool, Query(description="Bring back what the caller has skipped.")] = False,
) -> NextItem:
    """Holds an item for the caller, for 15 minutes. Answer it with `POST /evals/reviews`."""
    return reviewing.next_item(context, name, skip=skip, again=again)


@router.get("/evals/judge")
def get_judge_report(
    context: Reader,
    name: Annotated[str, Query(description="The evaluator.")],
    run: str | None = None,
    queue: str | None = None,
    agent: str | None = None,
    set: str | None = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> JudgeReport:
    """Without a run or a queue, on all reviews of the version that was reviewed last."""
    lookup = Lookup(agent=agent, set=set)
    return report.judge_report(context, name, run, lookup, queue=queue, limit=limit, offset=offset)
