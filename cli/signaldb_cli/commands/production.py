"""`evals traces` and `evals add-score`."""

from typing import Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch

commands = typer.Typer()


@commands.command("traces")
def list_traces(
    ctx: typer.Context,
    agent: options.Agent = None,
    version: str | None = flag("VERSION", "Only this version."),
    category: str | None = flag("NAME", "Only this category."),
    evaluator: str | None = flag("NAME", "Only those that it judged. Also narrows the next two."),
    failing: bool = switch("--failing", "Only those with a failing verdict, or a crash."),
    errors: bool = switch("--errors", "Only those on which an evaluator itself failed."),
    crashed: bool = switch("--crashed", "Only those in which the agent crashed."),
    start: options.Start = "now-30d",
    end: options.End = "now",
    limit: int = flag("N", "List at most this many: up to 200.", default=20),
    cursor: str | None = flag("CURSOR", "Go on from where an earlier list ended."),
    ids: bool = switch("--ids", "Print only the traces' ids, joined by commas, as --trace takes them."),
    as_json: options.Json = False,
) -> None:
    """List scored production traces, newest first."""
    found = connect(ctx).scored_traces(
        agent=agent,
        version=version,
        category=category,
        evaluator=evaluator,
        failing=failing,
        errors=errors,
        crashed=crashed,
        start=start,
        end=end,
        limit=limit,
        cursor=cursor,
    )
    output.show(found, views.production.show_ids if ids else views.production.show_traces, as_json)


@commands.command()
def add_score(
    ctx: typer.Context,
    trace_id: Annotated[str, typer.Argument(metavar="TRACE", help="The trace's id.")],
    name: Annotated[str, typer.Argument(metavar="EVALUATOR", help="The evaluator's name.")],
    score: float | None = flag("NUMBER", "By default, 0.5 or more passes."),
    label: str | None = flag("WORD", "Such as pass or fail."),
    explanation: str | None = flag("TEXT", "Why."),
    error: str | None = flag("TYPE", "The evaluator's own failure, in place of a score."),
    span: str | None = flag("ID", "The span that it is about; by default the whole trace."),
    time: str | None = flag("TIME", "When it counts, in RFC 3339; by default when it arrives."),
    agent: str | None = flag("NAME", "By default the trace's, as are the next two."),
    version: str | None = flag("VERSION", "The agent's version."),
    category: str | None = flag("NAME", "The trace's category."),
    as_json: options.Json = False,
) -> None:
    """Attach a score to a production trace."""
    from signaldb_core.files.eval_sets import checked
    from signaldb_core.models.scores import NewScore

    said = {"name": name, "score": score, "label": label, "explanation": explanation, "error": error}
    about = {"trace_id": trace_id, "span_id": span, "agent": agent, "version": version, "category": category}
    accepted = connect(ctx).add_scores([checked(NewScore, said | about | {"time": time})])
    output.show(accepted, lambda _: output.line(f"Scored the trace {trace_id} for {name}."), as_json)
    output.warn(*accepted.warnings)
