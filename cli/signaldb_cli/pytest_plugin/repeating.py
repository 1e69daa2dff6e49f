"""`--signaldb-repeat`: runs each test several times under its own id, with new fixtures each time."""

from collections.abc import Generator

import pytest


class Repeater:
    """Repeats pytest's whole protocol, so that other plugins' timeouts and reports apply to each trial."""

    def __init__(self, times: int) -> None:
        self._times, self._is_repeating = times, False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._is_repeating:
            self._is_repeating = True
            try:
                self._all_but_the_last(item)
            finally:
                self._is_repeating = False
        return (yield)

    def _all_but_the_last(self, item: pytest.Item) -> None:
        # A doctest empties its globals when it ends.
        names = dict(item.dtest.globs) if isinstance(item, pytest.DoctestItem) else {}
        for _ in range(self._times - 1):
            if item.session.shouldfail or item.session.shouldstop:
                return
            # With its parent to come next, only the test's own fixtures are torn down.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            if isinstance(item, pytest.DoctestItem):
                item.dtest.globs.update(names)
            elif isinstance(item, pytest.Function) and item.cls:  # Each trial gets its own `self`.
                vars(item).pop("_instance", None)
                item._obj = None
