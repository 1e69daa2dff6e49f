"""The two sides of a comparison or gate. Each is a stored run or a results file; two files need no server."""

# ruff: noqa: PTH110, PTH112

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

import typer

from signaldb_cli import output
from signaldb_cli.checks.evidence import refuse_repeats
from signaldb_cli.checks.gating import Terms
from signaldb_cli.checks.merge_base import MergeBase, is_merge_base
from signaldb_cli.checks.publishing import published
from signaldb_cli.flags import results_files
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import LookupFlags
from signaldb_cli.flags.results_files import ReadingFlags
from signaldb_core.errors import BadData, Forbidden, NotFound, Unauthorized
from signaldb_core.files.options import ReadOptions

if TYPE_CHECKING:
    from signaldb_cli.checks.local_side import LocalSide
    from signaldb_client import Client
    from signaldb_core.compare.lineup import Lineup
    from signaldb_core.files.tables.table import ResultsFile
    from signaldb_core.models.comparison import Comparison
    from signaldb_core.models.decisions import StoredPolicy
    from signaldb_core.models.evaluators import EvaluatorSettings
    from signaldb_core.models.gate import Gate, OwnReason, Policy, PolicySource
    from signaldb_core.models.stability import Rerun
    from signaldb_core.stability.history import History, LoadedRun

POLICY_IS_FOR_FILES = "--policy applies to files; for stored runs, use `evals evaluators set`"

POLL_SECONDS = 1.0
# Longer than the 5 seconds that OpenTelemetry's SDKs hold a batch of spans by default.
SETTLE_SECONDS = 6.0

_Both = tuple["LocalSide", "LocalSide"]

_STDIN = Path("-")
_FILE_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xml", ".eval", ".xlsx")


def as_side(argument: str) -> Path | str:
    """A file if there is one of that name, or the name ends like one. `id:` makes anything a run id."""
    if (
        argument.startswith(("id:", "latest:"))
        or argument in ("@previous", "@pinned")
        or is_merge_base(argument)
    ):
        return argument
    if argument == "-" or argument.lower().endswith(_FILE_ENDINGS):
        return Path(argument)
    # Unlike Path, os.path says no to an id that is too long for a file's name.
    return Path(argument) if os.path.exists(argument) and not os.path.isdir(argument) else argument


def connected_for(reference: str, connect: Callable[[], "Client"]) -> "Client":
    """Without a server, the reference may be a misspelt file."""
    try:
        return connect()
    except Unauthorized as error:
        what = "a folder, not a file" if os.path.isdir(reference) else "not a file"
        raise Unauthorized(f"{reference!r} is {what}, and a stored run needs a server ({error})") from None


def stored_settings(client: "Client") -> dict[str, "EvaluatorSettings"]:
    return {each.name: each.settings for each in client.evaluators(start="now-1s").evaluators}


def stored_policy(client: "Client", agents: Sequence[str | None]) -> "StoredPolicy | None":
    """That of the first of these agents which has one."""
    for agent in filter(None, dict.fromkeys(agents)):
        with suppress(NotFound):
            return client.policy(agent)
    return None


