"""The pytest plugin: each test is a case. pytest imports this module at every start, so it stays light."""

from __future__ import annotations  # An old pytest lacks some of these types.

import pytest

from signaldb_cli.pytest_plugin.fixture import TRIAL, Evals

__all__ = ["Evals"]

_MAX_REPEAT = 10_000
# With these, pytest runs no test.
_ONLY_LISTING = (
    *("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test"),
    *("help", "markers", "cacheshow"),
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("signaldb", "tests as evals (signaldb-evals)").addoption
    add("--signaldb-out", metavar="FILE", help="Write the results as JSONL, with each test as a case.")
    add(
        "--signaldb-gate",
        metavar="BASELINE",
        help="Gate against a results file, a run id, latest:VERSION or, after `=`, @pinned. The gate gives "
        "the exit code: 0 pass, 1 fail, 2 error, 3 inconclusive.",
    )
    add("--signaldb-repeat", metavar="N", type=int, default=1, help="Trials of each test.")
    add("--signaldb-policy", metavar="FILE", help="The gate's policy, in TOML or JSON.")
    add(
        "--signaldb-history",
        metavar="FILE",
        action="append",
        help="A run before a baseline that is a file, to tell broken from flaky. Repeat it, oldest first.",
    )
    add("--signaldb-agent", metavar="NAME", help="The agent's name. By default the project's folder.")
    add("--signaldb-version", metavar="TEXT", default="dev", help="The agent's version, such as a commit.")


def pytest_configure(config: pytest.Config) -> None:
    given = config.option
    if not 1 <= given.signaldb_repeat <= _MAX_REPEAT:
        raise pytest.UsageError(f"--signaldb-repeat must be from 1 to {_MAX_REPEAT:,}")
    if given.signaldb_gate is None and (given.signaldb_policy or given.signaldb_history):
        raise pytest.UsageError("--signaldb-policy and --signaldb-history need --signaldb-gate")
    if any(getattr(given, name, None) for name in _ONLY_LISTING):
        return
    records = given.signaldb_out is not None or given.signaldb_gate is not None
    if (records or given.signaldb_repeat > 1) and getattr(pytest, "version_tuple", (0,)) < (8,):
        raise pytest.UsageError("the --signaldb flags need pytest 8 or newer")
    if given.signaldb_repeat > 1:
        from signaldb_cli.pytest_plugin.repeating import Repeater

        config.pluginmanager.register(Repeater(given.signaldb_repeat))
    if records:
        _record(config)


def _record(config: pytest.Config) -> None:
    from signaldb_core.errors import SignalDBError

    try:
        from signaldb_cli.pytest_plugin.recording import Recorder
        from signaldb_cli.pytest_plugin.results import Results

        config.pluginmanager.register(Recorder(config))
        if not hasattr(config, "workerinput"):  # Under xdist, only the controller writes and gates.
            config.pluginmanager.register(Results(config))
    except (SignalDBError, OSError, ModuleNotFoundError) as error:
        from signaldb_cli.checks.publishing import redacted
        from signaldb_cli.exits import cause

        raise pytest.UsageError(f"signaldb: {redacted(cause(error))}") from None


@pytest.fixture
def evals(request: pytest.FixtureRequest) -> Evals:
    """Records this test's output and scores, under --signaldb-out or --signaldb-gate."""
    return Evals(getattr(request.node, TRIAL, None))
