"""`evals rescore` and `evals controls`: try a judge without running the agent."""

import io
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli import exits, output, views
from signaldb_cli.checks.sides import as_side
from signaldb_cli.commands.harness import cases_named
from signaldb_cli.flags import harness_options as flags
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.groups import with_flag_groups
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData
from signaldb_core.files.options import ReadOptions

if TYPE_CHECKING:
    from signaldb_core.files.tables.table import ResultsFile
    from signaldb_harness.judging.bench import Bench

commands = typer.Typer()

_CASES = "A JSONL or JSON file, or set:NAME for a stored eval set."


@dataclass(frozen=True)
class JudgeFlags:
    """The judges to try."""

    evaluators: str | None = flag(flags.CODE, "An evaluator, a list of them, or a function that makes them.")
    judge_model: str | None = flag("NAME", "For the cases that declare a judge.")
    judge_provider: str | None = flag("NAME", "openai (the default), gemini, deepseek or anthropic.")
    judge_base_url: str | None = flag("URL", "Any OpenAI-compatible endpoint.")
    concurrency: int = flag("N", "Answers at once.", default=1)
    timeout: float | None = flag("SECONDS", "For each evaluator. By default none.")
    no_redact: bool = switch("--no-redact", "Keep secrets and personal data in prompts and explanations.")

    def bench(self) -> "Bench":
        from signaldb_harness.evaluators.base import as_evaluators
        from signaldb_harness.execution import targets
        from signaldb_harness.judging.bench import Bench

        return Bench(
            evaluators=as_evaluators(targets.load_evaluators(self.evaluators) if self.evaluators else ()),
            judge_model=flags.model_of("judge-", self.judge_model, self.judge_provider, self.judge_base_url),
            concurrency=self.concurrency,
            timeout=self.timeout,
            redact=not self.no_redact,
        )


@commands.command()
@with_flag_groups
def rescore(
    ctx: typer.Context,
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A results file, a run id, latest:VERSION or @pinned.")
    ],
    *,
    judges: JudgeFlags,
    cases: str | None = flag("CASES", f"For reference answers; by default the run's stored set. {_CASES}"),
    against: str | None = flag("NAME", "The old judge, if the new one has another name."),
    reviewed_only: bool = switch("--reviewed-only", "Grade only the answers that people have reviewed."),
    parse_json: bool = switch("--parse-json", "The agent answered with data: give it to the judges as that."),
    payloads: str | None = flag(flags.STORE, "Where the run kept answers that are stored cut."),
    out: Path | None = flag("FILE", "Write the run as the new judges score it, as JSONL."),
    agent: options.Agent = None,
    set: options.Set = None,
    limit: options.Limit = 20,
    as_json: options.Json = False,
) -> None:
    """Run a new judge on a run's stored answers, and set both judges beside the reviews."""
    from signaldb_cli.checks.local_side import LocalSide
    from signaldb_harness import Payloads
    from signaldb_harness.judging.rescoring import Rescore

    if out and reviewed_only:
        raise BadData("--out writes a whole run, so it cannot go with --reviewed-only")
    if out and (out.exists() or not out.parent.is_dir()):
        raise BadData(f"--out must name a new file in a folder that exists, and {out} is not that")
    stored, its_set = _stored(ctx, as_side(run), agent, set)
    state, source = LocalSide.of_file(run, stored).state, cases or its_set
    with redirect_stdout(sys.stderr):
        trial = Rescore(
            stored,
            judges.bench(),
            cases=cases_named(ctx, source, None) if source else None,
            settings=state.settings if state else None,
            against=against,
            reviewed_only=reviewed_only,
            parse_json=parse_json,
            payloads=Payloads(payloads) if payloads else None,
        )
        with views.harness.trial_bar(len(trial.questions)) as advance:
            found = trial.run(advance)
    output.show(found, lambda found: views.judging.show_rescoring(found, limit), as_json)
    output.warn(*found.warnings)
    if out:
        out.write_bytes(trial.lines)
        output.note(f"The rescored run is in {out}.")
    if not all(each.new.judged for each in found.judges):
        raise BadData("a new judge gave no answer a verdict")


def _stored(
    ctx: typer.Context, run: Path | str, agent: str | None, set: str | None
) -> tuple["ResultsFile", str | None]:
    """Also names the stored eval set that the run replayed, if any."""
    if isinstance(run, Path):
        return results_files.read_file(run, ReadOptions()), None
    client, export = connect(ctx), io.BytesIO()
    found = client.run(run, agent=agent, set=set)
    client.export_run(found.run_id, export)
    its_set = f"set:{found.set}@{found.set_coverage.version}" if found.set_coverage else None
    return results_files.read_file(Path("export.jsonl"), ReadOptions(), export.getvalue()), its_set


@commands.command()
@with_flag_groups
def controls(
    ctx: typer.Context,
    source: Annotated[str, typer.Argument(metavar="CASES", help=_CASES)],
    *,
    judges: JudgeFlags,
    control: list[str] | None = flag(
        "NAME", "Only empty, refusal, echo, other_case, plea or reference. Repeatable."
    ),
    sample: int = flag("N", "Try so many cases, drawn at random.", default=20, min=1),
    seed: int = flag("N", "A seed always draws the same cases.", default=0),
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Try a judge on answers that must fail, and on the reference answer. Exits 1 if it gets one wrong."""
    from signaldb_harness import select
    from signaldb_harness.judging.controls import CONTROLS, Controls

    cases = cases_named(ctx, source, encoding)
    with redirect_stdout(sys.stderr):
        chosen = select(cases, sample=sample, seed=seed) if sample < len(cases) else cases
        trial = Controls(list(chosen), judges.bench(), control or CONTROLS)
        with views.harness.trial_bar(len(trial.questions)) as advance:
            found = trial.run(advance)
    output.show(found, views.judging.show_controls, as_json)
    output.warn(*found.warnings)
    if any(each.wrong for each in found.outcomes):
        raise typer.Exit(exits.TRIPPED)
    if any(each.unjudged for each in found.outcomes):
        raise typer.Exit(exits.INCONCLUSIVE)
