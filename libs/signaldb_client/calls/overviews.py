"""Agents and evaluators over a time range, and how an evaluator's results are read."""

from signaldb_client.connection import Connection
from signaldb_core.models.evaluators import EvaluatorSettings, SettingsPreview
from signaldb_core.models.overviews import AgentList, EvaluatorList


class OverviewCalls(Connection):
    """The methods of `Client` for agents and evaluators."""

    def agents(
        self,
        *,
        source: str | None = None,
        agent: str | None = None,
        start: str | None = None,
        end: str | None = None,
        points: int | None = None,
    ) -> AgentList:
        """`source` is `offline` (the default), `production` or `both`. A line has the last `points` runs."""
        params = {"source": source, "agent": agent, "from": start, "to": end, "points": points}
        return self._call(AgentList, "GET", "/evals/agents", params)

    def evaluators(self, *, start: str | None = None, end: str | None = None) -> EvaluatorList:
        return self._call(EvaluatorList, "GET", "/evals/evaluators", {"from": start, "to": end})

    def evaluator_settings(self, name: str) -> EvaluatorSettings:
        return self._call(EvaluatorSettings, "GET", "/evals/evaluator", {"name": name})

    def set_evaluator_settings(
        self, name: str, settings: EvaluatorSettings, *, replaces: EvaluatorSettings | None = None
    ) -> EvaluatorSettings:
        """Replace all of the evaluator's settings. They apply to stored runs too.

        Raises `Conflict` if `replaces` is given, and the saved settings are no longer those.
        """
        params = {"name": name, "replaces": replaces.revision if replaces else None}
        return self._call(EvaluatorSettings, "PUT", "/evals/evaluator", params, settings)

    def preview_evaluator_settings(self, name: str, settings: EvaluatorSettings) -> SettingsPreview:
        """What saving these settings would change in the evaluator's newest results."""
        path = "/evals/evaluator/preview"
        return self._call(SettingsPreview, "POST", path, {"name": name}, settings, repeatable=True)
