"""Many runs, ranked."""

from collections.abc import Iterable
from typing import Literal
from urllib.parse import urlencode

from pydantic import Field

from signaldb_core.errors import BadData
from signaldb_core.models.base import Answer, Omittable
from signaldb_core.models.runs import Interval, as_reference

MIN_RUNS, MAX_RUNS = 2, 100
MAX_GRID_CASES = 1000

RankedBy = Literal["pass_rate", "mean"]
# A case counts if most of the runs have it, if every run does, or if any does.
CasesIn = Literal["most", "every", "any"]
Loss = Literal["skipped", "crashed", "unjudged"]


def check_run_count(runs: int) -> None:
    if not MIN_RUNS <= runs <= MAX_RUNS:
        raise BadData(f"a ranking takes {MIN_RUNS} to {MAX_RUNS} runs, not {runs:,}")


def ranking_path(
    run_ids: Iterable[str],
    *,
    evaluator: str | None = None,
    by: RankedBy = "pass_rate",
    cases_in: CasesIn = "most",
) -> str:
    """Where a server shows the ranking of these runs."""
    terms = {
        "evaluator": evaluator,
        "by": by != "pass_rate" and by,
        "cases_in": cases_in != "most" and cases_in,
    }
    query = {"run": list(map(as_reference, run_ids))} | {name: each for name, each in terms.items() if each}
    return f"/evals/rank?{urlencode(query, doseq=True)}"


class RankedSystem(Answer):
    """One run, on the cases and evaluators that count. Unknown is null, never 0."""

    name: str = Field(
        description="A file's stem; or a stored run's version, agent or id: what tells it apart."
    )
    run_id: str = Field(description="For a file, its path.")
    agent: str | None
    version: str | None
    params: Omittable[dict[str, str] | None] = None
    pass_rate: float | None = Field(description="Each case weighs the same, and what it lost has failed.")
    interval: Interval | None
    mean: Omittable[float | None] = Field(default=None, description="When ranked by the mean.")
    mean_interval: Omittable[Interval | None] = None
    rank: int = Field(description="Equal figures share a rank.")
    rank_interval: tuple[int, int] = Field(description="All of them hold together 95% of the time.")
    cost_usd: float | None = Field(description="Mean per trial. Null unless nine cases in ten have one.")
    latency_ms: float | None = Field(description="The median trial's. Likewise.")
    frontier: bool = Field(description="Its cost is known, and no run beats it on both quality and cost.")
    skipped: int = Field(description="Cases that count, and that it did not run.")
    crashed: int = Field(description="Cases in which the agent crashed.")
    unjudged: int = Field(description="Other cases that lack a verdict or a trial.")


class RankedPair(Answer):
    """Two systems on the same cases. The `first` has the better figure, or an equal one."""

    first: str
    second: str
    delta: float = Field(description="First minus second.")
    p_value: float | None = Field(description="Two-sided, as in a comparison. Null if their judges differ.")
    p_adjusted: float | None = Field(description="One-sided, by Holm's method over all ordered pairs.")
    separated: bool


class NoiseFloor(Answer):
    """How often the leader is still first, alone, with so many cases removed at random."""

    removed: int
    leader_stays: float


class Cheapest(Answer):
    """The cheapest system that may be the best: none is shown to be better, its missing verdicts failed."""

    name: str
    cost_usd: float
    delta: float = Field(description="Its figure minus that of the first system.")
    interval: Interval = Field(description="Where that difference probably lies.")


class RunDifference(Answer):
    """One way in which some of the runs are not like the others, and what the ranking did about it."""

    kind: Literal["cases", "set", "set_version", "judge"]
    systems: list[str]
    detail: str


class GridCase(Answer):
    """One case. Its lists follow the order of `systems`."""

    case_id: str
    values: list[float] = Field(description="From 0 for the worst to 1 for the best.")
    lost: list[Loss | None]
    own_ids: Omittable[dict[str, str] | None] = Field(
        default=None, description="By system, its id there, where cases were paired by their inputs."
    )


class Ranking(Answer):
    """Which of many runs is best, how sure that is, and what it costs."""

    by: RankedBy
    evaluators: list[str] = Field(description="Those that count.")
    all_evaluators: list[str] = Field(description="Those of any of the runs.")
    direction_unknown: Omittable[list[str]] = Field(
        default=[],
        description="The evaluators for which the order guesses that more is better.",
    )
    cases: int = Field(description="Those that count.")
    cases_left_out: int
    systems: list[RankedSystem] = Field(description="The best first.")
    leader: str | None = Field(description="Null if several share the first rank.")
    noise_floor: list[NoiseFloor]
    cheapest: Cheapest | None = Field(description="Null if no such system has a known cost.")
    separated_pairs: int
    total_pairs: int
    differences: list[RunDifference]
    warnings: list[str]
    pairs: list[RankedPair]
    grid: Omittable[list[GridCase]] = Field(
        default=[], description="First the cases that divide the runs most."
    )
