"""Review queues, and the judge's report."""

from signaldb_client.connection import Connection, Params
from signaldb_core.models.judging import JudgeReport, NewQueue, NextItem, Queue, QueueList


class JudgingCalls(Connection):
    """The methods of `Client` that give people answers to review, and measure a judge by their reviews."""

    def create_queue(self, queue: NewQueue) -> Queue:
        """Raises `Conflict` if the name is taken."""
        return self._call(Queue, "POST", "/evals/review-queues", body=queue.model_dump(exclude_none=True))

    def queues(self, *, limit: int | None = None, offset: int | None = None) -> QueueList:
        return self._call(QueueList, "GET", "/evals/review-queues", {"limit": limit, "offset": offset})

    def queue(self, name: str) -> Queue:
        return self._call(Queue, "GET", "/evals/review-queue", {"name": name})

    def delete_queue(self, name: str) -> None:
        self._delete("/evals/review-queue", {"name": name})

    def next_item(self, name: str, *, skip: int | None = None, again: bool = False) -> NextItem:
        """Hold an item of the queue. `skip` is a position to pass over; `again` brings those back."""
        asked: Params = {"name": name, "skip": skip, "again": again}
        return self._call(NextItem, "POST", "/evals/review-queue/next", asked, repeatable=True)

    def judge_report(
        self,
        name: str,
        *,
        run: str | None = None,
        queue: str | None = None,
        agent: str | None = None,
        set: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> JudgeReport:
        """Without a run or a queue, on all reviews of the evaluator's version that was reviewed last."""
        scope: Params = {"name": name, "run": run, "queue": queue, "agent": agent, "set": set}
        return self._call(JudgeReport, "GET", "/evals/judge", {**scope, "limit": limit, "offset": offset})
