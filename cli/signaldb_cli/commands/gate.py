"""`evals gate`."""

from typing import Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.checks import evidence, gating
from signaldb_cli.checks.publishing import published
from signaldb_cli.checks.sides import Sides, as_side
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.groups import with_flag_groups
from signaldb_cli.flags.options import flag
from signaldb_cli.reports import Reports
from signaldb_core.errors import BadData

commands = typer.Typer()

_WAIT_SECONDS = 60


@commands.command()
@with_flag_groups
def gate(
    ctx: typer.Context,
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help=options.SIDES)],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="Likewise.")],
    *,
    policy_file: gating.PolicyFile = None,
    strict: gating.Strict = False,
    no_record: gating.NoRecord = False,
    pin_if_pass: gating.PinIfPass = False,
    history: evidence.HistoryFiles = None,
    rerun_files: evidence.RerunFiles,
    expect_cases: int | None = flag("N", "Wait for this many cases; fewer is an error.", min=1),
    wait: int | None = flag("SECONDS", f"How long; by default {_WAIT_SECONDS}.", min=0, max=86_400),
    as_json: options.Json = False,
    reports: Reports,
    limit: int = flag("N", "Details of at most this many cases.", default=50, min=0, max=10_000),
    tools: options.Tools = False,
    lookup: options.LookupFlags,
    reading: results_files.ReadingFlags,
) -> None:
    """Decide whether the candidate may be released.

    It exits 0 on pass, 1 on fail, 2 on error and 3 on inconclusive. Two files need no server.
    """
    files = [side for side in map(as_side, (baseline, candidate)) if not isinstance(side, str)]
    more = [*(history or ()), *rerun_files.inputs]
    policy = gating.begin(reports, policy_file, inputs=[*files, *more], as_json=as_json)
    terms = gating.Terms(policy=policy, strict=strict, record=not no_record, pin_if_pass=pin_if_pass)
    with gating.refusals(reports, as_json=as_json):
        if wait is not None and expect_cases is None:
            raise BadData("--wait needs --expect-cases, which says what to wait for")
        rerun_files.begin([policy_file, *files, *more, *reports.files])
        sides = Sides.named(ctx, baseline, candidate, lookup, reading, history or ())
        evidence.refuse_repeats(more, files)
        reruns = rerun_files.read(sides.reading)
        seconds = _WAIT_SECONDS if wait is None else wait
        if expect_cases and not sides.wait_for(expect_cases, seconds):
            raise BadData(
                f"results were still arriving after {seconds} s: raise --wait, or close the run first"
            )
        answer = sides.gate(
            terms,
            expect_cases=expect_cases,
            limit=limit,
            tools=tools,
            reruns=reruns,
            publish=False,
            to_rerun=rerun_files.listed,
        )
        rerun_files.finish(answer)
    answer = published(answer)
    reports.finish(answer)
    if as_json:
        output.print_json(answer)
        views.gate.note_decision(answer)
    else:
        views.gate.show_gate(answer)
    raise typer.Exit(answer.exit_code)
