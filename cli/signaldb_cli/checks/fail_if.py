"""`--fail-if`: conditions on the figures of one upload or run."""

import math
import operator
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from signaldb_cli import exits, output
from signaldb_core.errors import BadData
from signaldb_core.present.formatting import count

if TYPE_CHECKING:
    from signaldb_core.models.gate import Decision, Reason
    from signaldb_core.models.ingests import UploadSummary
    from signaldb_core.models.runs import Figures, RunFigures

    Checked = UploadSummary | RunFigures

MAX_UNANSWERED = 0.1  # The share of an evaluator's results that may be left out as bad luck.

_AVERAGES = ("mean", "pass_rate")
_METRICS = (*_AVERAGES, "error_rate", "results")
_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_SHAPE = re.compile(r"([^<>=!]*)([<>=!]+)(.*)", re.DOTALL)
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


@dataclass(frozen=True, slots=True, kw_only=True)
class Condition:
    """One `--fail-if` expression, parsed."""

    written: str
    evaluator: str
    metric: str
    operator: str
    limit: float

    def reason(self, run: "Checked") -> "Reason | None":
        """Why the run may not pass, if so. A figure that is not there trips the condition too."""
        figures = next((each for each in run.evaluators if each.name == self.evaluator), None)
        if figures is None:
            names = ", ".join(found.name for found in run.evaluators[:20]) or "none"
            return self._reason("fail", f"the upload has no evaluator {self.evaluator!r}; it has {names}")
        if (value := self._value(figures)) is None:
            return self._reason("fail", f"{self.evaluator} has no {self.metric}")
        # All digits, where fewer would seem not to meet the condition.
        short = f"{value:.6g}"
        found = f"{self.metric} is {short if self._holds(float(short)) == self._holds(value) else value}"
        if self.metric in _AVERAGES and figures.task_errors:
            found += f", with {count(figures.task_errors, 'crashed trial')} as failed"
        if self._holds(value):
            return self._reason("fail", found)
        doubt = self._doubt(run, figures, value) if self.metric in _AVERAGES else None
        return self._reason("inconclusive", f"{found}, but {doubt}") if doubt else None

    def _holds(self, value: float) -> bool:
        return bool(_OPERATORS[self.operator](value, self.limit))

    def _reason(self, decision: "Decision", why: str) -> "Reason":
        from signaldb_core.models.gate import Reason

        return Reason(gate="fail_if", decision=decision, detail=f"{self.written} ({why})")

    def _value(self, figures: "Figures") -> float | None:
        if self.metric == "error_rate":
            return figures.errors / figures.results if figures.results else None
        if self.metric == "results":
            return figures.results
        if self.metric == "pass_rate":
            return figures.trial_pass_rate
        if figures.mean is None:
            return None
        # The operator says which end of the scale is the bad one.
        worst = _ends(figures)[self.operator.startswith(">")]
        return _mixed(figures.mean, figures.scored, worst, figures.task_errors)

    def _doubt(self, run: "Checked", figures: "Figures", value: float) -> str | None:
        """What is not known, and could make the condition hold."""
        if self.metric == "pass_rate" and figures.doubt:
            return f"the default {figures.doubt} may not suit {self.evaluator}: see `evals evaluators set`"
        known, answered, ends = figures.trials, figures.judged, (0.0, 1.0)
        if self.metric == "mean":
            known, answered, ends = figures.scored + figures.task_errors, figures.scored, _ends(figures)
        unanswered, elsewhere = figures.results - answered, run.task_errors - figures.task_errors
        what = "score" if self.metric == "mean" else "verdict"
        # Whether an evaluator that judges few cases would have judged a crashed one, one run cannot show.
        for unknown, doubt in (
            (
                unanswered * (unanswered > MAX_UNANSWERED * figures.results),
                f"{unanswered:,} of {figures.results:,} results errored or have no {what}",
            ),
            (elsewhere, f"{count(elsewhere, 'crashed trial')} may have been of its cases"),
        ):
            low, high = (_mixed(value, known, end, unknown) for end in ends)
            if any(map(self._holds, (low, high, min(max(self.limit, low), high)))):
                return f"{doubt}, so it could be from {low:.3g} to {high:.3g}"
        return None


def _ends(figures: "Figures") -> tuple[float, float]:
    """A scale that was assumed from the scores may end higher than a failure would score."""
    low, high = figures.scale or (0.0, 1.0)
    return min(low, 0.0), high


def _mixed(value: float, weight: int, other: float, other_weight: int) -> float:
    if not other_weight:
        return value
    # Rounded, so that 8 of 10 is 0.8 however it was reached.
    share = other_weight / (weight + other_weight)
    return float(f"{value * (1 - share) + other * share:.14g}")


def check(conditions: list[Condition], stored: "Checked") -> list["Reason"]:
    """Print the conditions that held or may have, and return them."""
    reasons = [reason for each in conditions if (reason := each.reason(stored))]
    for each in conditions:
        if each.metric.endswith("_rate") and not 0 <= each.limit <= 1:
            output.warn(f"{each.written!r} compares a rate, which runs from 0 to 1, with {each.limit:g}")
    for reason in reasons:
        output.complain(
            reason.detail, label="fail-if" if reason.decision == "fail" else "fail-if cannot tell"
        )
    if conditions and not reasons:
        output.note(("fail-if: ", output.GOOD), "no condition held")
    return reasons


def exit_code(reasons: list["Reason"]) -> int:
    if any(reason.decision == "fail" for reason in reasons):
        return exits.TRIPPED
    return exits.INCONCLUSIVE if reasons else exits.OK


def parse(written: str) -> Condition:
    def refusal(cause: str) -> BadData:
        return BadData(f'--fail-if {written!r} {cause}; write one like "Correctness.pass_rate < 0.9"')

    shape = _SHAPE.fullmatch(written)
    if not shape or shape[2] not in _OPERATORS:
        raise refusal(f"needs one of {' '.join(_OPERATORS)}")
    evaluator, _, metric = (part.strip() for part in shape[1].rpartition("."))
    if not evaluator:
        raise refusal("needs an evaluator, a dot and a figure before the operator")
    if metric not in _METRICS:
        raise refusal(f"needs one of {', '.join(_METRICS)} after the dot")
    number = shape[3].strip()
    if not _NUMBER.fullmatch(number) or not math.isfinite(float(number)):
        raise refusal("needs a number after the operator")
    if metric.endswith("_rate") and float(number) > 1 and shape[2] in (">", ">=", "=="):
        raise refusal("can never hold, since a rate runs from 0 to 1")
    return Condition(
        written=written.strip(), evaluator=evaluator, metric=metric, operator=shape[2], limit=float(number)
    )
