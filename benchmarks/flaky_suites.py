"""Suites with flaky cases and an untidy past, gated with their history and with reruns. For gate_power.py."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa

from signaldb_core.compare.lineup import Lineup, line_up
from signaldb_core.gate.decision import gate
from signaldb_core.models.gate import Gate, Policy
from signaldb_core.models.stability import Rerun, RerunResult
from signaldb_core.scoring.run_data import RunData
from signaldb_core.stability.history import LoadedHistory, LoadedRun

CASES, FLAKY, ALWAYS_FAILING, FIXES = 200, 24, 16, 4
BRANCH_SHARE, BRANCH_BREAKS = 0.2, (1, 3, 6)
TRIALS_A_ROUND = 2


@dataclass(frozen=True)
class Story:
    """What is true of a suite, and what its team has."""

    broken: int = 0  # Steady cases that the candidate always fails.
    fixed: int = 0
    earlier: int = 10
    newly_flaky: int = 0  # Steady until the baseline, which was accepted.
    noisy: bool = False  # Like tau-bench, where a quarter of the verdicts flip between two runs.
    recorded: bool = False  # Gates failed the branches that broke several cases, so history lacks those.
    baseline_task: bool = False


@dataclass(frozen=True)
class Outcome:
    alone: Gate
    with_history: Gate
    with_reruns: Gate
    extra_trials: float  # As a share of the run's.


@cache
def _identities() -> dict[str, pa.Array]:
    return {"case_id": pa.array(map(str, range(CASES))), "name": pa.array(["correct"] * CASES)}


def _run(rng: np.random.Generator, rates: np.ndarray) -> pa.Table:
    return pa.table({**_identities(), "score": (rng.random(CASES) < rates).astype(float)})


def _agents(rng: np.random.Generator, story: Story) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Each case's true pass rate: in the earlier runs from the newest, the baseline and the candidate."""
    rates = np.ones(CASES)
    if story.noisy:
        rates[20:] = rng.beta(0.5, 0.5, CASES - 20)
    else:
        rates[-FLAKY:] = rng.uniform(0.2, 0.8, FLAKY)
    rates[20 : 20 + ALWAYS_FAILING] = 0
    steady = np.flatnonzero(rates == 1)
    fixes, ages = rng.choice(steady, FIXES, replace=False), rng.integers(0, max(story.earlier, 1), FIXES)
    earlier = []
    for age in range(story.earlier):
        then, breaks = rates.copy(), rng.choice(BRANCH_BREAKS) if rng.random() < BRANCH_SHARE else 0
        then[fixes[ages <= age]] = then[rng.choice(steady, breaks, replace=False)] = 0
        earlier += [] if story.recorded and breaks > 1 else [then]
    chosen = rng.permutation(np.setdiff1d(steady, fixes))
    baseline = rates.copy()
    baseline[chosen[story.broken :][: story.newly_flaky]] = rng.uniform(0.2, 0.8, story.newly_flaky)
    candidate = baseline.copy()
    candidate[chosen[: story.broken]], candidate[20 : 20 + story.fixed] = 0, 1
    return earlier, baseline, candidate


def with_history(baseline: pa.Table, candidate: pa.Table, earlier: list[pa.Table]) -> Lineup:
    past = {f"run-{age}": LoadedRun(results) for age, results in enumerate(earlier)}
    history = LoadedHistory(
        candidate=LoadedRun(candidate),
        baseline=LoadedRun(baseline),
        run_ids=list(past),
        load=past.__getitem__,
    )
    return Lineup(
        runs=line_up([RunData.of_file("run", each) for each in (baseline, candidate)]), history=history
    )


def play(rng: np.random.Generator, story: Story) -> Outcome:
    """Gate one candidate, and rerun what the gate asks for until it asks no more."""
    earlier, *agents = _agents(rng, story)
    past = [_run(rng, rates) for rates in earlier]
    lineup, policy, reruns = with_history(*(_run(rng, rates) for rates in agents), past), Policy(), []
    answer = first = gate(lineup, policy, limit=0)
    sides = {"candidate": agents[1]} | ({"baseline": agents[0]} if story.baseline_task else {})
    while fresh := [
        each for side, rates in sides.items() if (each := _rerun(rng, answer, side, rates)).results
    ]:
        reruns += fresh
        answer = gate(lineup, policy, reruns=reruns, limit=0)
    return Outcome(
        gate(replace(lineup, history=None), policy, limit=0),
        first,
        answer,
        sum(len(each.results) for each in reruns) / CASES,
    )


def _rerun(rng: np.random.Generator, answer: Gate, side: str, rates: np.ndarray) -> Rerun:
    results = [
        RerunResult(
            case_id=each.case_id,
            name="correct",
            trial=trial,
            score=float(rng.random() < rates[int(each.case_id)]),
        )
        for each in (answer.reruns.cases if answer.reruns else ())
        for trial in range(min(getattr(each, side), TRIALS_A_ROUND))
    ]
    return Rerun(side=side, results=results)
