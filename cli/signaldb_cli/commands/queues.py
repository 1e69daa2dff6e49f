"""`evals queue` and `evals judge`."""

from typing import Annotated, Any

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData

commands = typer.Typer()
queue = typer.Typer(help="Draw answers for people to review.")
commands.add_typer(queue, name="queue")

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The queue's name.")]


@queue.command("create")
def create_queue(
    ctx: typer.Context,
    name: _Name,
    evaluator: Annotated[str, typer.Option(metavar="NAME", help="The judge to check.")],
    run: str | None = flag("RUN", f"The run to draw from. {options.REFERENCES}"),
    baseline: str | None = flag("RUN", "Review each case in both runs, to correct their difference."),
    regressions: bool = switch("--regressions", "Take the regressions from --baseline, worst first."),
    production: bool = switch("--production", "Draw production traces, instead of a run's answers."),
    traces: options.TraceIds = None,
    sample: int = flag("N", "How many answers; with --baseline, how many cases.", default=50),
    reviewers: int = flag("N", "How many people get each item.", default=1),
    seed: int | None = flag("N", "Makes the draw repeatable."),
    agent: options.Agent = None,
    set: options.Set = None,
    start: options.Start = "now-7d",
    end: options.End = "now",
    as_json: options.Json = False,
) -> None:
    """Draw a queue, at random within each of the judge's verdicts, or make one of chosen traces."""
    from signaldb_core.models.judging import NewQueue

    if production and regressions:
        raise BadData("give --regressions or --production, not both")
    if traces and regressions:
        raise BadData("give --regressions or --trace, not both")
    kind = "production" if production else "regressions" if regressions else "random"
    given: dict[str, Any] = {
        "name": name,
        "evaluator": evaluator,
        "kind": "chosen" if traces else kind,
        "trace_ids": options.trace_ids(traces),
        "run": run,
        "baseline": baseline,
        "seed": seed,
    }
    given |= {
        "sample": sample,
        "reviewers": reviewers,
        "agent": agent,
        "set": set,
        "start": start,
        "end": end,
    }
    client = connect(ctx)
    made = client.create_queue(NewQueue.model_construct(None, **given))  # The server checks it.
    output.show(made, lambda made: views.judging.show_created(made, client.page_url), as_json)
    output.warn(*made.warnings)


@queue.command("list")
def list_queues(
    ctx: typer.Context, limit: options.Limit = 50, offset: options.Offset = 0, as_json: options.Json = False
) -> None:
    """List the queues, and how far people have come."""
    output.show(connect(ctx).queues(limit=limit, offset=offset), views.judging.show_queues, as_json)


@queue.command("get")
def get_queue(ctx: typer.Context, name: _Name, as_json: options.Json = False) -> None:
    """List a queue's items."""
    output.show(connect(ctx).queue(name), views.judging.show_queue, as_json)


@queue.command("delete")
def delete_queue(ctx: typer.Context, name: _Name, yes: options.Yes = False) -> None:
    """Delete a queue. Its reviews stay, but are no longer a random sample."""
    client = connect(ctx)
    options.confirm(f"delete the queue {name}", yes)
    client.delete_queue(name)
    output.line(f"Deleted the queue {name}.")


@commands.command()
def judge(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="EVALUATOR", help="The evaluator's name.")],
    run: str | None = flag("RUN", "Only this run's answers, and its corrected pass rate."),
    queue: str | None = flag("NAME", "Only this queue's answers."),
    agent: options.Agent = None,
    set: options.Set = None,
    limit: options.Limit = 20,
    offset: options.Offset = 0,
    as_json: options.Json = False,
) -> None:
    """Show how far people agree with a judge, and where they do not."""
    found = connect(ctx).judge_report(
        name, run=run, queue=queue, agent=agent, set=set, limit=limit, offset=offset
    )
    output.show(found, views.judging.show_report, as_json)
