"""Agents, evaluators and their settings."""

from typing import Annotated

from fastapi import Query

from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.overviews import DEFAULT_POINTS, AgentList, EvaluatorList, Source
from signaldb_query.http.guard import Editor, End, Reader, Start, api_router
from signaldb_query.operations.overviews import agents, evaluators
from signaldb_query.operations.overviews.history import MAX_RUNS

router = api_router("overviews")


@router.get("/evals/agents")
def list_agents(
    context: Reader,
    source: Source = "offline",
    agent: str | None = None,
    start: Start = "now-7d",
    end: End = "now",
    points: Annotated[int, Query(ge=0, le=MAX_RUNS)] = DEFAULT_POINTS,
) -> AgentList:
    """Each agent's scores, against the window of the same length before. A line has `points` runs at most."""
    return agents.list_agents(context, source=source, agent=agent, start=start, end=end, points=points)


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
