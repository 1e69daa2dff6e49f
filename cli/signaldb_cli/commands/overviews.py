"""`evals agents` and `evals evaluators`."""

from typing import Annotated, Literal

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData

commands = typer.Typer()
_evaluators = typer.Typer()
commands.add_typer(_evaluators, name="evaluators", subcommand_metavar="[set NAME ...]")


@commands.command()
def agents(
    ctx: typer.Context,
    source: Literal["offline", "production", "both"] = flag(None, "Which results count.", default="offline"),
    agent: options.Agent = None,
    start: options.Start = "now-7d",
    end: options.End = "now",
    points: int | None = flag("N", "With --json, the newest runs on each line; 100 by default."),
    as_json: options.Json = False,
) -> None:
    """Show each agent's scores against the period before."""
    found = connect(ctx).agents(source=source, agent=agent, start=start, end=end, points=points)
    output.show(found, views.overviews.show_agents, as_json)


@_evaluators.callback(invoke_without_command=True)
def evaluators(
    ctx: typer.Context,
    start: options.Start = "now-30d",
    end: options.End = "now",
    as_json: options.Json = False,
) -> None:
    """List evaluators, or set how one is read."""
    if ctx.invoked_subcommand:
        return

    output.show(connect(ctx).evaluators(start=start, end=end), views.overviews.show_evaluators, as_json)


@_evaluators.command("set")
def set_evaluator(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The evaluator.")],
    direction: Literal["higher", "lower", "neutral"] | None = flag(None, "Which scores are better."),
    pass_threshold: float | None = flag("SCORE", "The score that just passes; by default 0.5."),
    min_change: float | None = flag("SIZE", "The change that moves a case; by default 0.05."),
    scale: tuple[float, float] | None = flag("LOW HIGH", "The range of its scores."),
    pass_labels: list[str] | None = flag("LABEL", "A label that passes. Repeatable.", "--pass-label"),
    fail_labels: list[str] | None = flag("LABEL", "A label that fails. Repeatable.", "--fail-label"),
    reset: bool = switch("--reset", "First forget all its settings."),
    dry_run: bool = switch("--dry-run", "Only show what would change."),
    as_json: options.Json = False,
) -> None:
    """Change how an evaluator's results are read, in stored runs too.

    Settings that you do not name stay as they are. Labels replace the whole list of their kind.
    """
    from pydantic import ValidationError

    from signaldb_core.models.evaluators import EvaluatorSettings

    given = {
        "direction": direction,
        "pass_threshold": pass_threshold,
        "min_change": min_change,
        "scale": scale,
        "pass_labels": pass_labels,
        "fail_labels": fail_labels,
    }
    changes = {setting: value for setting, value in given.items() if value is not None}
    if not changes and not reset:
        raise BadData("nothing to change: give a setting such as --direction, or --reset")
    client = connect(ctx)
    saved = None if reset else client.evaluator_settings(name)
    kept = saved.model_dump() if saved else {}
    try:
        settings = EvaluatorSettings.model_validate(kept | changes)
    except ValidationError as error:
        first = error.errors()[0]
        flag = f"--{str(first['loc'][0]).replace('_', '-').removesuffix('s')}: " if first["loc"] else ""
        raise BadData(flag + first["msg"].removeprefix("Value error, ")) from None
    if dry_run:
        output.show(client.preview_evaluator_settings(name, settings), views.overviews.show_preview, as_json)
        return
    stored = client.set_evaluator_settings(name, settings, replaces=saved)
    output.show(stored, lambda stored: views.overviews.show_settings(name, stored), as_json)
