"""`evals policy` and `evals decisions`."""

from pathlib import Path
from typing import Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.checks.gating import read_policy_file
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect

commands = typer.Typer()
policy = typer.Typer(help="Store the policy that gates an agent, for the whole team.")
commands.add_typer(policy, name="policy")

_Agent = Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name, as its runs give it.")]


@policy.command("set")
def set_policy(
    ctx: typer.Context,
    agent: _Agent,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The policy, in TOML or JSON.")],
    as_json: options.Json = False,
) -> None:
    """Store a policy. It decides every gate on the agent's runs that has no --policy."""
    rules = read_policy_file(file)
    output.show(connect(ctx).set_policy(agent, rules), views.decisions.show_saved, as_json)


@policy.command("get")
def get_policy(ctx: typer.Context, agent: _Agent, as_json: options.Json = False) -> None:
    """Print an agent's policy, as a file that `policy set` and --policy read."""
    output.show(connect(ctx).policy(agent), views.decisions.show_policy, as_json)


@policy.command("list")
def list_policies(ctx: typer.Context, as_json: options.Json = False) -> None:
    """List the agents that have a stored policy."""
    output.show(connect(ctx).policies(), views.decisions.show_policies, as_json)


@policy.command("delete")
def delete_policy(ctx: typer.Context, agent: _Agent, yes: options.Yes = False) -> None:
    """Delete an agent's policy, so that the default one decides."""
    client = connect(ctx)
    options.confirm(f"delete the policy of {agent}", yes)
    client.delete_policy(agent)
    output.line(f"Deleted the policy of {agent}. Its gates use the default policy.")


@commands.command()
def decisions(
    ctx: typer.Context,
    run: options.RunReference,
    agent: options.Agent = None,
    set: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """List what gates decided about a run."""
    output.show(connect(ctx).decisions(run, agent=agent, set=set), views.decisions.show_decisions, as_json)
