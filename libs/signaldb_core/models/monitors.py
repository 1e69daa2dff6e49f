"""What watches each agent and evaluator in production."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from signaldb_core.errors import BadData
from signaldb_core.models.alerts import Alert, WatchedFigure
from signaldb_core.models.base import Answer, Moment, Request, Text
from signaldb_core.times import DAY, MINUTE, parse_duration

MonitorStatus = Literal["learning", "watching", "firing", "off"]


def _checked_silence(text: str) -> str:
    try:
        if text in ("auto", "off") or MINUTE <= parse_duration(text) < 7 * DAY:
            return text
    except BadData:
        pass
    raise ValueError("must be auto, off, or a duration of at least 1m and under 7d, like 30m")


class MonitorSettings(Answer):
    """What people have set on a monitor."""

    enabled: bool = True
    min_change: float = Field(default=0.05, description="The least worsening that counts, of the scale.")
    silence: str = Field(default="auto", description="`auto`, `off`, or the longest allowed gap.")
    muted: bool = Field(default=False, description="Its alerts are kept, but no webhook is told.")
    muted_until: Moment | None = None


class MonitorChange(Request):
    """A field that is left out stays as it is."""

    enabled: bool | None = None
    min_change: float | None = Field(default=None, ge=0.005, le=0.5)
    silence: Annotated[str, Field(max_length=40), AfterValidator(_checked_silence)] | None = None
    muted: bool | None = None
    muted_until: Text | None = Field(default=None, description="Mutes until this time, such as `now+2h`.")
    relearn: bool = Field(default=False, description="Take the present level as the reference.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.muted is False and self.muted_until is not None:
            raise ValueError("`muted_until` mutes, so it does not go with `muted: false`")
        if not self.model_dump(exclude_defaults=True):
            raise ValueError("it names nothing to change")
        return self


class MonitoredFigure(Answer):
    """One figure of all of a monitor's results, beside its reference."""

    figure: WatchedFigure
    reference: float | None = Field(description="Null until it has been learnt.")
    reference_results: int = Field(description="How many traces it was learnt from.")
    current: float | None = Field(description="Of the last 200 observations, or in a check of its range.")
    results: int = Field(description="How many traces `current` rests on.")
    evidence: float = Field(description="How far the CUSUM is on its way to firing, from 0 to 1.")
    previous_results: int = Field(default=0, description="In a check: the traces in the range before.")
    worse_than: float | None = Field(
        default=None,
        description="In a check: the figure of the range before, or the reference, if it is clearly better.",
    )
    can_fall: bool = Field(default=True, description="False if its reference is about the worst there is.")
    direction_in_doubt: bool = Field(default=False, description="Nothing says which way is better.")


class Monitor(Answer):
    """What watches one agent's evaluator, or the agent's own crashes and silence."""

    id: str
    agent: str | None
    evaluator: str | None = Field(description="Null for the agent's own monitor.")
    status: MonitorStatus
    settings: MonitorSettings
    first_result_at: Moment | None
    last_result_at: Moment | None
    figures: list[MonitoredFigure]
    versions: int = Field(description="How many are watched on their own.")
    categories: int


class MonitorList(Answer):
    """A dataset's monitors, by agent and evaluator."""

    monitors: list[Monitor]
    warnings: list[str] = []


class MonitorCheck(MonitorList):
    """The monitors as they stand at the end of a time range, with every stored result counted."""

    alerts: list[Alert] = Field(description="Those that fire then. One that is not yet raised has no `id`.")
