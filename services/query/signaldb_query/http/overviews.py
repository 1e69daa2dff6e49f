"""Agents, evaluators and their settings."""

from typing import Annotated

from fastapi import Query

from signaldb_core.models.evaluators import EvaluatorSettings, SettingsPreview
from signaldb_core.models.overviews import DEFAULT_POINTS, AgentList, EvaluatorList, Source
from signaldb_query.http.guard import Editor, End, Reader, Start, api_router
from signaldb_query.operations.overviews import agents, evaluators
from signaldb_query.operations.overviews import settings as evaluator_settings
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
    return evaluator_settings.get_settings(context, name)


@router.put("/evals/evaluator")
def replace_evaluator_settings(
    context: Editor,
    name: str,
    settings: EvaluatorSettings,
    replaces: Annotated[
        str | None, Query(description="A preview's `revision`: 409 if it has changed.")
    ] = None,
) -> EvaluatorSettings:
    """Applies to stored runs too. `{}` restores the defaults."""
    return evaluator_settings.replace_settings(context, name, settings, replaces)


@router.post("/evals/evaluator/preview")
def preview_evaluator_settings(context: Reader, name: str, settings: EvaluatorSettings) -> SettingsPreview:
    """What these settings would change in the evaluator's newest results. Nothing is saved."""
    return evaluator_settings.preview_settings(context, name, settings)
