"""`evals run` and `evals send`: run an agent on cases, and store what it scored."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from signaldb_cli import exits, output, views
from signaldb_cli.checks import after_run
from signaldb_cli.checks.confirming import Confirmation
from signaldb_cli.checks.sides import as_side
from signaldb_cli.flags import harness_options as flags
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect, is_configured
from signaldb_cli.flags.groups import with_flag_groups
from signaldb_cli.flags.options import flag, switch
from signaldb_cli.flags.variants import VariantFlags, files_for
from signaldb_cli.reports import Reports
from signaldb_core.errors import BadData, SignalDBError
from signaldb_core.files.options import ReadOptions

if TYPE_CHECKING:
    from signaldb_cli.views.harness import Summary
    from signaldb_client import Client
    from signaldb_harness import Cases, Report
    from signaldb_harness.privacy import Privacy

commands = typer.Typer()

_STORED = "set:"


@commands.command()
@with_flag_groups
def run(
    ctx: typer.Context,
    source: Annotated[
        str, typer.Argument(metavar="CASES", help="A JSONL or JSON file, or set:NAME for a stored eval set.")
    ],
    *,
    task: str | None = flag(flags.CODE, "A function of a case. MODULE may be a .py file."),
    evaluators: str | None = flag(flags.CODE, "An evaluator, a list of them, or a function that makes them."),
    how: flags.RunFlags,
    variants: VariantFlags,
    subset: flags.SubsetFlags,
    encoding: results_files.Encoding = None,
    models: flags.ModelFlags,
    embedder: flags.Embedder = None,
    record: Path | None = flag("FILE", "Record the agent's tool calls."),
    replay: Path | None = flag("FILE", "Answer its tool calls from a recording."),
    payloads: str | None = flag(flags.STORE, "Keep whole inputs, outputs and recorded results there."),
    redact_field: list[str] | None = flag("NAME", "Also redact this field's values. Repeatable."),
    no_redact: bool = switch("--no-redact", "Keep secrets and personal data in the results."),
    no_upload: bool = switch("--no-upload", "Only save the results, even with a server."),
    trace: bool | None = flag(None, "Keep spans for a server. By default when uploading."),
    otlp_url: flags.OtlpUrl = None,
    checks: after_run.CheckFlags,
    reruns: flags.RerunFlags,
    reports: Reports,
    as_json: bool = switch("--json", "Print the run's figures as JSON."),
) -> None:
    """Run an agent on test cases, judge its answers, and save or store the results."""
    import signaldb_harness as harness
    from signaldb_harness.evaluators.base import as_evaluators
    from signaldb_harness.execution import targets
    from signaldb_harness.privacy import Privacy
    from signaldb_harness.sending import span_sender

    combinations = variants.combinations()
    if variants.matrix:
        _refuse_for_matrix(checks, {"--record": record, "--only-unresolved": subset.only_unresolved})
    prompts = [Path(each["system_prompt"]) for each in combinations if "system_prompt" in each and not task]
    read = [Path(source), subset.only_unresolved, models.system_prompt, *prompts, record, replay]
    after = after_run.Checks.parse(checks, reports, list(filter(None, (*read, how.out))))
    _check_baseline(ctx, after, how.out, [*read, checks.policy])
    client = connect(ctx) if is_configured(ctx) and not no_upload else None
    if client:
        span_sender(client, otlp_url)  # Refuses a bad URL before the run.
    cases = subset.of(cases_named(ctx, source, encoding), source)
    if not len(cases):
        output.note(f"Every case passed in {subset.only_unresolved}: there is nothing to run.")
        raise typer.Exit(exits.TROUBLE if checks.gate or checks.conditions else exits.OK)
    places: list[dict[str, Any]] = (
        _places(combinations, how, cases) if variants.matrix else [{"run_id": how.run_id, "out": how.out}]
    )
    for place in places:
        _check_out(place["out"], read)
        if client and place["run_id"]:
            _check_run_id(client, place["run_id"], cases)
    reruns.check(gates=checks.gate)

    # What the agent prints must not end up in the JSON.
    aside = partial(redirect_stdout, sys.stderr) if as_json else nullcontext
    with aside():
        privacy = Privacy(not no_redact, redact_field or ())
        runs = [
            place | _variant(models.target(task, how.timeout, params), how.version, params, privacy)
            for place, params in zip(places, combinations, strict=True)
        ]
        settings: dict[str, Any] = {
            "evaluators": as_evaluators(targets.load_evaluators(evaluators) if evaluators else ()),
            **asdict(how),
            "trace": client is not None if trace is None else trace,
            "redact": not no_redact,
            "redact_fields": redact_field or (),
            "judge_model": models.judge(),
            "embedder": flags.embedder_of(embedder),
            "record": record,
            "replay": replay and replay.absolute(),
            "payloads": payloads,
        }

    def run_cases(chosen: "Cases", **differing: Any) -> "Report":
        own = settings | differing
        with aside(), views.harness.trial_bar(len(chosen) * own["repeat"]) as advance:
            return harness.run(chosen, **own, progress=advance)

    starts = [partial(_whole_run, partial(run_cases, cases, **own), len(cases) * how.repeat) for own in runs]
    if variants.matrix:
        raise typer.Exit(_run_matrix(ctx, starts, client, otlp_url, as_json))
    report = starts[0]()
    if not reruns.no_confirm:
        confirmation = Confirmation(
            cases=cases,
            report=report,
            run=partial(run_cases, **runs[0]),
            baseline_task=reruns.baseline_task,
            records_tools=record is not None,
        )
        after = replace(after, confirmation=confirmation)
    try:
        raise typer.Exit(_conclude(ctx, report, client, otlp_url, after, as_json))
    except harness.Interrupted:
        output.complain(f"the run is whole in {report.file}, but was not gated", label="interrupted")
        raise typer.Exit(exits.INTERRUPTED) from None


def _whole_run(start: Callable[[], "Report"], trials: int) -> "Report":
    import signaldb_harness as harness
    from signaldb_harness.sending import command_to_send

    try:
        return start()
    except harness.Interrupted as stopped:
        done, file = len(stopped.report.trials), stopped.report.file
        kept = f"are in {file}" if done else "had finished"
        output.complain(f"{done:,} of {trials:,} trials {kept}", label="interrupted")
        if done:
            output.note(f"To store them as they are: {command_to_send(file)}")
        raise typer.Exit(exits.INTERRUPTED) from None


def _variant(
    target: dict[str, Any], version: str, params: Mapping[str, str], privacy: "Privacy"
) -> dict[str, Any]:
    """What the harness's `run` takes for it, checked before the first variant has cost anything."""
    from signaldb_core.variants import with_params
    from signaldb_harness.execution.params import WithParams, refuse_secrets
    from signaldb_harness.execution.targets import load_task

    refuse_secrets(labelled := with_params(version, params), privacy)
    if target["params"]:
        load_task(WithParams(**target))
    return target | {"version": version if target["params"] else labelled}


