"""Production traces, and scores for them."""

from collections.abc import Iterable

from signaldb_client.connection import Connection
from signaldb_core.models.scores import AcceptedScores, NewScore


class ProductionCalls(Connection):
    """The methods of `Client` that list and score production traces."""

    def add_scores(self, scores: Iterable[NewScore]) -> AcceptedScores:
        """Up to 1,000. All are stored, or none, and one that was sent before counts once."""
        body = {"scores": [each.model_dump(mode="json", exclude_none=True) for each in scores]}
        return self._call(AcceptedScores, "POST", "/evals/scores", None, body, repeatable=True)
