"""`alerts` and `monitors`."""

from typing import Annotated, Any, Literal

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData
from signaldb_core.times import parse_duration

alerts = typer.Typer(help="See what got worse in production, and accept a new level.")
monitors = typer.Typer(help="List, change and mute what watches production.")

_Evaluator = Annotated[str | None, typer.Option("--evaluator", metavar="NAME", help="Only this evaluator.")]
_Id = Annotated[str | None, typer.Option("--id", metavar="ID", help="Only this monitor.")]


@alerts.command("list")
def list_alerts(
    ctx: typer.Context,
    state: Literal["firing", "resolved"] | None = flag(None, "Only those in this state."),
    agent: options.Agent = None,
    evaluator: _Evaluator = None,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: options.Json = False,
) -> None:
    """List alerts: those that are firing first, and then the newest."""
    client = connect(ctx)
    found = client.alerts(state=state, agent=agent, evaluator=evaluator, limit=limit, offset=offset)
    output.show(found, views.monitors.show_alerts, as_json)


@alerts.command()
def accept(
    ctx: typer.Context,
    id: Annotated[str, typer.Argument(metavar="ID", help="As `alerts list` gives it.")],
    as_json: options.Json = False,
) -> None:
    """Resolve an alert, and make the new level its monitor's reference."""
    output.show(connect(ctx).accept_alert(id), views.monitors.show_alert, as_json)


@monitors.command("list")
def list_monitors(
    ctx: typer.Context,
    agent: options.Agent = None,
    evaluator: _Evaluator = None,
    as_json: options.Json = False,
) -> None:
    """List monitors, with each figure beside its reference."""
    output.show(
        connect(ctx).monitors(agent=agent, evaluator=evaluator), views.monitors.show_monitors, as_json
    )


@monitors.command("set")
def set_monitors(
    ctx: typer.Context,
    agent: options.Agent = None,
    evaluator: _Evaluator = None,
    id: _Id = None,
    enabled: bool | None = flag(None, "Switch them on or off.", "--on/--off"),
    min_change: float | None = flag("SHARE", "The least worsening that counts, as a share of the scale."),
    silence: str | None = flag("GAP", "The longest gap between results, such as 30m; or auto, or off."),
    relearn: bool = switch("--relearn", "Take the present level as the reference."),
    as_json: options.Json = False,
) -> None:
    """Change all monitors that match."""
    if (enabled, min_change, silence, relearn) == (None, None, None, False):
        raise BadData("give something to change: --on, --off, --min-change, --silence or --relearn")
    change = {"enabled": enabled, "min_change": min_change, "silence": silence, "relearn": relearn}
    _change(ctx, change, agent, evaluator, id, as_json)


@monitors.command()
def mute(
    ctx: typer.Context,
    agent: options.Agent = None,
    evaluator: _Evaluator = None,
    id: _Id = None,
    duration: str | None = flag("DURATION", "For this long, such as 2h.", "--for"),
    until: str | None = flag("TIME", "Until this time. With neither, until `unmute`."),
    as_json: options.Json = False,
) -> None:
    """Keep the alerts of all monitors that match from reaching webhooks."""
    if duration is not None:
        if until is not None:
            raise BadData("give --for or --until, not both")
        parse_duration(duration)
        until = f"now+{duration}"
    _change(ctx, {"muted": True, "muted_until": until}, agent, evaluator, id, as_json)


@monitors.command()
def unmute(
    ctx: typer.Context,
    agent: options.Agent = None,
    evaluator: _Evaluator = None,
    id: _Id = None,
    as_json: options.Json = False,
) -> None:
    """End a mute. Webhooks are then told of what is still firing."""
    _change(ctx, {"muted": False}, agent, evaluator, id, as_json)


def _change(
    ctx: typer.Context,
    change: dict[str, Any],
    agent: str | None,
    evaluator: str | None,
    id: str | None,
    as_json: bool,
) -> None:
    from signaldb_core.models.monitors import MonitorChange

    # The server checks it, and words the refusal.
    wanted = MonitorChange.model_construct(**change)
    changed = connect(ctx).change_monitors(wanted, agent=agent, evaluator=evaluator, id=id)
    output.show(changed, views.monitors.show_monitors, as_json)
