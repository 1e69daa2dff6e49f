"""Production traces, and scores for them."""

from collections.abc import Iterable

from signaldb_client.connection import Connection, Params
from signaldb_core.models.production import ScoredTraceList
from signaldb_core.models.scores import AcceptedScores, NewScore


class ProductionCalls(Connection):
    """The methods of `Client` that list and score production traces."""

    def scored_traces(
        self,
        *,
        agent: str | None = None,
        version: str | None = None,
        category: str | None = None,
        evaluator: str | None = None,
        failing: bool = False,
        errors: bool = False,
        crashed: bool = False,
        start: str = "now-30d",
        end: str = "now",
        limit: int = 50,
        cursor: str | None = None,
    ) -> ScoredTraceList:
        """Newest first. Give the answer's `next_cursor` as `cursor` for the next page."""
        whose: Params = {"agent": agent, "version": version, "category": category, "evaluator": evaluator}
        which: Params = {"failing": failing, "errors": errors, "crashed": crashed, "from": start, "to": end}
        return self._call(
            ScoredTraceList, "GET", "/evals/traces", {**whose, **which, "limit": limit, "cursor": cursor}
        )

    def add_scores(self, scores: Iterable[NewScore]) -> AcceptedScores:
        """Up to 1,000. All are stored, or none, and one that was sent before counts once."""
        body = {"scores": [each.model_dump(mode="json", exclude_none=True) for each in scores]}
        return self._call(AcceptedScores, "POST", "/evals/scores", None, body, repeatable=True)
