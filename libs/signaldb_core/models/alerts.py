"""What a monitor raises when production gets worse."""

from typing import Literal
from urllib.parse import urlencode

from pydantic import Field

from signaldb_core.models.base import Answer, Moment

AlertState = Literal["firing", "resolved"]
WatchedFigure = Literal["pass_rate", "mean", "judge_errors", "crashes", "silence"]
Resolution = Literal["recovered", "accepted", "stopped", "monitor_changed"]


class AlertSlice(Answer):
    """A version or category whose figure got worse. With neither, it is all results."""

    version: str | None = None
    category: str | None = None
    before: float | None = Field(default=None, description="The reference. Null for silence.")
    after: float | None = Field(default=None, description="The figure of the results from `since` on.")
    results: int = Field(default=0, description="How many traces `after` rests on.")


class Alert(AlertSlice):
    """One incident of one agent's evaluator. Its version and category are those that explain it best."""

    id: str
    agent: str | None
    evaluator: str | None = Field(description="Null for the agent's own crashes or silence.")
    figure: WatchedFigure
    state: AlertState
    summary: str = Field(description="One line: what changed, from what to what, where and since when.")
    since: Moment = Field(description="When the change began, by the results' own times.")
    fired_at: Moment
    resolved_at: Moment | None = None
    resolution: Resolution | None = None
    accepted_by: str | None = None
    muted: bool = Field(default=False, description="Its monitor is muted, so no webhook is told.")
    direction_in_doubt: bool = Field(default=False, description="Nothing says which way is better.")
    slices: list[AlertSlice] = Field(default=[], description="The other slices that are firing.")
    traces: dict[str, str] = Field(
        default={}, description="The parameters of `/api/v1/evals/traces` that list its traces."
    )

    @property
    def traces_page(self) -> str:
        """The path of the page that lists its traces."""
        return f"/evals/traces?{urlencode(self.traces)}"


class AlertList(Answer):
    """Firing alerts first, and then the newest."""

    alerts: list[Alert]
    total: int
    firing: int = Field(description="Of `total`.")
    next_offset: int | None = None
