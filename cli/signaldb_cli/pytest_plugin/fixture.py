"""What a test gets as `evals`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, TypeVar

if TYPE_CHECKING:
    from signaldb_cli.pytest_plugin.trial import TestTrial

_T = TypeVar("_T")

# The attribute under which a test's item holds its trial while it runs, and its last report the outcome.
TRIAL = "signaldb_trial"


class Evals:
    """Records what one test's agent answered, and how that was judged.

    Whether the test passes is up to its assertions. Without `--signaldb-out` or `--signaldb-gate`,
    nothing is recorded.
    """

    def __init__(self, trial: "TestTrial | None" = None) -> None:
        self._trial = trial

    def output(self, value: _T, *, input: object = None) -> _T:
        """Record the agent's answer, and return it. The trial's latency ends here.

        An `Output` also gives tokens and cost. `input` is by default the test's parameters.
        """
        if self._trial:
            self._trial.note_output(value, input)
        return value

    def score(
        self,
        name: str,
        value: _T,
        *,
        passed: bool | None = None,
        explanation: str | None = None,
        direction: Literal["higher", "lower", "neutral"] | None = None,
        scale: tuple[float, float] | None = None,
        version: str | None = None,
    ) -> _T:
        """Record one evaluator's result, and return it: a bool, a number, a label or a `Score`.

        Without `passed`, the pass rule decides. None or NaN is an evaluator error.
        """
        if self._trial:
            about = {"direction": direction, "scale": scale, "version": version}
            self._trial.note_score(name, value, passed, explanation, about)
        return value

    @contextmanager
    def judging(self, name: str | None = None) -> Iterator[None]:
        """Mark the block as a judge's work: its time is no latency, and what it raises no fault of the agent.

        A failed assertion is still a failure. With `name`, an exception is that evaluator's error, and a
        block that records no score passes or fails it.
        """
        __tracebackhide__ = True
        if self._trial is None:
            yield
        else:
            with self._trial.judging(name):
                yield
