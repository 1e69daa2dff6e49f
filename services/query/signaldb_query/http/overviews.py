"""Agents, evaluators and their settings."""

from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.overviews import AgentList, EvaluatorList, Source
from signaldb_query.http.guard import Editor, End, Reader, Start, api_router
from signaldb_query.operations.overviews import agents, evaluators

router = api_router("overviews")


@router.get("/evals/agents")
def list_agents(
    context: Reader,
    source: Source = "offline",
    agent: str | None = None,
    start: Start = "now-7d",
    end: End = "now",
) -> AgentList:
    """Each agent's scores, against the window of the same length before."""
    return agents.list_agents(context, source=source, agent=agent, start=start, end=end)


@router.get("/evals/evaluators")
def list_evaluators(context: Reader, start: Start = "now-30d", end: End = "now") -> EvaluatorList:
    return evaluators.list_evaluators(context, start=start, end=end)


@router.get("/evals/evaluator")
def get_evaluator_settings(context: Reader, name: str) -> EvaluatorSettings:
    return evaluators.get_settings(context, name)


@router.put("/evals/evaluator")
def replace_evaluator_settings(context: Editor, name: str, settings: EvaluatorSettings) -> EvaluatorSettings:
    """Applies to stored runs too. `{}` restores the defaults."""
    return evaluators.replace_settings(context, name, settings)