@dataclass(frozen=True, slots=True)
class Sides:
    """The baseline and the candidate, as the command line names them."""

    baseline: Path | str
    candidate: Path | str
    connect: Callable[[], "Client"]
    reading: ReadOptions = field(default_factory=ReadOptions)
    baseline_system: str | None = None  # By default that of `reading`.
    lookup: LookupFlags = LookupFlags()
    history: Sequence[Path] = ()  # Oldest first. A stored baseline has its own.
    _earlier: dict[str, "LoadedRun"] = field(
        default_factory=dict
    )  # Kept from one round of reruns to the next.
    _warned: set[str] = field(default_factory=set)

    @classmethod
    def named(
        cls,
        ctx: typer.Context,
        baseline: str,
        candidate: str,
        lookup: LookupFlags,
        reading: ReadingFlags,
        history: Sequence[Path] = (),
    ) -> Self:
        sides, connection = (as_side(baseline), as_side(candidate)), cache(lambda: connect(ctx))
        return cls(*sides, connection, reading.options(), reading.baseline_system, lookup, history)

    def __post_init__(self) -> None:
        if self._has_two_systems and len(self.files) < 2:
            raise BadData("a stored run is one system's results: give --system once, for the file")
        self.check_history(self.baseline, self.history)
        refuse_repeats(self.history, self.files)

    @staticmethod
    def check_history(baseline: Path | str, history: Sequence[Path]) -> None:
        """It needs no candidate, so a command can call it before its run."""
        if isinstance(baseline, Path):
            refuse_repeats(history, [baseline])
        elif history:
            raise BadData(
                "--history is for a baseline that is a file: a stored run's history is used as it is"
            )

    @property
    def _has_two_systems(self) -> bool:
        return self.baseline_system not in (None, self.reading.system)

    @property
    def files(self) -> list[Path]:
        return [side for side in (self.baseline, self.candidate) if isinstance(side, Path)]

    def compare(
        self, policy: "Policy | None" = None, *, limit: int, offset: int = 0, tools: bool = False
    ) -> "Comparison":
        if not self.files:
            if policy:
                raise BadData(POLICY_IS_FOR_FILES)
            found = self._client().compare(
                *self._references(), **asdict(self.lookup), limit=limit, offset=offset, tools=tools
            )
        else:
            # Of the policy, only its `alpha` and its evaluators' settings apply.
            lineup, _, policy, _ = self._line_up(Terms(policy=policy), tools)
            found = lineup.compare(limit, offset, alpha=policy.alpha)
        return published(found)

    def gate(
        self,
        terms: Terms,
        *,
        expect_cases: int | None = None,
        limit: int = 50,
        tools: bool = False,
        reasons: Sequence["OwnReason"] = (),
        reruns: Sequence["Rerun"] = (),
        publish: bool = True,
        to_rerun: Callable[["Gate"], Sequence[object]] = lambda _: (),
    ) -> "Gate":
        """Only the server records a decision, so one on a file is not recorded.

        Without `publish` nothing is redacted: the ids of the cases to rerun must be as they are. The pin
        stays while `to_rerun` finds cases in the answer.
        """
        if terms.pin_if_pass and isinstance(self.candidate, Path):
            raise BadData("--pin-if-pass needs a stored run as the candidate, and this is a file")
        if not self.files:
            answer = self._client().gate(
                *self._references(),
                terms.policy,
                strict=terms.strict,
                record=terms.record,
                reasons=reasons,
                reruns=reruns,
                **asdict(self.lookup),
                expect_cases=expect_cases,
                limit=limit,
                tools=tools,
            )
        else:
            from signaldb_core.gate.decision import gate
            from signaldb_core.stability.reruns import check_versions

            lineup, (old, new), policy, source = self._line_up(terms, tools)
            check_versions(reruns, *(side.run.version for side in lineup.runs))
            answer = gate(
                lineup,
                policy,
                removed_cases=new.removed_cases,
                exported=(old.state, new.state),
                expect_cases=expect_cases,
                reruns=reruns,
                limit=limit,
            ).with_reasons(reasons)
            answer.policy_source = source
        if terms.pin_if_pass and answer.decision == "pass" and answer.comparison:
            run_id = answer.comparison.candidate.run_id
            waits = f"Did not pin {run_id}, as some of its cases are still to be run again."
            answer.notes.append(waits if to_rerun(answer) else self._pin(run_id))
        return published(answer) if publish else answer

    def _pin(self, run_id: str) -> str:
        try:
            run = self._client().pin_run(run_id, if_newer=True)
        except Forbidden as error:
            raise Forbidden(f"the gate passed, but --pin-if-pass was refused: {error}") from None
        return f"Pinned {run_id}." if run.pinned else f"Did not pin {run_id}, as a newer run is pinned."

    def _references(self) -> tuple[str, str]:
        """Of two stored runs, in terms that the server knows."""
        baseline, candidate = str(self.baseline), str(self.candidate)
        if is_merge_base(baseline):
            base, client = MergeBase.ask_git(baseline), self._client()
            run = client.run(candidate, agent=self.lookup.agent, set=self.lookup.set)
            return f"id:{base.run(client, run.agent, run.set, run.version).run_id}", f"id:{run.run_id}"
        return baseline, candidate

    def wait_for(self, cases: int, seconds: float) -> bool:
        """Wait for the candidate to hold that many cases. False if it has them, but is still growing."""
        if isinstance(self.candidate, Path) or not seconds:
            return True
        client, deadline = self._client(), time.monotonic() + seconds
        results, since, grew = None, 0.0, False
        while True:
            try:
                run = client.run(self.candidate, agent=self.lookup.agent, set=self.lookup.set)
            except NotFound:
                run = None  # Its first result may still be on its way.
            now = time.monotonic()
            if run and run.results != results:
                results, since, grew = run.results, now, results is not None
            full = run is not None and run.cases >= cases and not run.waiting_results
            if run and full and (run.status != "running" or now - since >= SETTLE_SECONDS):
                return True
            if now >= deadline:
                return not (full and grew)
            time.sleep(min(POLL_SECONDS, deadline - now))

    def _client(self) -> "Client":
        stored = self.candidate if isinstance(self.baseline, Path) else self.baseline
        return connected_for(str(stored), self.connect)

    def _line_up(self, terms: Terms, tools: bool) -> tuple["Lineup", "_Both", "Policy", "PolicySource"]:
        from signaldb_core.compare.lineup import Lineup, line_up
        from signaldb_core.gate.policy import policy_in_force, settings_under

        if tools:
            raise BadData("--tools needs two stored runs: a results file holds no spans")
        if len(self.files) == 2:
            sides, stored = self._read_both(*self.files), None
            settings = {
                name: own for side in sides if side.state for name, own in side.state.settings.items()
            }
        else:
            sides, agents = self._read_and_download()
            stored = stored_policy(self._client(), agents) if terms.policy is None else None
            settings = stored_settings(self._client())
        policy, source = policy_in_force(terms.policy, stored, strict=terms.strict)
        runs = line_up([side.run for side in sides], settings_under(policy, settings))
        return Lineup(runs=runs, history=self._history(*sides)), sides, policy, source

    def _history(self, baseline: "LocalSide", candidate: "LocalSide") -> "History":
        from signaldb_cli.checks.local_side import LocalSide, earlier_files
        from signaldb_core.stability.history import LoadedHistory

        def load(run_id: str) -> "LoadedRun":
            if run_id not in self._earlier:
                client = self._client()
                self._earlier[run_id] = LocalSide.download(client, client.run(f"id:{run_id}")).loaded
            return self._earlier[run_id]

        if isinstance(self.baseline, Path):
            if not self._earlier:
                reading = replace(self.reading, system=self.baseline_system or self.reading.system)
                files = [(file, self._read(file, reading)[1]) for file in self.history]
                self._earlier.update(earlier_files(baseline, files))
            run_ids = list(self._earlier)
        else:
            run_ids = baseline.state.history if baseline.state else []
        return LoadedHistory(candidate=candidate.loaded, baseline=baseline.loaded, run_ids=run_ids, load=load)

    def _read_and_download(self) -> tuple["_Both", Sequence[str | None]]:
        """Also gives the candidate's agent, and then the baseline's."""
        from signaldb_cli.checks.local_side import LocalSide

        (file, read), client = self._read(self.files[0], self.reading), self._client()
        reference = str(self.candidate if isinstance(self.baseline, Path) else self.baseline)
        agent, eval_set = self.lookup.agent or file.agent, self.lookup.set or file.set
        if is_merge_base(self.baseline):
            run = MergeBase.ask_git(reference).run(client, agent, eval_set, file.version)
        else:
            run = client.run(reference, agent=agent, set=eval_set)
        stored = LocalSide.download(client, run)
        if file.set in (None, run.set):
            read = read.replaying(client, run, stored)
        if isinstance(self.baseline, Path):
            return (read, stored), (run.agent, agent)
        return (stored, read), (agent, run.agent)

    def _read_both(self, baseline: Path, candidate: Path) -> "_Both":
        """One file may be both sides, if it holds two systems."""
        is_one = baseline == candidate or (_STDIN not in self.files and baseline.samefile(candidate))
        if is_one and not self._has_two_systems:
            if baseline == _STDIN:
                raise BadData("only one side can be standard input")
            raise BadData(
                f"the baseline and the candidate are the same file, {baseline};"
                " if it holds two systems, give --system for each"
            )
        data = results_files.read_bytes(baseline) if is_one else None
        system = self.baseline_system if self._has_two_systems else self.reading.system
        old, before = self._read(baseline, replace(self.reading, system=system), data)
        new, after = self._read(candidate, self.reading, data)
        # A system has a number as well as a name.
        if is_one and old.version == new.version and old.results.equals(new.results):
            raise BadData(f"both --system flags give the same results of {baseline}")
        return before, after

    def _read(
        self, file: Path, options: ReadOptions, data: bytes | None = None
    ) -> tuple["ResultsFile", "LocalSide"]:
        from signaldb_cli.checks.local_side import LocalSide

        found = results_files.read_beside_others(file, options, data)
        for warning in found.warnings:
            if (said := f"{file}: {warning}") not in self._warned:
                self._warned.add(said)
                output.warn(said)
        name = f"{file} ({options.system})" if self._has_two_systems else str(file)
        return found, LocalSide.of_file(name, found)
