"""`--signaldb-gate`."""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from signaldb_cli import exits, output, views
from signaldb_cli.checks import gating
from signaldb_cli.checks.merge_base import MergeBase, is_merge_base
from signaldb_cli.checks.sides import Sides, as_side
from signaldb_cli.flags.results_files import read_file
from signaldb_cli.reports import Reports
from signaldb_client import Client
from signaldb_core.compare.warnings import listed
from signaldb_core.errors import BadData, SignalDBError
from signaldb_core.files.options import ReadOptions
from signaldb_core.models.gate import OwnReason


class SessionGate:
    """Checks its flags before any test runs, and gates the session's results after the last."""

    def __init__(self, config: pytest.Config, out: Path) -> None:
        given, folder = config.option, config.invocation_params.dir
        if given.signaldb_gate.strip() in ("", "latest:", "@previous", "-"):
            raise BadData(f"--signaldb-gate {given.signaldb_gate!r} is no baseline: give a file or a run")
        if is_merge_base(given.signaldb_gate):
            MergeBase.ask_git(given.signaldb_gate)
        side = as_side(given.signaldb_gate)
        self._baseline = folder / side if isinstance(side, Path) else side
        self._history = [folder / each for each in given.signaldb_history or ()]
        Sides.check_history(self._baseline, self._history)
        policy = folder / given.signaldb_policy if given.signaldb_policy else None
        self._terms = gating.Terms(policy=gating.read_policy_file(policy) if policy else None)
        results = [each for each in (self._baseline, *self._history) if isinstance(each, Path)]
        for file in filter(None, (*results, policy)):
            if file.resolve() == out.resolve():
                raise BadData(f"--signaldb-out would overwrite {file}, which the gate reads")
        for file in results:
            read_file(file, ReadOptions())
        # Now, since tests may change the environment.
        self._client = None if isinstance(side, Path) else _client_for(side)
        if self._client:
            config.add_cleanup(self._client.close)

    def decide(self, results: Path, failed_ordinary_tests: Sequence[str]) -> int:
        """Print the decision, and give its exit code."""
        reports = Reports(markdown=None, junit=None, json_report=None)
        reasons = [_no_allowance_for(failed_ordinary_tests)] if failed_ordinary_tests else []
        try:
            with gating.refusals(reports):
                sides = Sides(self._baseline, results, self._connect, history=self._history)
                answer = sides.gate(self._terms, reasons=reasons)
        except (SignalDBError, OSError) as error:
            output.complain(f"the run is saved, but gating it failed: {exits.cause(error)}")
            return exits.TROUBLE
        reports.finish(answer)
        output.line()
        views.gate.show_gate(answer)
        return answer.exit_code

    def _connect(self) -> Client:
        assert self._client
        return self._client


def _client_for(baseline: str) -> Client:
    if not os.environ.get("SIGNALDB_API_KEY", "").strip():
        raise BadData(f"--signaldb-gate {baseline!r} is not a file, and SIGNALDB_API_KEY is not set")
    return Client.from_env()


def _no_allowance_for(tests: Sequence[str]) -> OwnReason:
    """A unit test that shares a session with evals must not fail unnoticed, as noise."""
    detail = f"Only evals may be flaky, and these tests failed without the `evals` fixture: {listed(tests)}."
    return OwnReason(gate="failed_tests", decision="fail", detail=detail)
