"""The ranking of many runs."""

from collections.abc import Sequence

from signaldb_client.connection import Connection
from signaldb_core.models.ranking import CasesIn, RankedBy, Ranking, check_run_count


class RankingCalls(Connection):
    """The method of `Client` that ranks runs."""

    def rank(
        self,
        runs: Sequence[str],
        *,
        evaluator: str | None = None,
        by: RankedBy | None = None,
        cases_in: CasesIn | None = None,
        agent: str | None = None,
        set: str | None = None,
        start: str | None = None,
        end: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> Ranking:
        """Each run is an id, `latest:VERSION` or `@pinned`. `limit` asks for so many cases in `grid`."""
        check_run_count(len(runs))
        terms = {"evaluator": evaluator, "by": by, "cases_in": cases_in}
        rest = {"agent": agent, "set": set, "from": start, "to": end, "limit": limit, "offset": offset}
        return self._call(Ranking, "GET", "/evals/rank", {"run": list(runs), **terms, **rest})