def _refuse_for_matrix(checks: after_run.CheckFlags, others: Mapping[str, object]) -> None:
    given = {
        "--gate": checks.gate,
        "--compare-to": checks.compare_to is not None,
        "--fail-if": checks.conditions,
    }
    for name, value in (given | dict(others)).items():
        if value:
            raise BadData(f"{name} is for one run: choose with --matrix, then run the choice with --param")


def _places(
    combinations: Sequence[dict[str, str]], how: flags.RunFlags, cases: "Cases"
) -> list[dict[str, Any]]:
    """Each combination's run id and file."""
    from signaldb_core.files.run_values import check_run_values
    from signaldb_core.variants import with_params
    from signaldb_harness.execution.runner import default_file

    named = check_run_values({"set": how.set or cases.name, "run_id": how.run_id})
    files = files_for(
        combinations, how.out or default_file(named["set"] or "").with_suffix(""), is_folder=not how.out
    )
    return [
        check_run_values({"run_id": named["run_id"] and named["run_id"] + with_params("", params)})
        | {"out": file}
        for params, file in zip(combinations, files, strict=True)
    ]


def _run_matrix(
    ctx: typer.Context,
    starts: Sequence[Callable[[], "Report"]],
    client: "Client | None",
    otlp_url: str | None,
    as_json: bool,
) -> int:
    from signaldb_cli.checks.matrix import rank_variants

    reports, summaries, code = [], [], exits.OK
    for number, start in enumerate(starts, 1):
        report = start()
        summary, trouble = _store(report, client, otlp_url)
        views.harness.note_variant(summary, number, len(starts))
        output.warn(*summary.warnings)
        if trouble:
            output.complain(f"{report.version}: {trouble}")
            code = exits.TROUBLE
        report.trials = []  # Their texts are in the file.
        reports.append(report)
        summaries.append(summary)
    matrix = views.harness.MatrixSummary(runs=summaries)
    try:
        matrix.ranking, matrix.link = rank_variants(reports, lambda: client or connect(ctx))
    except SignalDBError as error:
        output.complain(f"the runs are saved, but ranking them failed: {error}")
        code = exits.TROUBLE
    output.show(matrix, views.harness.show_matrix, as_json)
    return code


