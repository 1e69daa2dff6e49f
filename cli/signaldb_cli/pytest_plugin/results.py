"""The hooks that write a session's results and gate them. Under xdist they run in the controller."""

import io
import json
import sys
import uuid
from collections import Counter
from collections.abc import Generator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from signaldb_cli import exits, output
from signaldb_cli.pytest_plugin.fixture import TRIAL
from signaldb_cli.pytest_plugin.recording import LEFT_OUT
from signaldb_cli.pytest_plugin.session_gate import SessionGate
from signaldb_cli.pytest_plugin.suite import Suite
from signaldb_cli.pytest_plugin.trial import Outcome
from signaldb_core.errors import BadData
from signaldb_core.files.run_values import check_run_values
from signaldb_core.present.formatting import count
from signaldb_harness.evaluators.base import About
from signaldb_harness.execution.runner import default_file
from signaldb_harness.execution.saving import Saving
from signaldb_harness.report import Lines, RunIdentity, Trial, labels_of
from signaldb_harness.values import Score

_RAN = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
_DIED = "the test's process died"


class Results:
    """Turns the tests' reports into a results file. Whatever is wrong with the flags raises at once."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._suite = config, Suite(config)
        given = config.option
        agent = (self._suite.root.name or "agent") if given.signaldb_agent is None else given.signaldb_agent
        named = check_run_values({"agent": agent, "version": given.signaldb_version, "set": self._suite.name})
        identity = RunIdentity(run_id=str(uuid.uuid4()), set_version=None, **named)  # type: ignore[arg-type]
        if given.signaldb_out == "":
            raise BadData("--signaldb-out needs a file's name")
        self._path = config.invocation_params.dir / (given.signaldb_out or default_file(identity.set))
        self._gate = None if given.signaldb_gate is None else SessionGate(config, self._path)
        self._lines = Lines(identity)
        self._trials, self._gaps = Counter[str](), dict[str, None]()
        self._ended, self._failed_nodes = set[str](), set[str]()
        self._skipped = self._failed_reports = 0
        self._has_evals, self._failed_others = False, dict[str, None]()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        try:
            self._saving = Saving(self._path, with_spans=False)
        except BadData as error:
            raise pytest.UsageError(f"signaldb: {error}") from None
        config = self._config
        if any("::" in each for each in config.args):
            self._gaps["tests chosen by id"] = None
        # This one does not even collect the other tests.
        if config.getoption("lf", False) and config.cache.get("cache/lastfailed", None):
            self._gaps["--last-failed"] = None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._failed_reports += 1
            self._gaps["some tests could not be collected"] = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and not hasattr(report, "wasxfail"):
            self._failed_reports += 1
            self._failed_nodes.add(report.nodeid)
        if hasattr(report, TRIAL):
            self._add(report.nodeid, Outcome(**json.loads(getattr(report, TRIAL))))
            if left_out := getattr(report, LEFT_OUT):
                self._gaps[f"{count(left_out, 'test')} deselected"] = None
        elif report.failed and report.when not in ("setup", "call", "teardown"):  # Its process died.
            case_id = self._suite.case_id(report.nodeid)
            self._add(report.nodeid, Outcome(case_id=case_id, place=sys.maxsize, task_error=_DIED))

    def _add(self, node_id: str, outcome: Outcome) -> None:
        is_new = outcome.id not in self._ended  # A plugin that tries a test again may report it again.
        self._ended.add(outcome.id)
        self._has_evals |= outcome.takes_evals
        if node_id in self._failed_nodes and not outcome.takes_evals:
            self._failed_others[outcome.case_id] = None
        if is_new and outcome.skipped:
            self._skipped += 1
        elif is_new:
            self._save(outcome)

    def _save(self, outcome: Outcome) -> None:
        privacy = self._suite.privacy
        trial = Trial(
            case_id=outcome.case_id,
            trial=self._trials[outcome.case_id],
            output=privacy.maybe(outcome.output),
            task_error=privacy.maybe(outcome.task_error),
            latency_ms=outcome.latency_ms,
            **outcome.usage,
        )
        self._trials[outcome.case_id] += 1
        scores = [(About(**about), privacy.score(Score(**score))) for about, score in outcome.scores]
        labels, given = labels_of(None, outcome.tags, privacy), privacy.maybe(outcome.input)
        self._saving.add([(outcome.place, trial, self._lines.of(trial, scores, labels, given))])

    # Outermost, so that the decision is printed last.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        planned = session.testscollected * self._config.option.signaldb_repeat
        if len(self._ended) < planned:
            self._gaps[f"stopped after {len(self._ended):,} of {planned:,} trials"] = None
        self._saving.case_subset = "; ".join(self._gaps) or None
        self._saving.finish()
        yield
        with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
            session.exitstatus = self._conclude(session)
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.section("signaldb")
            terminal.write(said.getvalue(), flush=True)

    def _conclude(self, session: pytest.Session) -> int:
        saving, code = self._saving, session.exitstatus
        if not saving.trials:
            # Or a later step could take an earlier run's file for this one's.
            output.complain("no test ran, so no results were written")
            return code or pytest.ExitCode.NO_TESTS_COLLECTED
        file = _shortest(saving.path, self._config.invocation_params.dir)
        output.line(f"{count(len(self._trials), 'case')}, {count(len(saving.trials), 'trial')}: {file}")
        if self._skipped:
            output.line(f"Left out because they were skipped: {count(self._skipped, 'trial')}")
        if saving.case_subset:
            output.line(f"A subset run: {saving.case_subset}")
        if self._gate is None:
            return code
        if code not in _RAN:
            output.complain("the session broke off, so it was not gated")
            return code
        ordinary = list(self._failed_others) if self._has_evals else []
        decided = self._gate.decide(saving.path, ordinary)
        # Such as a plugin that wants more coverage.
        has_other_failure = session.testsfailed > self._failed_reports or (code and not self._failed_reports)
        return exits.TRIPPED if has_other_failure and not decided else decided


def _shortest(path: Path, folder: Path) -> Path:
    return path.relative_to(folder) if path.is_relative_to(folder) else path
