"""The hooks that run beside the tests, in each xdist worker too. A test's last report carries its outcome."""

import json
from collections.abc import Generator
from contextlib import suppress
from dataclasses import asdict

import pytest

from signaldb_cli.pytest_plugin.fixture import TRIAL
from signaldb_cli.pytest_plugin.suite import Suite
from signaldb_cli.pytest_plugin.trial import Outcome, TestTrial
from signaldb_core.cases.plain_data import canonical
from signaldb_harness.values import as_text

# The attribute of that report which says how many tests of the suite were deselected.
LEFT_OUT = "signaldb_left_out"
# Marks that say how to run a test, and not what it is about.
_NO_TAGS = frozenset(
    {"parametrize", "skip", "skipif", "xfail", "usefixtures", "filterwarnings"}
    | {"anyio", "asyncio", "trio", "flaky", "timeout", "xdist_group"}
)


class Recorder:
    """Follows each test as a `TestTrial`."""

    def __init__(self, config: pytest.Config) -> None:
        self._suite = Suite(config)
        self._collected: list[pytest.Item] = []
        self._places: dict[pytest.Item, int] = {}
        self._left_out, self._skipped = 0, False

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # In the order of their files, however a plugin shuffles them.
        self._places = {item: place for place, item in enumerate(self._collected)}
        self._left_out = sum(map(self._suite.holds, self._places.keys() - set(session.items)))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        outcome = Outcome(
            case_id=self._suite.case_id(item.nodeid, item.path),
            place=self._places.get(item, len(self._places)),
            tags=sorted({mark.name for mark in item.iter_markers()} - _NO_TAGS),
            input=_parameters(item),
        )
        outcome.takes_evals = "evals" in getattr(item, "fixturenames", ())
        self._skipped = False
        setattr(item, TRIAL, TestTrial(outcome))
        try:
            return (yield)
        finally:
            delattr(item, TRIAL)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        trial: TestTrial = getattr(item, TRIAL)
        trial.start_clock()
        try:
            return (yield)
        finally:
            trial.stop_clock()

    # Outermost, to see what xfail and unittest made of the report.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        trial: TestTrial = getattr(item, TRIAL)
        trial.note_report(report, call.excinfo.value if call.excinfo else None)
        if report.when == "teardown":
            setattr(report, TRIAL, json.dumps(asdict(trial.finish(skipped=self._skipped))))
            setattr(report, LEFT_OUT, self._left_out)
        else:  # Subtests report first, so the last word is the test's own.
            self._skipped = report.skipped
        return report


def _parameters(item: pytest.Item) -> str | None:
    """Ids such as `case0` shift when a case is added, and the gate sees that from the inputs."""
    given = {}
    for name, value in item.callspec.params.items() if hasattr(item, "callspec") else ():
        # Only plain data: an object's `repr` may hold an address, which differs in every run.
        with suppress(Exception):
            given[name] = json.loads(canonical(value))
    return as_text({getattr(item, "originalname", item.name): given}) if given else None