def _check_baseline(
    ctx: typer.Context, after: after_run.Checks, out: Path | None, read: list[Path | None]
) -> None:
    """Whatever would only fail after the run, when its money is spent."""
    baseline = as_side(after.baseline or "")
    if isinstance(baseline, Path):
        for each in (baseline, *after.history):
            results_files.read_file(each, ReadOptions())
        read = [*read, baseline, *after.history]
    elif after.baseline is not None and not is_configured(ctx):
        raise BadData(f"--compare-to {after.baseline!r} is not a file, and there is no API key for a server")
    _check_out(out, read)


def _check_out(out: Path | None, read: Sequence[Path | None]) -> None:
    for file in filter(None, read):
        if out and file.resolve() == out.resolve():
            raise BadData(f"--out would overwrite {file}, which this command reads")


def _check_run_id(client: "Client", run_id: str, cases: "Cases") -> None:
    """A CI job that is run again would count each case twice, and may spoil a pinned baseline."""
    try:
        stored = client.run(f"id:{run_id}")
    except SignalDBError:  # It is new, or the server is down, or the key only writes.
        return
    if stored.set_version == cases.version:
        raise BadData(f"the run {run_id!r} already has results for these cases: give another --run-id")


def cases_named(ctx: typer.Context, source: str, encoding: str | None) -> "Cases":
    from signaldb_harness import load_cases, stored_cases

    if source.startswith(_STORED):
        name, _, version = source.removeprefix(_STORED).partition("@")
        cases = stored_cases(connect(ctx), name, version=version or None)
        if not len(cases):
            raise BadData(f"the eval set {name} holds no case")
    elif not Path(source).suffix and not Path(source).exists():
        raise BadData(f"there is no file {source}; for a stored eval set, write {_STORED}{source}")
    else:
        cases = load_cases(source, encoding=encoding)
    return cases


def _store(report: "Report", client: "Client | None", otlp_url: str | None) -> tuple["Summary", str | None]:
    """Send it, if there is a server. Also gives what is wrong with it."""
    import signaldb_harness as harness

    trouble = None
    try:
        report.upload = harness.send(report.file, client, otlp_url=otlp_url) if client else None
    except SignalDBError as error:
        trouble = str(error)
    summary = views.harness.summary_of(report)
    return summary, trouble or ("no trial could be judged" if summary.results == summary.errors else None)


def _conclude(
    ctx: typer.Context,
    report: "Report",
    client: "Client | None",
    otlp_url: str | None,
    after: after_run.Checks,
    as_json: bool,
) -> int:
    summary, trouble = _store(report, client, otlp_url)
    output.show(summary, lambda summary: views.harness.show_report(summary, report), as_json)
    for warning in summary.warnings:
        output.warn(warning)

    code = exits.OK
    if client and report.upload:
        code = after.run(client, report.upload, as_json=as_json)
    elif after.baseline is not None or after.conditions:
        code = after.run_on_file(report.file, lambda: client or connect(ctx), as_json=as_json)
    if trouble:
        output.complain(trouble)
    return code or (exits.TROUBLE if trouble else exits.OK)


@commands.command()
def send(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A results file that `evals run` wrote.")],
    otlp_url: flags.OtlpUrl = None,
    as_json: options.Json = False,
) -> None:
    """Store a saved run with its spans, and close it. Safe to repeat."""
    import signaldb_harness as harness
    from signaldb_harness.tracing.span_files import spans_beside

    stored = harness.send(file, connect(ctx), otlp_url=otlp_url)
    output.show(stored, views.runs.show_upload, as_json)
    if spans_beside(file).exists():
        raise typer.Exit(exits.TROUBLE)


@commands.command()
def payload(
    ref: Annotated[str, typer.Argument(metavar="REF", help="An input_ref or output_ref of a result.")],
    payloads: Annotated[str, typer.Option(metavar=flags.STORE, help="As it was given to `evals run`.")],
) -> None:
    """Print the whole input or output that `evals run --payloads` kept."""
    from signaldb_harness import Payloads

    text = Payloads(payloads).get(ref)
    if sys.stdout.isatty():
        for line in text.splitlines():
            output.line(line)
    else:
        sys.stdout.buffer.write(text.encode())
