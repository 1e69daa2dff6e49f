"""The table of runs by cases that a ranking rests on."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from signaldb_core.compare.warnings import listed, settings_command
from signaldb_core.errors import BadData
from signaldb_core.models.base import Direction
from signaldb_core.models.ranking import CasesIn, Loss, RankedBy, RunDifference
from signaldb_core.present.formatting import count
from signaldb_core.ranking.doubts import HOW_TO_SET
from signaldb_core.ranking.judges import shared_judges
from signaldb_core.ranking.run_cells import RunCells, read_runs
from signaldb_core.ranking.sharing import SharedCells, shared_cases
from signaldb_core.ranking.sources import RunSource
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats
from signaldb_core.scoring.cells import judges_most
from signaldb_core.scoring.pass_rule import Rule
from signaldb_core.scoring.scales import WidenedScale
from signaldb_core.scoring.usage import percentile

LOSSES: tuple[Loss | None, ...] = (None, *get_args(Loss))
INTACT, SKIPPED, CRASHED, UNJUDGED = range(4)

# A cost or latency that fewer of the cases have could be that of the easy ones.
KNOWN_SHARE = 0.9
_DIGITS = 14  # Sums of the same shares in another order must be equal.


@dataclass(frozen=True, kw_only=True)
class RankTerms:
    """What runs are ranked by."""

    evaluator: str | None = None  # By default all that the runs share.
    by: RankedBy = "pass_rate"
    cases_in: CasesIn = "most"


@dataclass(frozen=True, kw_only=True)
class CaseOutcomes:
    """A row for each run, in the source's order, and a column for each case that counts.

    A case is worth the mean of its evaluators' pass rates over its trials. What a run lost has failed.
    """

    runs: list[RunCells]
    cases: list[str]
    evaluators: list[str]
    all_evaluators: list[str]
    direction_unknown: list[str]
    pass_rates: Floats | None  # None if the evaluator gives no verdicts.
    values: Floats  # What is ranked, from 0 for the worst to 1 for the best.
    at_best: Floats  # The same, if each answer that was not judged had been found perfect.
    by_any_judge: Floats | None  # With the cells and cases that were left out for their judges' versions.
    lost: NDArray[np.int8]  # Places in `LOSSES`.
    scale: WidenedScale  # Of the mean.
    sign: int
    cost_usd: list[float | None]
    latency_ms: list[float | None]
    alike: Flags  # For each two runs, whether they had the same judges.
    left_out: int
    unshared: Floats  # As `values`, for the cases that were left out because some runs lack them.
    differences: list[RunDifference]
    warnings: list[str]


def outcomes_of(source: RunSource, terms: RankTerms) -> CaseOutcomes:
    runs, rules = read_runs(source)
    shared = SharedCells(runs)
    counted, edited, differences = shared_cases(shared, source, terms.cases_in)
    _require_overlap(shared, counted)
    kept, cells, alike, of_judges = shared_judges(shared, counted, rules, terms.evaluator, terms.by)
    evaluators = [name for name, is_kept in zip(shared.evaluators, kept, strict=True) if is_kept]

    all_cells, size = kept[shared.evaluator], len(shared.cases)
    has_cell, has_alike, has_any = (
        arrays.tally(shared.case, size, each) > 0 for each in (all_cells, cells, cells | True)
    )
    # A case that only ever crashed goes to the evaluators that judge most cases, as in a run's figures.
    applies = has_cell | (~has_any & judges_most(has_cell.sum(), int(has_any.sum())))
    if not (applies & counted).any():
        raise BadData(f"{listed(evaluators)} judged none of the cases that these runs share")
    rule = rules[evaluators[0]]
    scale = _scale(source, evaluators[0], rule) if terms.by == "mean" else None
    rates, values, at_best, lost = _by_case(shared, cells, scale, rule.sign)
    counted, unshared = counted & applies, ~counted & ~edited & applies
    by_any_judge = None
    if (all_cells != cells).any():
        by_any_judge = _by_case(shared, all_cells, scale, rule.sign)[1][:, counted]
        counted &= has_alike | ~has_cell
    if scale and rule.scale_assumed and not scale.is_unit and lost[:, counted].any():
        fix = settings_command(evaluators[0], "--scale LOW HIGH")
        raise BadData(
            f"a lost score counts as the worst, and {evaluators[0]} has no scale to say which:"
            f" {HOW_TO_SET} run: {fix}"
        )

    has_verdicts = any(
        (run.gives_verdicts & kept[own]).any() for run, own in zip(runs, shared.evaluator_of, strict=True)
    )
    costs, latencies, uncosted = _usage(shared, counted)
    doubts = {(name, run.doubts[name]) for run in runs for name in evaluators if name in run.doubts}
    return CaseOutcomes(
        runs=runs,
        cases=[shared.cases[at] for at in np.flatnonzero(counted).tolist()],
        evaluators=evaluators,
        all_evaluators=shared.evaluators,
        direction_unknown=sorted({name for name, doubt in doubts if doubt.of_direction}),
        pass_rates=rates[:, counted] if has_verdicts else None,
        values=values[:, counted],
        at_best=at_best[:, counted],
        by_any_judge=by_any_judge,
        lost=lost[:, counted],
        scale=scale or WidenedScale(),
        sign=rule.sign if scale else 1,
        cost_usd=costs,
        latency_ms=latencies,
        alike=alike,
        left_out=int((applies & ~counted).sum()),
        unshared=values[:, unshared],
        differences=[*differences, *_losses(shared, lost[:, counted]), *of_judges],
        warnings=[
            *dict.fromkeys(each for run in runs for each in run.warnings),
            *(doubt.warning for doubt in dict(sorted(doubts)).values()),
            *_direction_warnings(source, evaluators, rules),
            *uncosted,
        ],
    )


def _require_overlap(shared: SharedCells, counted: Flags) -> None:
    if not counted.any():
        raise BadData("these runs share no case, so they cannot be ranked: give runs of one eval set")
    several = shared.ran.sum(axis=0) > 1
    if apart := shared.names(~shared.ran[:, counted & several].any(axis=1)):
        raise BadData(f"no case of {listed(apart)} is among those that the other runs share")


def _scale(source: RunSource, name: str, rule: Rule) -> WidenedScale:
    seen = [each.observed[name].seen for each in source.entrants if name in each.observed]
    return WidenedScale.covering(rule.scale, np.array(list(filter(None, seen))))


def _by_case(
    shared: SharedCells, cells: Flags, scale: WidenedScale | None, sign: int
) -> tuple[Floats, Floats, Floats, NDArray[np.int8]]:
    """Each run's pass rates, its values, those at best, and its losses."""
    runs, size, case = shared.runs, len(shared.cases), shared.case[cells]
    repeats, is_usual = np.ones(len(shared.case)), np.zeros(len(shared.case), dtype=np.bool_)
    for at, run in enumerate(runs):
        spread = shared.spread(at)
        repeats = np.maximum(repeats, spread(run.repeats, 1))
        is_usual |= spread(run.repeats >= run.usual_repeats[run.evaluator], 0) > 0
    weight = np.maximum(np.bincount(case, minlength=size), 1)
    rates, lost = np.zeros(shared.ran.shape), np.zeros(shared.ran.shape, dtype=np.int8)
    values = np.zeros(shared.ran.shape) if scale else rates
    at_best = np.zeros(shared.ran.shape)
    for at, run in enumerate(runs):
        spread = shared.spread(at)
        # Fewer trials than another run made are lost ones, unless this run never makes as many.
        due = np.minimum(repeats, run.planned)
        # So are fewer than it mostly makes, unless every run makes fewer of this cell.
        due = np.maximum(due, spread(run.usual_repeats[run.evaluator], 1) * is_usual)
        trials = np.maximum(spread(run.trials, 1), due)[cells]
        rates[at] = np.round(np.bincount(case, spread(run.passes, 0)[cells] / trials, size) / weight, _DIGITS)
        answered = spread(run.scored if scale else run.verdicts, 0)[cells]
        if scale:
            shares = scale.shares(spread(run.mean, np.nan)[cells])
            shares = np.nan_to_num(shares if sign > 0 else 1 - shares) * answered / trials
            values[at] = np.round(np.bincount(case, shares, size), _DIGITS)
        unjudged = np.maximum(np.minimum(shared.by_case(at, run.answers, 0)[case], trials) - answered, 0)
        at_best[at] = np.round(values[at] + np.bincount(case, unjudged / trials, size) / weight, _DIGITS - 1)
        lost[at] = np.select(
            [
                ~shared.ran[at],
                shared.by_case(at, run.crashes, 0) > 0,
                arrays.tally(case, size, answered < trials) > 0,
            ],
            [SKIPPED, CRASHED, UNJUDGED],
            INTACT,
        )
    return rates, values, at_best, lost


