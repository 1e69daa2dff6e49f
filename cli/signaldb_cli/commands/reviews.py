"""`evals review` and `evals reviews`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_core.errors import BadData
from signaldb_core.files.options import ReadOptions

commands = typer.Typer()
reviews = typer.Typer(help="List and withdraw people's reviews, or upload a file of them.")
commands.add_typer(reviews, name="reviews")

_Settle = Annotated[
    bool, typer.Option("--settle", help="Overrule all other reviews of the same answer. For an editor.")
]


def _text(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help)


@commands.command()
def review(
    ctx: typer.Context,
    run: options.RunReference,
    case: Annotated[str, typer.Argument(metavar="CASE", help="The case's id.")],
    evaluator: Annotated[str, _text("--evaluator", "NAME", "Whose verdict is reviewed.")],
    passes: Annotated[bool, typer.Option("--pass", help="The answer passes.")] = False,
    fails: Annotated[bool, typer.Option("--fail", help="The answer fails.")] = False,
    trial: Annotated[
        int | None, typer.Option("--trial", metavar="N", min=0, max=2**62, help="If the case has several.")
    ] = None,
    note: Annotated[str | None, _text("--note", "TEXT", "Why.")] = None,
    settle: _Settle = False,
    agent: options.Agent = None,
    set: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Correct or confirm a judge's verdict on a case. Figures and gates then use yours."""
    from signaldb_core.models.reviews import NewReview

    if passes == fails:
        raise BadData("give either --pass or --fail")
    # Unchecked, since the server says what is wrong with it.
    given = NewReview.model_construct(
        run=_run_id(ctx, run, agent, set),
        case=case,
        evaluator=evaluator,
        trial=trial,
        verdict="pass" if passes else "fail",
        note=note,
    )
    output.show(connect(ctx).add_reviews([given], settle=settle)[0], views.reviews.show_review, as_json)


@reviews.command()
def upload(
    ctx: typer.Context,
    run: options.RunReference,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table with case_id, name and verdict; - for stdin.")
    ],
    encoding: results_files.Encoding = None,
    case_column: Annotated[str | None, _text("--case-column", "NAME", "If not case_id.")] = None,
    score_columns: Annotated[
        list[str] | None, _text("--score-column", "NAME", "A column of one evaluator's labels. Repeatable.")
    ] = None,
    settle: _Settle = False,
    agent: options.Agent = None,
    set: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Store a file of labels as your reviews of a run: all of them, or none."""
    from signaldb_core.files.labels import reviews_in
    from signaldb_core.models.reviews import ReviewList

    reading = ReadOptions(
        encoding=encoding, case_column=case_column, score_columns=tuple(score_columns or ())
    )
    found, run_id = results_files.read_file(file, reading), _run_id(ctx, run, agent, set)
    try:
        labels = reviews_in(found, run_id)
    except BadData as error:
        raise BadData(f"{file}: {error}") from None
    for warning in found.warnings:
        output.warn(f"{file}: {warning}")
    if blank := found.results.num_rows - len(labels):
        output.warn(f"{file}: rows without a label were left out: {blank:,}")
    stored = connect(ctx).add_reviews(labels, settle=settle)
    output.show(ReviewList(reviews=stored, total=len(stored)), views.reviews.show_uploaded, as_json)


@reviews.command("list")
def list_reviews(
    ctx: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Only its own, and those that carry over to it.")
    ] = None,
    case: Annotated[str | None, _text("--case", "ID", "Only this case's.")] = None,
    evaluator: Annotated[str | None, _text("--evaluator", "NAME", "Only this evaluator's.")] = None,
    author: Annotated[str | None, _text("--author", "NAME", "Only this member's or key's.")] = None,
    disputed: Annotated[bool, typer.Option("--disputed", help="Only open disagreements.")] = False,
    withdrawn: Annotated[bool, typer.Option("--withdrawn", help="Withdrawn ones too.")] = False,
    limit: Annotated[int, typer.Option("--limit", metavar="N", min=1, help="How many to list.")] = 50,
    offset: Annotated[int, typer.Option("--offset", metavar="N", min=0, help="How many to skip.")] = 0,
    agent: options.Agent = None,
    set: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """List reviews, newest first."""
    found = connect(ctx).reviews(
        run,
        agent=agent,
        set=set,
        case=case,
        evaluator=evaluator,
        author=author,
        disputed=disputed,
        withdrawn=withdrawn,
        limit=limit,
        offset=offset,
    )
    output.show(found, views.reviews.show_reviews, as_json)


@reviews.command()
def withdraw(
    ctx: typer.Context, id: Annotated[str, typer.Argument(metavar="ID", help="From `evals reviews list`.")]
) -> None:
    """Withdraw a review, so that it stops counting."""
    connect(ctx).withdraw_review(id)
    output.line(f"Withdrew the review {id}.")


def _run_id(ctx: typer.Context, run: str, agent: str | None, set: str | None) -> str:
    """An id needs no look-up, and so no right to read."""
    if not run.startswith(("latest:", "@")):
        return run
    return f"id:{connect(ctx).run(run, agent=agent, set=set).run_id}"
