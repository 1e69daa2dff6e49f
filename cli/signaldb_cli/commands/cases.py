"""`evals cases`, `evals case` and `trace`."""

from typing import Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag

commands = typer.Typer()
traces = typer.Typer()


@commands.command()
def cases(
    ctx: typer.Context,
    run: options.RunReference,
    baseline: options.Baseline = None,
    only: str = flag(
        "KIND",
        "failing, errors or flaky; with --baseline also regressions, improvements, unchanged, "
        "unjudged or missing.",
        default="all",
    ),
    evaluator: str | None = flag("NAME", "Go by this evaluator alone."),
    category: str | None = flag("NAME", "Only this category."),
    cause: str | None = flag("ID", "With --baseline: only the cases of this cause, as `compare` names it."),
    search: str | None = flag("TEXT", "Only case ids that contain this."),
    tools: options.Tools = False,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: options.Json = False,
) -> None:
    """List a run's cases, alone or against a baseline."""
    found = connect(ctx).cases(
        run,
        baseline=baseline,
        only=only,
        evaluator=evaluator,
        category=category,
        cause=cause,
        search=search,
        tools=tools,
        limit=limit,
        offset=offset,
    )
    output.show(found, views.cases.show_cases, as_json)


@commands.command()
def case(
    ctx: typer.Context,
    run: options.RunReference,
    case_id: Annotated[str, typer.Argument(metavar="CASE", help="The case's id.")],
    baseline: options.Baseline = None,
    trial: int | None = flag("N", "Which trial. By default the worst."),
    baseline_trial: int | None = flag("N", "The baseline's. By default its best, beside a regression."),
    as_json: options.Json = False,
) -> None:
    """Show one case: input, answer, scores and trace."""
    found = connect(ctx).case(run, case_id, baseline=baseline, trial=trial, baseline_trial=baseline_trial)
    output.show(found, views.cases.show_case, as_json)


@traces.command()
def trace(
    ctx: typer.Context,
    trace_id: Annotated[str, typer.Argument(metavar="ID", help="32 hex digits.")],
    limit: options.Limit = 200,
    offset: options.Offset = 0,
    as_json: options.Json = False,
) -> None:
    """Show a trace's spans, with the results that score them."""
    output.show(connect(ctx).trace(trace_id, limit=limit, offset=offset), views.traces.show_trace, as_json)
