"""Agents and evaluators."""

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_cli.tables import Field, number, table
from signaldb_cli.views.runs import counting, crashes, errors
from signaldb_core.models.evaluators import EvaluatorSettings, SettingsPreview
from signaldb_core.models.overviews import Agent, AgentEvaluator, AgentList, EvaluatorList
from signaldb_core.present import formatting
from signaldb_core.present.formatting import UNKNOWN, count, percent
from signaldb_core.present.moves import CRASHES_COUNT, NO_DIRECTION, mean_misleads

_LISTED_VERSIONS = 5


def show_agents(found: AgentList) -> None:
    span = f"from {found.window.start} to {found.window.end}"
    if not found.agents:
        kind = "" if found.source == "both" else f"{found.source} "
        output.prose(f"No {kind}results {span}. Try --from or --source.")
        return
    for agent in found.agents:
        _show_agent(agent)
        output.line()
    kind = "offline and production" if found.source == "both" else found.source
    output.prose((f"{kind.capitalize()} results {span}, against the period before.", FAINT))
    if any(agent.task_errors or agent.previous_task_errors for agent in found.agents):
        output.prose((CRASHES_COUNT, FAINT))


def _show_agent(agent: Agent) -> None:
    totals = [count(agent.runs, "run")] if agent.runs else []
    totals += [
        count(agent.results, "result"),
        f"pass rate {_since(agent.previous_pass_rate, agent.pass_rate)}{counting(agent.task_errors)}",
    ]
    if any(found.pass_rate_in_doubt for found in agent.evaluators):
        totals[-1] += ", if higher scores are better"
    output.prose(output.joined([(agent.name or "unnamed agent", STRONG), *totals]))
    if versions := [marker.version for marker in agent.versions]:
        earlier = "…, " if len(versions) > _LISTED_VERSIONS else ""
        output.prose(earlier + ", ".join(versions[-_LISTED_VERSIONS:]), lead=("Versions  ", FAINT))
    table(
        [
            Field("Evaluator", found.name),
            number("Results", found.results, spare=1),
            number("Errors", errors(found.errors)),
            number("Crashes", _crashes(found)),
            number("Mean", _mean(found)),
            number("Pass rate", _pass_rate(found)),
            Field("Trend", _trend(found)),
        ]
        for found in agent.evaluators
    )
    if agent.by_version[1:]:
        output.line()
        table(
            [
                Field("Version", each.version),
                Field("Last seen (UTC)", formatting.moment(each.last_seen), spare=1),
                number("Results", each.results),
                number("Crashes", crashes(each.task_errors)),
                number("Pass rate", percent(each.pass_rate)),
            ]
            for each in agent.by_version[:_LISTED_VERSIONS]
        )


def _since(before: float | None, now: float | None) -> str:
    return percent(now) if before is None else f"{percent(before)} → {percent(now)}"


def _crashes(found: AgentEvaluator) -> Part:
    if found.previous_task_errors:
        return f"{found.previous_task_errors:,} → {found.task_errors:,}", CAUTION
    return crashes(found.task_errors)


def _pass_rate(found: AgentEvaluator) -> str:
    if found.pass_rate_in_doubt:
        return UNKNOWN
    return _since(found.previous_trial_pass_rate, found.trial_pass_rate)


def _mean(found: AgentEvaluator) -> str:
    if found.mean is None and found.top_label:
        return f"{formatting.shortened(found.top_label.label, 20)} {percent(found.top_label.share)}"
    if mean_misleads(found):
        return UNKNOWN
    before = "" if found.previous_mean is None else f"{formatting.score(found.previous_mean)} → "
    return before + formatting.score(found.mean)


def _trend(found: AgentEvaluator) -> Part:
    drop = found.drop
    if drop is None and found.direction_in_doubt:
        return NO_DIRECTION, CAUTION
    if drop is None or abs(drop) < 0.0005:
        return ""
    where = f" on {found.drop_set}" if found.drop_set else ""
    return (f"worse{where}", BAD) if drop > 0 else (f"better{where}", GOOD)


def show_evaluators(found: EvaluatorList) -> None:
    if not found.evaluators:
        output.line(f"No evaluators from {found.window.start} to {found.window.end}. Try --from.")
    table(
        [
            Field("Evaluator", evaluator.name),
            Field("Better", ("not set", CAUTION) if evaluator.direction_in_doubt else evaluator.direction),
            number("Results", evaluator.results),
            number("Errors", errors(evaluator.errors)),
            number("Crashes", crashes(evaluator.task_errors)),
            number("Mean", formatting.score(evaluator.mean)),
            number("Pass rate", percent(evaluator.pass_rate)),
            Field("Source", evaluator.source or UNKNOWN, spare=1),
            Field("Scores", ", ".join(evaluator.span_types), spare=2),
            Field("Output", evaluator.output, spare=4),
            Field("Versions", ", ".join(evaluator.versions), spare=3),
        ]
        for evaluator in found.evaluators
    )
    configured = [evaluator for evaluator in found.evaluators if _described(evaluator.settings)]
    if configured:
        output.line()
    for evaluator in configured:
        show_settings(evaluator.name, evaluator.settings)


def show_settings(name: str, settings: EvaluatorSettings) -> None:
    output.prose((name, STRONG), " is read with ", _described(settings) or "the defaults", ".")


def show_preview(preview: SettingsPreview) -> None:
    output.line(("Dry run: nothing was saved.", STRONG))
    table(
        [
            Field("Run", each.run_id or "production"),
            number("Results", each.results),
            number("Verdicts changed", each.changed),
            number("Pass rate", f"{percent(each.pass_rate)} → {percent(each.new_pass_rate)}"),
        ]
        for each in preview.effects
    )
    output.warn(*preview.warnings)


def _described(settings: EvaluatorSettings) -> str:
    def written(value: object) -> str:
        if isinstance(value, tuple):
            return " to ".join(map(written, value))
        if isinstance(value, list):
            return ", ".join(value) or "none"
        return f"{value:.12g}" if isinstance(value, float) else str(value)

    chosen = settings.model_dump(exclude_none=True)
    return "; ".join(f"{name.replace('_', ' ')} {written(value)}" for name, value in chosen.items())
