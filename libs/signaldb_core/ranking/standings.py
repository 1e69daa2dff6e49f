"""From the runs' outcomes to their ranking."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from signaldb_core.compare.paired import PairedTest
from signaldb_core.compare.warnings import listed
from signaldb_core.models.ranking import (
    Cheapest,
    GridCase,
    NoiseFloor,
    RankedPair,
    RankedSystem,
    Ranking,
    check_run_count,
)
from signaldb_core.models.runs import Interval
from signaldb_core.ranking.outcomes import (
    CRASHED,
    LOSSES,
    SKIPPED,
    UNJUDGED,
    CaseOutcomes,
    RankTerms,
    outcomes_of,
)
from signaldb_core.ranking.sources import RunSource
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Floats, Ints
from signaldb_core.stats import ranks, statistics
from signaldb_core.variants import params_of

_BYTES_PER_ENTRY = 600  # A pair, or a case's id.
_UP, _DOWN = -1, 1


class Standings:
    """A ranking, and the grid of cases behind it. It keeps nothing else of the runs."""

    def __init__(self, source: RunSource, terms: RankTerms) -> None:
        check_run_count(len(source.entrants))
        outcomes = outcomes_of(source, terms)
        rank = ranks.ranks(outcomes.values)
        order = np.argsort(rank, kind="stable")
        self._ranking = _ranking(outcomes, terms, rank, order.tolist())
        self._cases, self._values, self._lost = outcomes.cases, outcomes.values[order], outcomes.lost[order]
        spread = np.round(self._values.var(axis=0), 9)
        self._listed = np.lexsort((np.round(self._values.mean(axis=0), 9), -spread))
        self._own_ids: dict[str, dict[str, str]] = {}
        for run in outcomes.runs:
            for case, own in zip(run.cases, run.own_ids, strict=True) if run.cases is not run.own_ids else ():
                if case != own:
                    self._own_ids.setdefault(case, {})[run.name] = own

    @property
    def nbytes(self) -> int:
        entries = len(self._cases) + len(self._ranking.pairs) + sum(map(len, self._own_ids.values()))
        return self._values.nbytes + self._lost.nbytes + _BYTES_PER_ENTRY * entries

    def ranking(self, limit: int = 0, offset: int = 0) -> Ranking:
        """With so many cases in its `grid`."""
        grid = [
            GridCase(
                case_id=self._cases[case],
                values=self._values[:, case].tolist(),
                lost=[LOSSES[each] for each in self._lost[:, case].tolist()],
                own_ids=self._own_ids.get(self._cases[case]),
            )
            for case in self._listed[offset : offset + limit].tolist()
        ]
        return self._ranking.model_copy(update={"grid": grid, "warnings": list(self._ranking.warnings)})


def _ranking(outcomes: CaseOutcomes, terms: RankTerms, rank: Ints, order: list[int]) -> Ranking:
    values, names = outcomes.values, [run.name for run in outcomes.runs]
    tests = ranks.pair_tests(values, outcomes.alike)
    if outcomes.by_any_judge is not None:  # Or a run could lead by another judge on its worst cases.
        tests = tests.and_also(ranks.pair_tests(outcomes.by_any_judge, outcomes.alike))
    as_failed = tests
    if not np.allclose(outcomes.at_best, values, rtol=0):
        # A judge's outage, or an evaluator that did not apply, says nothing of the agent.
        tests = tests.and_also(ranks.pair_tests(outcomes.at_best, outcomes.alike))
    best, worst = tests.rank_intervals()
    on_frontier = ranks.frontier(rank, np.array(outcomes.cost_usd, dtype=np.float64))
    means = [arrays.mean(row) or 0.0 for row in values]
    systems = [
        RankedSystem.model_validate(
            _about(outcomes, at)
            | (_mean(outcomes, values[at]) if terms.by == "mean" else {})
            | {"rank": int(rank[at]), "rank_interval": (int(best[at]), int(worst[at]))}
            | {"frontier": bool(on_frontier[at])}
        )
        for at in order
    ]
    better = tests.better
    pairs = [
        RankedPair(
            first=names[a],
            second=names[b],
            delta=0.0 if rank[a] == rank[b] else outcomes.sign * outcomes.scale.length(means[a] - means[b]),
            p_value=arrays.known(tests.p_value[a, b]),
            p_adjusted=arrays.known(tests.p_adjusted[a, b]),
            separated=bool(better[a, b]),
        )
        for a, b in combinations(order, 2)
    ]
    first, is_alone = order[0], rank[order[1]] > 1
    floor = ranks.noise_floor(values, first) if is_alone else {}
    # Not for want of a test or of verdicts: a run with another judge cannot be set beside the first.
    in_reach = [at for at in order if not as_failed.better[:, at].any() and outcomes.alike[first, at]]
    return Ranking(
        by=terms.by,
        evaluators=outcomes.evaluators,
        all_evaluators=outcomes.all_evaluators,
        direction_unknown=outcomes.direction_unknown,
        cases=len(outcomes.cases),
        cases_left_out=outcomes.left_out,
        systems=systems,
        leader=names[first] if is_alone else None,
        noise_floor=[NoiseFloor(removed=removed, leader_stays=share) for removed, share in floor.items()],
        cheapest=_cheapest(outcomes, first, in_reach),
        separated_pairs=sum(each.separated for each in pairs),
        total_pairs=len(pairs),
        differences=outcomes.differences,
        warnings=[*_lifted(outcomes, rank), *_held_down(outcomes, rank), *outcomes.warnings],
        pairs=pairs,
    )


def _about(outcomes: CaseOutcomes, at: int) -> dict[str, object]:
    run, lost = outcomes.runs[at].run, np.bincount(outcomes.lost[at], minlength=len(LOSSES)).tolist()
    rate = None if outcomes.pass_rates is None else arrays.mean(outcomes.pass_rates[at])
    return {
        "name": outcomes.runs[at].name,
        "run_id": run.run_id,
        "agent": run.agent,
        "version": run.version,
        "params": params_of(run.version) or None,
        "pass_rate": rate,
        "interval": None if rate is None else statistics.wilson(rate, len(outcomes.cases)),
        "cost_usd": outcomes.cost_usd[at],
        "latency_ms": outcomes.latency_ms[at],
        "skipped": lost[SKIPPED],
        "crashed": lost[CRASHED],
        "unjudged": lost[UNJUDGED],
    }


def _mean(outcomes: CaseOutcomes, values: Floats) -> dict[str, object]:
    shares = values if outcomes.sign > 0 else 1 - values
    mean = arrays.mean(shares) or 0.0
    ends = (
        statistics.wilson(mean, len(shares))
        if arrays.all_zero_or_one(shares)
        else statistics.t_interval(mean, statistics.padded_variance(shares, 0.0), len(shares), 0.0)
    )
    return {"mean": outcomes.scale.score(mean), "mean_interval": tuple(map(outcomes.scale.score, ends))}


def _cheapest(outcomes: CaseOutcomes, first: int, in_reach: list[int]) -> Cheapest | None:
    priced = [(cost, at) for at in in_reach if (cost := outcomes.cost_usd[at]) is not None]
    if not priced:
        return None
    cost, at = min(priced, key=lambda each: each[0])
    delta, interval = (0.0, (0.0, 0.0)) if at == first else _gap(outcomes, first, at)
    return Cheapest(name=outcomes.runs[at].name, cost_usd=cost, delta=delta, interval=interval)


def _gap(outcomes: CaseOutcomes, baseline: int, candidate: int) -> tuple[float, Interval]:
    """As a comparison of the two would give it."""
    before, after = outcomes.values[baseline], outcomes.values[candidate]
    stats = PairedTest(
        evaluator="",
        metric="mean",
        sign=outcomes.sign,
        cases=np.arange(len(before)),
        changes=outcomes.sign * (after - before),
        scale=outcomes.scale,
        flips=arrays.all_zero_or_one(before, after),
    ).stats(ranks.ALPHA)
    return stats.delta, stats.interval


def _lifted(outcomes: CaseOutcomes, rank: Ints) -> Iterator[str]:
    """Whoever owes a place to what was left out."""
    if fallen := _moves(outcomes, rank, np.hstack((outcomes.values, outcomes.unshared)), _DOWN):
        yield (
            "The order depends on the cases left out. If they counted, failed where not run, ranks would"
            f" fall: {fallen}."
        )
    if outcomes.by_any_judge is not None and (fallen := _moves(outcomes, rank, outcomes.by_any_judge, _DOWN)):
        yield f"The order depends on the cases whose judges differ. With them, ranks would fall: {fallen}."


def _held_down(outcomes: CaseOutcomes, rank: Ints) -> Iterator[str]:
    """Whoever loses a place by the answers that were not judged."""
    if risen := _moves(outcomes, rank, outcomes.at_best, _UP):
        yield (
            f"The order depends on missing verdicts. If they were passes, ranks would rise: {risen}."
            " Judge those answers again, or rank by an evaluator that applies to all of them."
        )


def _moves(outcomes: CaseOutcomes, rank: Ints, values: Floats, way: int) -> str:
    """The runs that these values would move that way, in words."""
    moves = zip(outcomes.runs, rank.tolist(), ranks.ranks(values).tolist(), strict=True)
    moved = [f"{run.name} from {now} to {then}" for run, now, then in moves if way * (then - now) > 0]
    return listed(moved) if moved else ""
