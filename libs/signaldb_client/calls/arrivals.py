"""Production traces as they arrive."""

from collections.abc import Iterable

from signaldb_client.connection import Connection, Params
from signaldb_core.models.arrivals import Arrivals, TraceAnswers


class ArrivalCalls(Connection):
    """The methods of `Client` that `evals score` reads with."""

    def arrivals(
        self, cursor: str | None = None, *, start: str | None = None, end: str | None = None
    ) -> Arrivals:
        """The next trace ids after a cursor, or the first of a range. Without `end`, it has none."""
        return self._call(Arrivals, "GET", "/evals/arrivals", {"cursor": cursor, "from": start, "to": end})

    def answers(
        self, trace_ids: Iterable[str], *, agent: str | None = None, settle: float | None = None
    ) -> TraceAnswers:
        """Of up to 25 traces, what the agent was asked and answered in those that are complete."""
        asked: Params = {"trace": list(trace_ids), "agent": agent, "settle": settle}
        return self._call(TraceAnswers, "GET", "/evals/answers", asked)
