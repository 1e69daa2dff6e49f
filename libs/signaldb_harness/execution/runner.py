"""`run`: from cases and a task to a results file."""

import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_core.files.run_values import check_run_values
from signaldb_harness.case_files import load_cases
from signaldb_harness.cases import Cases
from signaldb_harness.evaluators.base import as_evaluators, is_number, texts
from signaldb_harness.evaluators.plans import plan
from signaldb_harness.evaluators.similarity import Embedder
from signaldb_harness.execution import targets
from signaldb_harness.execution.params import Param, WithParams, labelled, refuse_secrets
from signaldb_harness.execution.processes import Children, Setup
from signaldb_harness.execution.saving import Finished, Saving
from signaldb_harness.execution.thread_pools import passing_on_context
from signaldb_harness.execution.trials import Trials
from signaldb_harness.execution.workers import Workers
from signaldb_harness.models.base import Model
from signaldb_harness.payloads import Payloads, RunPayloads
from signaldb_harness.privacy import Privacy
from signaldb_harness.report import Lines, Report, RunIdentity, Trial
from signaldb_harness.sending import send, span_sender
from signaldb_harness.tools import Recording
from signaldb_harness.tracing.traces import Tracing
from signaldb_harness.values import Described

if TYPE_CHECKING:
    from signaldb_client import Client

MAX_TRIALS = 10_000_000
MAX_CONCURRENCY = 1024
MAX_RETRIES = 100
DEFAULT_FOLDER = Path("eval-results")

_WATCH_SECONDS = 0.05
_FilePath = str | os.PathLike[str]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended the run. `report` has the trials that had finished, and so has its file."""

    def __init__(self, report: Report) -> None:
        super().__init__(f"{len(report.trials):,} finished trials are in {report.file}")
        self.report = report


def run(
    cases: Iterable[Case] | _FilePath,
    task: Callable[..., Any] | str,
    evaluators: Iterable[Any] = (),
    *,
    repeat: int = 1,
    concurrency: int = 1,
    timeout: float | None = None,
    retries: int = 0,
    isolation: Literal["thread", "process"] = "thread",
    out: _FilePath | None = None,
    agent: str | None = None,
    version: str = "dev",
    params: Mapping[str, Param] | None = None,
    set: str | None = None,
    run_id: str | None = None,
    client: "Client | None" = None,
    otlp_url: str | None = None,
    trace: bool | None = None,
    redact: bool = True,
    redact_fields: Sequence[str] = (),
    judge_model: Model | None = None,
    embedder: Embedder | None = None,
    record: _FilePath | None = None,
    replay: _FilePath | None = None,
    payloads: _FilePath | None = None,
    progress: Callable[[Trial], None] | None = None,
) -> Report:
    """Run the task `repeat` times on each case, judge each output, and write the results to `out`.

    `task` is a plain or async function of a case, or its name as `module:attr`. `timeout` bounds each
    attempt and each evaluator, in seconds. With `client`, the run's spans are kept, and it is then sent.
    `payloads` is a folder or an `s3://` URL, for the whole inputs and outputs. `params` go to the task as
    keyword arguments, and label the version.

    Raises:
        BadData: Before anything has run.
        Interrupted: After saving what had finished.
        SignalDBError: The run is saved, but could not be sent.
    """
    if isinstance(cases, str | os.PathLike):
        cases = load_cases(cases)
    cases = cases if isinstance(cases, Cases) else Cases(cases)
    check_numbers(len(cases), repeat, concurrency, timeout, retries)
    if isolation not in ("thread", "process"):
        raise BadData("isolation must be thread or process")
    if record is not None and replay is not None:
        raise BadData("a run either records or replays its tool calls")
    if redact_fields and not redact:
        raise BadData("fields to redact were given, but redaction is off")
    target, version = WithParams(task, dict(params or {})), labelled(version, params or {})
    function = _not_here if isinstance(task, targets.Elsewhere) else targets.load_task(target)
    plans = plan(cases, as_evaluators(evaluators), judge_model, embedder)
    identity = _identity(cases, function, agent=agent, version=version, set=set, run_id=run_id)
    path = default_file(identity.set) if out is None else Path(out)
    _check_distinct(cases._origin.file, record or replay, path)
    if client is not None:
        span_sender(client, otlp_url)  # Refuses a bad URL now.
    traced = client is not None if trace is None else trace
    privacy = Privacy(redact, texts(redact_fields, "a field to redact", allow_none=True))
    refuse_secrets(identity.version, privacy)
    calls = record or replay
    store = None if payloads is None else Payloads(payloads)
    kept = RunPayloads(store, spare=path.with_name(f"{path.name}.payloads")) if store else None
    recording = Recording(Path(calls).absolute(), replay is not None, privacy, store) if calls else None

    warnings: list[str] = []
    with _stop_requests() as stops, ExitStack() as stack:
        children = None
        if isolation == "process":
            setup = Setup(task=target, identity=identity, privacy=privacy, recording=recording, traced=traced)
            stack.callback((children := Children(setup)).close)
            _try_out(children)
        planned, subset = len(cases) * repeat, privacy.maybe(cases.case_subset)
        stack.callback(
            (saving := Saving(path, with_spans=traced, planned=planned, case_subset=subset)).finish
        )
        keep, workers = saving.spans.add if saving.spans else None, min(concurrency, planned)
        tracing = Tracing(identity, privacy, keep, one_at_a_time=workers == 1)
        stack.callback(lambda: warnings.extend(tracing.close()))
        stack.enter_context(passing_on_context())
        if recording:
            stack.enter_context(recording.active())
        trials = Trials(
            task=function,
            timeout=timeout,
            retries=retries,
            lines=Lines(identity),
            privacy=privacy,
            recording=recording,
            payloads=kept,
            children=children,
            tracing=tracing,
        )
        jobs = (
            trials.job(index * repeat + number, case, number, plans[index])
            for index, case in enumerate(cases)
            for number in range(repeat)
        )
        _watch(Workers(jobs, workers), trials, saving, stops, progress)

    if recording and recording.stray_faults:
        warnings.append(privacy.text(f"in a thread that the task started: {recording.stray_faults[-1]}"))
    warnings += kept.warnings() if kept else []
    if saving.was_taken:
        warnings.append(f"another run wrote {path} meanwhile, so these results are in {saving.path.name}")
    if path.absolute() != saving.path:  # Or the task has changed the working directory.
        path = saving.path
    report = Report(
        **asdict(identity), file=path, trials=saving.trials, warnings=warnings, case_subset=saving.case_subset
    )
    if stops:
        raise Interrupted(report)
    if client is not None:
        report.upload = send(path, client, otlp_url=otlp_url)
        warnings += report.upload.warnings
    return report


def _watch(
    workers: Workers[Finished],
    trials: Trials,
    saving: Saving,
    stops: list[int],
    progress: Callable[[Trial], None] | None,
) -> None:
    try:
        workers.start()
        done = False
        while not done and not stops:
            done = workers.wait(_WATCH_SECONDS)
            saving.add(finished := workers.finished())
            trials.tracing.flush_batches()
            for _, trial, _ in finished if progress else ():
                progress(trial)  # type: ignore[misc]
    except KeyboardInterrupt:
        stops.append(signal.SIGINT)
    finally:
        workers.stop()
        saving.add(workers.finished())


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Note the first Ctrl-C or SIGTERM instead of raising it in the middle of a write."""
    noted: list[int] = []

    def note(number: int, _: object) -> None:
        if noted:
            raise KeyboardInterrupt
        noted.append(number)

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            is_ours = signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
            if is_ours and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield noted


