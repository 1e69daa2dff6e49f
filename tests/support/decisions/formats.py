"""Each way in which a run can arrive, and the spoilings that its harness is able to show."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from support.decisions import acted, harness_files, tables, telemetry
from support.decisions.runs import CORRECT, TONE
from support.decisions.spoilings import (
    SPOILINGS,
    crashes,
    dropped_repeats,
    judge_errors,
    lost_cache,
    lost_evaluator,
)

IDENTITY = ("--agent", "triage", "--set", "golden")


@dataclass(frozen=True, kw_only=True)
class Format:
    """`store(run, user)` makes it the stored run `run.name`, and gives its file if it has one."""

    name: str
    cannot_show: tuple[Callable, ...] = ()
    flags: tuple[str, ...] = ()  # What reading its files takes.

    @property
    def spoilings(self):
        return [each for each in SPOILINGS if each not in self.cannot_show]

    @property
    def has_repeats(self):
        return dropped_repeats not in self.cannot_show

    @property
    def evaluators(self):
        return (CORRECT,) if lost_evaluator in self.cannot_show else (CORRECT, TONE)


@dataclass(frozen=True, kw_only=True)
class File(Format):
    write: Callable

    def save(self, run):
        file = Path(f"{run.name}-{self.name}")
        file.write_bytes(self.write(run))
        return file

    def store(self, run, user):
        file = self.save(run)
        user.do("upload", file, *self.flags, *IDENTITY, "--version", run.name, "--run-id", run.name)
        return file


@dataclass(frozen=True, kw_only=True)
class Telemetry(Format):
    as_events: bool
    transport: str

    def store(self, run, user):
        for export in telemetry.exports(run, as_events=self.as_events):
            telemetry.send(user.tenant, export, self.transport)
        user.tenant.settle()


@dataclass(frozen=True, kw_only=True)
class OwnHarness(Format):
    has_repeats = True  # But it never drops one.

    def store(self, run, user):
        cases, file = Path("cases.jsonl"), Path(f"{run.name}.jsonl")
        cases.write_bytes(acted.rehearse(run))
        code = ("--task", f"{acted.__name__}:answer", "--evaluators", f"{acted.__name__}:evaluators")
        user.do("run", cases, *code, "--repeat", run.repeats, *IDENTITY, "--run-id", run.name, "--out", file)
        return file


_WIDE = ("--case-column", "case_id", "--score-column", CORRECT, "--score-column", TONE)
# These judge answers that exist already, once each, and say nothing of their cost.
_OFFLINE = (crashes, dropped_repeats, lost_cache)

FILES = [
    File(name="results.csv", write=tables.long_csv),
    File(name="results.jsonl", write=tables.long_jsonl),
    File(name="results.xlsx", write=tables.workbook),
    File(name="wide.csv", write=tables.wide_csv, flags=_WIDE),
    File(name="ragas.csv", write=tables.ragas_csv, cannot_show=_OFFLINE),
    File(name="inspect.json", write=harness_files.inspect_json),
    File(name="inspect.eval", write=harness_files.inspect_eval),
    File(name="promptfoo.json", write=harness_files.promptfoo_json),
    File(name="promptfoo.jsonl", write=harness_files.promptfoo_jsonl),
    File(name="junit.xml", write=harness_files.junit, cannot_show=(dropped_repeats,)),
    File(name="pydantic-evals.json", write=harness_files.pydantic_evals),
    File(name="strands.json", write=harness_files.strands, cannot_show=(dropped_repeats, lost_cache)),
    File(name="beetle.json", write=harness_files.beetle_report, cannot_show=(lost_cache,)),
    File(name="beetle.jsonl", write=harness_files.beetle_cases, cannot_show=(lost_cache,)),
    File(name="evalbeacon.json", write=harness_files.evalbeacon, cannot_show=(dropped_repeats,)),
    File(name="deepeval.json", write=harness_files.deepeval, cannot_show=(crashes, dropped_repeats)),
    File(name="lm-eval.jsonl", write=harness_files.lm_eval, cannot_show=(*_OFFLINE, judge_errors)),
    File(
        name="swe-bench.json",
        write=harness_files.swe_bench,
        cannot_show=(dropped_repeats, lost_evaluator, lost_cache),
    ),
]
TELEMETRY = [
    Telemetry(
        name=f"{'span-events' if events else 'logs'}-{transport}", as_events=events, transport=transport
    )
    for events in (False, True)
    for transport in ("protobuf", "json", "grpc")
]
OWN_HARNESS = OwnHarness(name="evals-run", cannot_show=(dropped_repeats,))
FORMATS = {each.name: each for each in (*FILES, *TELEMETRY, OWN_HARNESS)}
