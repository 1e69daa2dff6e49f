"""`evals score`: the harness's evaluators on production traces."""

import json
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path

import typer

from signaldb_cli import exits, output, views
from signaldb_cli.commands.judges import JudgeFlags
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.groups import with_flag_groups
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData
from signaldb_core.models.arrivals import SETTLE_SECONDS

commands = typer.Typer()


@commands.command()
@with_flag_groups
def score(
    ctx: typer.Context,
    *,
    judges: JudgeFlags,
    checks: str | None = flag("JSON", 'Built-in checks, as in a case: {"must_not_contain": ["sorry"]}.'),
    sample: float = flag("SHARE", "Of the traces, chosen by a hash of their ids.", default=1.0),
    follow: bool = switch("--follow", "Go on as traces arrive, and resume where it last stopped."),
    agent: options.Agent = None,
    start: options.Start = "now-1h",
    end: str | None = flag("TIME", "End of the range. By default now.", "--to"),
    settle: float = flag("SECONDS", "Without a new span, before a trace is scored.", default=SETTLE_SECONDS),
    state: Path | None = flag("FILE", "Where it keeps its place. By default in eval-results/."),
    parse_json: bool = switch("--parse-json", "The agent answers with data: give it to evaluators as that."),
    as_json: options.Json = False,
) -> None:
    """Run evaluators on production traces, here, and store their scores."""
    from signaldb_harness.production.grading import Grader
    from signaldb_harness.production.scorer import TraceScorer, WantedTraces

    wanted = WantedTraces(sample=sample, agent=agent, start=start, end=end, follow=follow, settle=settle)
    try:
        declared = None if checks is None else json.loads(checks)
    except (ValueError, RecursionError) as error:
        raise BadData(f"--checks is not JSON: {error}") from None
    with redirect_stdout(sys.stderr):
        grader = Grader(judges.bench(), declared, parse_json=parse_json)
        scorer = TraceScorer(connect(ctx), grader, wanted, output.note)
        before, stopped = signal.signal(signal.SIGTERM, signal.default_int_handler), False
        try:
            scorer.run(state, views.scoring.Ticker())
        except KeyboardInterrupt:
            stopped = True
        finally:
            signal.signal(signal.SIGTERM, before)
    output.show(scorer.summary, views.scoring.show_summary, as_json)
    if stopped and not follow:
        raise typer.Exit(exits.INTERRUPTED)
    if not stopped and any(
        each.results and each.errors == each.results for each in scorer.summary.evaluators
    ):
        raise BadData("an evaluator failed on every trace")