def check_numbers(cases: int, repeat: int, concurrency: int, timeout: float | None, retries: int) -> None:
    for name, value, low, high in (
        ("repeat", repeat, 1, MAX_TRIALS // max(cases, 1)),
        ("concurrency", concurrency, 1, MAX_CONCURRENCY),
        ("retries", retries, 0, MAX_RETRIES),
    ):
        if type(value) is not int or not low <= value <= high:
            raise BadData(f"{name} must be a whole number from {low} to {high:,}")
    if timeout is not None and not (is_number(timeout) and timeout > 0):
        raise BadData("timeout must be a number of seconds above 0")


def _identity(cases: Cases, task: object, **given: str | None) -> RunIdentity:
    defaults = {
        "agent": cases.agent or getattr(task, "__name__", type(task).__name__).strip("<>"),
        "set": cases.name,
        "run_id": str(uuid.uuid4()),
    }
    values = check_run_values({name: defaults.get(name, "") if v is None else v for name, v in given.items()})
    return RunIdentity(**{name: value or "" for name, value in values.items()}, set_version=cases.version)


def default_file(eval_set: str) -> Path:
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return DEFAULT_FOLDER / f"{eval_set}-{now}-{uuid.uuid4().hex[:6]}.jsonl"


def _check_distinct(*files: _FilePath | None) -> None:
    paths = [Path(file).resolve() for file in files if file]
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise BadData(
            f"{twice[0]} would be overwritten: cases, results and tool calls each need their own file"
        )


def _not_here(case: Case) -> None:
    raise Described("this task needs a process of its own")


def check_elsewhere(task: str) -> None:
    """Raises `BadData` unless a child process can load the task."""
    nobody = RunIdentity(run_id="", agent="", version="", set="", set_version=None)
    target = WithParams(task, None)
    children = Children(Setup(task=target, identity=nobody, privacy=Privacy(), recording=None, traced=False))
    try:
        children.take()
    except Described as error:
        raise BadData(f"{task}: {error}") from None
    finally:
        children.close()


def _try_out(children: Children) -> None:
    try:
        children.put_back(children.take())
    except Described as error:
        raise BadData(f'{error}; a script must start its run under `if __name__ == "__main__":`') from None
