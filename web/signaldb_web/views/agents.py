"""Each agent's scores over time."""

import time
from dataclasses import dataclass
from typing import get_args

from starlette.responses import Response

from signaldb_core.models.overviews import Agent, Source
from signaldb_core.models.runs import Run
from signaldb_core.present.moves import Figure
from signaldb_core.times import parse_window, to_datetime
from signaldb_query.operations import ingests, monitors
from signaldb_query.operations.overviews import agents
from signaldb_query.operations.overviews.newest_runs import newest_pairs
from signaldb_web import charts
from signaldb_web.page_request import PageRequest

_AGENTS_SHOWN, _CHARTS_SHOWN, _ALERTS_SHOWN = 5, 12, 3
_FIGURES: tuple[Figure, ...] = ("mean", "pass_rate")


@dataclass(frozen=True, slots=True, kw_only=True)
class _Panel:
    agent: Agent
    axis: charts.TimeAxis
    charts: list[charts.ScoreChart]
    pairs: list[tuple[Run, Run]]
    colours: dict[str | None, int]


def show(page: PageRequest) -> Response:
    context, offset = page.context, page.number("offset")
    source, figure = page.choice("source", get_args(Source)), page.choice("figure", _FIGURES)
    start, end = page.window("now-7d")
    found = agents.list_agents(context, source=source, start=start, end=end, points=charts.MAX_POINTS).agents
    chosen = [agent for agent in found if page.text("agent") in (None, agent.name)]
    first, last = map(to_datetime, parse_window(start, end, time.time_ns()))
    panels = [
        _panel(page, agent, figure, charts.TimeAxis.covering(agent, first, last))
        for agent in chosen[offset : offset + _AGENTS_SHOWN]
    ]
    return page.render(
        "agents.html",
        panels=panels,
        alerts=monitors.list_alerts(context, state="firing", agent=page.text("agent"), limit=_ALERTS_SHOWN),
        names=[agent.name for agent in found if agent.name],
        total=len(chosen),
        offset=offset,
        step=_AGENTS_SHOWN,
        source=source,
        figure=figure,
        start=start,
        has_any=bool(found) or ingests.get_health(context).last_received_at is not None,
    )


def _panel(page: PageRequest, agent: Agent, figure: Figure, axis: charts.TimeAxis) -> _Panel:
    drawn = (charts.score_chart(evaluator, figure, axis) for evaluator in agent.evaluators[:_CHARTS_SHOWN])
    has_runs = agent.runs and agent.name is not None
    return _Panel(
        agent=agent,
        charts=list(filter(None, drawn)),
        axis=axis,
        pairs=newest_pairs(page.context, agent.name or "", *page.window("now-7d")) if has_runs else [],
        colours={each.version: at for at, each in enumerate(agent.by_version[: charts.COLOURS])},
    )