def _losses(shared: SharedCells, lost: NDArray[np.int8]) -> list[RunDifference]:
    """Crashes are the agent's own doing, and so no difference between the runs."""
    found = []
    for loss, kind, words in (
        (SKIPPED, "cases", "A case that was not run counts as failed"),
        (UNJUDGED, "judge", "A missing verdict or trial counts as failed"),
    ):
        counts = (lost == loss).sum(axis=1).tolist()
        each = [
            f"{count(own, 'case')} of {run.name}" for run, own in zip(shared.runs, counts, strict=True) if own
        ]
        if each:
            about = {"kind": kind, "systems": shared.names(counts), "detail": f"{words}: {listed(each)}."}
            found.append(RunDifference.model_validate(about))
    return found


def _usage(shared: SharedCells, counted: Flags) -> tuple[list[float | None], list[float | None], list[str]]:
    costs, latencies, partly = [], [], []
    needed = KNOWN_SHARE * counted.sum()
    for at, run in enumerate(shared.runs):
        cost = shared.by_case(at, run.cost_usd, np.nan)[counted]
        known = int((~np.isnan(cost)).sum())
        costs.append(arrays.mean(cost) if known >= needed else None)
        partly += [f"{known:,} of {run.name}"] * bool(0 < known < needed)
        timed = counted[shared.case_of[at]][run.trial_case] & ~np.isnan(run.latency_ms)
        is_known = len(np.unique(run.trial_case[timed])) >= needed
        latencies.append(percentile(run.latency_ms[timed], 50) if is_known else None)
    told = f"A cost is unknown where under nine cases in ten have one. Cases with a cost: {listed(partly)}."
    return costs, latencies, [told] * bool(partly)


def _direction_warnings(source: RunSource, names: list[str], rules: dict[str, Rule]) -> list[str]:
    def sent(name: str) -> set[Direction | None]:
        return {each.observed[name].direction for each in source.entrants if name in each.observed} - {None}

    return [
        f"The runs sent different directions for {name}, and all are read as {rules[name].direction}."
        for name in names
        if len(sent(name)) > 1 and not rules[name].direction_set
    ]
