"""How an evaluator's results are read."""

import hashlib
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from signaldb_core.models.base import Answer, Direction, Request, Text

Labels = Annotated[list[Annotated[Text, Field(min_length=1, max_length=256)]], Field(max_length=100)]


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


class EvaluatorSettings(Request):
    """A null field is not set: what the harness sent applies, and then the default."""

    direction: Annotated[Direction | None, BeforeValidator(_lower_case)] = None
    pass_threshold: float | None = None
    min_change: float | None = Field(default=None, ge=0)
    scale: tuple[float, float] | None = None
    pass_labels: Labels | None = None
    fail_labels: Labels | None = None

    @property
    def revision(self) -> str:
        """Names these settings, so that a change can say which ones it means to replace."""
        return hashlib.sha256(self.model_dump_json(exclude_none=True).encode()).hexdigest()[:16]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError("scale must run from a lower number to a higher one")
        passing = {label.lower() for label in self.pass_labels or ()}
        if both := sorted(passing & {label.lower() for label in self.fail_labels or ()}):
            raise ValueError(f"the label {both[0]!r} cannot both pass and fail")
        return self


class VerdictChanges(Answer):
    """What other settings would do to one evaluator's results in one run, or in production."""

    run_id: str | None = Field(description="Null for the newest hours of production.")
    results: int
    changed: int = Field(description="Results that would gain, lose or change their verdict.")
    pass_rate: float | None
    new_pass_rate: float | None


class SettingsPreview(Answer):
    """What saving an evaluator's settings would change in its newest results. Nothing was saved."""

    revision: str = Field(description="Of the saved settings. Give it as `replaces` to save over only those.")
    effects: list[VerdictChanges]
    warnings: list[str]
