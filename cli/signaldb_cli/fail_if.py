"""`--fail-if`: conditions on the figures of one upload or run."""

import math
import operator
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from signaldb_core.errors import BadData

if TYPE_CHECKING:
    from signaldb_core.models.ingests import UploadSummary
    from signaldb_core.models.runs import EvaluatorFigures, RunFigures

    Checked = UploadSummary | RunFigures

_METRICS = ("mean", "pass_rate", "error_rate", "results")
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
    written: str
    evaluator: str
    metric: str
    operator: str
    limit: float

    def failure(self, upload: "Checked") -> str | None:
        """Say why the condition trips, if it does. A figure that is not there trips it too."""
        figures = self._figures(upload)
        if figures is None:
            names = ", ".join(found.name for found in upload.evaluators[:20]) or "none"
            return f"the upload has no evaluator {self.evaluator!r}; it has {names}"
        value: float | None
        if self.metric == "error_rate":
            value = figures.errors / figures.results if figures.results else None
        else:
            value = getattr(figures, self.metric)
        if value is None:
            return f"{self.evaluator} has no {self.metric}"
        holds = _OPERATORS[self.operator]
        if not holds(value, self.limit):
            return None
        # All digits, where fewer would seem not to meet the condition.
        short = f"{value:.6g}"
        return f"{self.metric} is {short if holds(float(short), self.limit) else value}"

    def caveats(self, upload: "Checked") -> list[str]:
        found, figures = [], self._figures(upload)
        if self.metric.endswith("_rate") and not 0 <= self.limit <= 1:
            found.append(f"{self.written!r} compares a rate, which runs from 0 to 1, with {self.limit:g}")
        if figures and self.metric in ("mean", "pass_rate"):
            checked = f"{self.evaluator}.{self.metric}"
            if figures.errors:
                found.append(
                    f"{checked} leaves out the {figures.errors} of {figures.results} results that errored; "
                    f"limit them with a condition on {self.evaluator}.error_rate"
                )
            if upload.task_errors:
                found.append(
                    f"{checked} leaves out the trials in which the agent crashed: {upload.task_errors}"
                )
        return found

    def _figures(self, upload: "Checked") -> "EvaluatorFigures | None":
        return next((figures for figures in upload.evaluators if figures.name == self.evaluator), None)


def check(conditions: list[Condition], stored: "Checked") -> list[str]:
    """Print the conditions that held, and return them."""
    from signaldb_cli import output

    held = [f"{each.written} ({why})" for each in conditions if (why := each.failure(stored))]
    for caveat in dict.fromkeys(caveat for each in conditions for caveat in each.caveats(stored)):
        output.warn(caveat)
    for failure in held:
        output.complain(failure, label="fail-if")
    if conditions and not held:
        output.note(("fail-if: ", output.GOOD), "no condition held")
    return held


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
    return Condition(
        written=written.strip(), evaluator=evaluator, metric=metric, operator=shape[2], limit=float(number)
    )
