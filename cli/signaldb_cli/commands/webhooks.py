"""`webhooks`: where alerts are sent."""

import getpass
import sys
from typing import Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData, Unavailable
from signaldb_core.times import SECOND, parse_duration

commands = typer.Typer(help="Send alerts to Slack or your own service.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The webhook's name.")]
Format = Annotated[
    str | None, typer.Option("--format", metavar="FORMAT", help="standard, or slack as for hooks.slack.com.")
]
Events = Annotated[
    list[str] | None,
    typer.Option("--event", metavar="EVENT", help="Only firing, resolved or accepted. Can be repeated."),
]
Agents = Annotated[
    list[str] | None,
    typer.Option("--agent", metavar="NAME", help="Only this agent's alerts. Can be repeated."),
]
_URL = "Where to send them. With -, it is read from standard input, and stays out of the shell's history."


@commands.command("list")
def list_webhooks(ctx: typer.Context, as_json: options.Json = False) -> None:
    """List the dataset's webhooks, and how their deliveries go."""
    output.show(connect(ctx).webhooks(), views.webhooks.show, as_json)


@commands.command()
def create(
    ctx: typer.Context,
    name: Name,
    destination: Annotated[str, typer.Argument(metavar="URL", help=_URL)],
    format: Format = None,
    events: Events = None,
    agents: Agents = None,
    as_json: options.Json = False,
) -> None:
    """Send alerts to a URL. Prints the secret that signs them, once."""
    made = connect(ctx).create_webhook(
        name, _read(destination), format=format, events=_events(events), agents=agents
    )
    output.show(made, views.webhooks.show, as_json)


@commands.command()
def change(
    ctx: typer.Context,
    name: Name,
    destination: str | None = flag("URL", _URL, "--to"),
    format: Format = None,
    events: Events = None,
    agents: Agents = None,
    all_agents: bool = switch("--all-agents", "Send every agent's alerts again."),
    enabled: bool | None = flag(None, "Turning it off fails its pending deliveries.", "--on/--off"),
    as_json: options.Json = False,
) -> None:
    """Change a webhook. What is not given stays."""
    if agents and all_agents:
        raise BadData("give --agent or --all-agents, not both")
    changed = connect(ctx).change_webhook(
        name,
        url=destination and _read(destination),
        format=format,
        events=_events(events),
        agents=[] if all_agents else agents,
        enabled=enabled,
    )
    output.show(changed, views.webhooks.show, as_json)


@commands.command()
def rotate(
    ctx: typer.Context,
    name: Name,
    grace: str | None = flag("DURATION", "How long the old secret also signs, like 1h or 0s. By default 1d."),
    as_json: options.Json = False,
) -> None:
    """Replace a webhook's secret, and print the new one."""
    seconds = None if grace is None else parse_duration(grace) // SECOND
    output.show(connect(ctx).rotate_webhook_secret(name, grace_seconds=seconds), views.webhooks.show, as_json)


@commands.command("test")
def send_test(ctx: typer.Context, name: Name, as_json: options.Json = False) -> None:
    """Send a test message. Exits with 2 unless it arrives."""
    sent = connect(ctx).test_webhook(name)
    if as_json:
        output.print_json(sent)
    if sent.state != "delivered":
        raise Unavailable(f"the test did not arrive: {sent.error or 'no writer has sent it yet'}")
    if not as_json:
        output.line(f"The test arrived: {name} answered {sent.status}.")


@commands.command()
def deliveries(
    ctx: typer.Context,
    name: Name,
    state: str | None = flag("STATE", "Only pending, delivered or failed ones.", "--state"),
    limit: options.Limit = 20,
    offset: options.Offset = 0,
    as_json: options.Json = False,
) -> None:
    """List what was sent to a webhook, newest first."""
    found = connect(ctx).webhook_deliveries(name, state=state, limit=limit, offset=offset)
    output.show(found, views.webhooks.show, as_json)


@commands.command()
def retry(
    ctx: typer.Context,
    name: Name,
    delivery: Annotated[str, typer.Argument(metavar="DELIVERY", help="Its id, like msg_2b6f.")],
    as_json: options.Json = False,
) -> None:
    """Send a failed delivery anew, or end the wait of a pending one."""
    output.show(connect(ctx).retry_delivery(name, delivery), views.webhooks.show, as_json)


@commands.command()
def delete(ctx: typer.Context, name: Name, yes: options.Yes = False) -> None:
    """Delete a webhook and its deliveries."""
    options.confirm(f"delete the webhook {name}", yes)
    connect(ctx).delete_webhook(name)
    output.line(f"Deleted the webhook {name}.")


def _read(destination: str) -> str:
    if destination != "-":
        return destination
    return getpass.getpass("URL: ") if sys.stdin.isatty() else sys.stdin.readline(4096)


def _events(names: list[str] | None) -> list[str] | None:
    return [f"alert.{name.removeprefix('alert.')}" for name in names] if names else None
