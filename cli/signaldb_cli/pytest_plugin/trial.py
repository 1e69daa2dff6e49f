"""One run of one test, from its setup to its teardown, as a trial."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from doctest import DocTestFailure
from time import perf_counter
from typing import Any
from uuid import uuid4

import pytest

from signaldb_core.errors import BadData
from signaldb_harness.evaluators.base import About
from signaldb_harness.models.base import no_answer, priced
from signaldb_harness.values import PASSED, SKIP, Output, Score, as_score, as_text, describe, failed

# The evaluator that holds the test's own outcome, as in JUnit files.
TEST = "test"
_FAILURES = (AssertionError, pytest.fail.Exception, DocTestFailure)
_PASS_OR_FAIL: Mapping[str, Any] = {"direction": "higher", "scale": (0, 1)}


@dataclass(kw_only=True)
class Outcome:
    """A finished trial as plain data, which can travel from an xdist worker. It is not redacted yet."""

    case_id: str
    place: int  # Among the session's tests.
    id: str = field(default_factory=lambda: uuid4().hex)
    tags: list[str] = field(default_factory=list)
    takes_evals: bool = False
    skipped: bool = False
    input: str | None = None
    output: str | None = None
    task_error: str | None = None
    latency_ms: float | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    scores: list[tuple[dict[str, Any], dict[str, Any]]] = field(default_factory=list)  # `About` and `Score`.


class TestTrial:
    """Gathers an `Outcome` from the `evals` fixture and from pytest's reports."""

    __test__ = False

    def __init__(self, outcome: Outcome) -> None:
        self._outcome, self._own = outcome, PASSED
        self._is_over = self._has_answered = False
        self._judges_faults: list[BaseException] = []
        self._began: float | None = None
        self._judges, self._judging_since, self._judged_seconds = 0, 0.0, 0.0

    def start_clock(self) -> None:
        self._began, self._judged_seconds = perf_counter(), 0.0

    def stop_clock(self) -> None:
        if not self._has_answered:
            self._note_latency()
        self._began = None

    def _note_latency(self) -> None:
        if self._began is not None and not self._is_over:
            now = self._judging_since if self._judges else perf_counter()
            self._outcome.latency_ms = round(max(now - self._began - self._judged_seconds, 0) * 1000, 3)

    def note_output(self, value: object, given: object) -> None:
        if self._is_over:
            return
        self._note_latency()
        outcome, output = self._outcome, value if isinstance(value, Output) else Output(value)
        outcome.output = None if output.value is None else as_text(output.value)
        outcome.input = outcome.input if given is None else as_text(given)
        amounts = {"tokens_in": output.tokens_in, "tokens_out": output.tokens_out}
        for name, amount in {**amounts, "cost_usd": priced(output).cost_usd}.items():
            # A conversation's turns add up, and one whose usage is unknown makes the sum unknown.
            so_far, kind = outcome.usage.get(name, 0), int if name in amounts else float
            outcome.usage[name] = None if amount is None or so_far is None else so_far + kind(amount)
        if cut_short := no_answer(output):
            outcome.task_error = describe(cut_short)
        self._has_answered = True

    def note_score(
        self, name: str, value: object, passed: bool | None, explanation: str | None, about: Mapping[str, Any]
    ) -> None:
        if value is SKIP:
            return
        with self.judging(None):
            score = Score() if value is None and passed is not None else as_score(value)
            if score.error is None:
                score = replace(score, passed=score.passed if passed is None else passed)
            score = replace(score, explanation=explanation or score.explanation)
            self._add(self._about(name, about), as_score(score))

    def _about(self, name: str, about: Mapping[str, Any]) -> About:
        if (checked := About.checked(name, **about)).name == TEST:
            raise BadData(f"the evaluator {TEST!r} holds the test's own outcome: give this one another name")
        return checked

    def _add(self, about: About, score: Score) -> None:
        if not self._is_over:
            self._outcome.scores.append((asdict(about), asdict(score)))

    @contextmanager
    def judging(self, name: str | None) -> Iterator[None]:
        __tracebackhide__ = True
        scores, about = len(self._outcome.scores), None
        if not self._judges:
            self._judging_since = perf_counter()
        self._judges += 1
        verdict: Score | None = None
        try:
            about = None if name is None else self._about(name, {})
            yield
            verdict = PASSED
        except _FAILURES as failure:
            verdict = failed(describe(failure))
            raise
        except Exception as error:
            self._judges_faults.append(error)
            if about:
                self._add(about, Score(error=describe(error)))
            raise
        finally:
            self._judges -= 1
            if not self._judges:
                self._judged_seconds += perf_counter() - self._judging_since
            if about and verdict and len(self._outcome.scores) == scores:
                self._add(About.checked(about.name, **_PASS_OR_FAIL), verdict)

    def note_report(self, report: pytest.TestReport, error: BaseException | None) -> None:
        """The first thing that went wrong is the trial's outcome. An expected failure is a failure."""
        outcome, is_xfail = self._outcome, report.skipped and hasattr(report, "wasxfail")
        if self._is_over:
            return
        if not (report.failed or is_xfail) or self._own.passed is False or outcome.task_error:
            return
        if any(error is fault for fault in self._judges_faults):
            self._own = Score(error=describe(error))  # type: ignore[arg-type]
        elif error is None:  # As when a strict xfail passes.
            self._own = failed(report.longreprtext)
        elif is_xfail:
            self._own = failed(describe(error))
        elif report.when != "call":
            outcome.task_error = f"in {report.when}: {describe(error)}"
        elif isinstance(error, _FAILURES) or self._has_answered:  # Such as an answer that does not parse.
            self._own = failed(describe(error))
        else:
            outcome.task_error = describe(error)

    def finish(self, *, skipped: bool) -> Outcome:
        """The first attempt stands, if another plugin tries a failed test again."""
        outcome = self._outcome
        if not self._is_over:
            outcome.skipped = skipped and self._own is PASSED and not outcome.task_error
            self._add(About.checked(TEST, **_PASS_OR_FAIL), self._own)
            outcome.scores = [] if outcome.task_error else outcome.scores
            self._is_over = True
        return outcome
