"""How often the real gate blocks an unchanged agent, and how often it catches a worse one.

    python benchmarks/gate_power.py [--quick] [--only PART]

Seeded, so each run prints the same figures. Exits 1 when a target is missed. `--quick` draws a tenth as
many runs, and then only counts a miss that its own sampling error cannot explain.
"""

import argparse
import math
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import flaky_suites
import numpy as np
import pyarrow as pa
import untidy_runs
from flaky_suites import Story

from signaldb_core.compare.lineup import Lineup, line_up
from signaldb_core.gate.decision import gate
from signaldb_core.models.gate import Gate, Policy
from signaldb_core.scoring.run_data import RunData

SEED = 20_260_927
SIZES = (10, 20, 50, 200, 1000)
KINDS = ("binary", "continuous", "repeated")
TRUE_RATES = np.linspace(0.05, 0.95, 19)
TRIALS, CATEGORIES = 4, 4
OTHER_RULES = ("any regression", "5-point drop", "no overlap")


@cache
def identities(cases: int, evaluators: int, trials: int) -> dict[str, pa.Array]:
    rows = list(product(range(cases), range(evaluators), range(trials)))
    return {
        "case_id": pa.array([f"case-{case}" for case, _, _ in rows]),
        "category": pa.array([f"category-{case % CATEGORIES}" for case, _, _ in rows]),
        "name": pa.array([f"evaluator-{evaluator}" for _, evaluator, _ in rows]),
        "trial": pa.array([trial for _, _, trial in rows]),
    }


def as_run(scores: np.ndarray, **columns: np.ndarray) -> RunData:
    """`scores` is by case, evaluator and trial, and the other columns are spread to that shape."""
    spread = {name: np.broadcast_to(values, scores.shape).ravel() for name, values in columns.items()}
    return RunData.of_file("run", pa.table({**identities(*scores.shape), "score": scores.ravel(), **spread}))


@dataclass
class Suite:
    """Cases that differ in how hard, slow and dear they are, and an agent that is noisy on each."""

    rng: np.random.Generator
    kind: str
    cases: int
    evaluators: int
    rate: float  # The true pass rate, or mean, over all cases that could have been drawn.

    def __post_init__(self) -> None:
        # Most cases nearly always pass or fail. At a rate of 0.5 a quarter of verdicts flip between two runs,
        # about as on tau-bench.
        size = (self.cases, self.evaluators, 1)
        self.ease = self.rng.beta(self.rate, 1 - self.rate, size)
        self.effort = self.rng.lognormal(0, 0.5, (self.cases, 1, 1))

    def run(self, keeps: float | np.ndarray = 1.0) -> RunData:
        """`keeps` is the share of its ability that the agent has on each case."""
        rng, ease = self.rng, self.ease * keeps
        shape = (self.cases, self.evaluators, TRIALS if self.kind == "repeated" else 1)
        if self.kind == "continuous":
            scores = rng.beta(8 * ease + 1e-9, 8 * (1 - ease) + 1e-9, shape)
        else:
            scores = (rng.random(shape) < ease).astype(float)
        by_trial = (self.cases, 1, shape[2])
        columns = {
            "latency_ms": 2000 * self.effort * rng.lognormal(0, 0.6, by_trial),
            "cost_usd": 0.01 * self.effort * rng.lognormal(0, 0.4, by_trial),
        }
        return as_run(scores, **columns)


def decide(*runs: RunData) -> Gate:
    return gate(Lineup(runs=line_up(runs)), Policy(), limit=0)


def other_rules(answer: Gate) -> list[str]:
    """Which of the simpler rules would have blocked the release."""
    assert answer.comparison
    pairs = [(each.baseline, each.candidate) for each in answer.comparison.evaluators]
    blocks = (
        answer.comparison.counts.regressions > 0,
        any(old.pass_rate - new.pass_rate >= 0.05 - 1e-9 for old, new in pairs),
        any(new.pass_rate_interval[1] < old.pass_rate_interval[0] for old, new in pairs),
    )
    return [rule for rule, blocked in zip(OTHER_RULES, blocks, strict=True) if blocked]


def covered(answer: Gate, rate: float, drop: float, kind: str) -> dict[str, float]:
    """The share of evaluators whose intervals hold the truth."""
    assert answer.comparison
    found = Counter[str]()
    for each in answer.comparison.evaluators:
        intervals = {
            "mean": (each.baseline.mean_interval, rate),
            "mean change": (each.stats.mean.interval, -drop),
        }
        if kind != "continuous":
            intervals["rate"] = each.baseline.pass_rate_interval, rate
        if kind != "continuous" or not drop:
            intervals["rate change"] = each.stats.pass_rate.interval, -drop
        found.update({name: int(low <= truth <= high) for name, ((low, high), truth) in intervals.items()})
    return {name: count / len(answer.comparison.evaluators) for name, count in found.items()}


class Report:
    def __init__(self, quick: bool) -> None:
        self.quick, self.misses = quick, 0

    def runs(self, full: int) -> int:
        return max(full // 10, len(TRUE_RATES)) if self.quick else full

    def check(self, share: float, runs: int, *, at_least: float = 0.0, at_most: float = 1.0) -> str:
        target = at_least or at_most
        slack = 3 * math.sqrt(target * (1 - target) / runs) if self.quick else 0.0
        missed = not at_least - slack <= share <= at_most + slack
        self.misses += missed
        return f"{share:.1%}{' MISS' * missed}"

    @staticmethod
    def line(label: str, *cells: str) -> None:
        print(f"{label:<52}" + "".join(f"{cell:>15}" for cell in cells), flush=True)


def simulate(runs: int, draw: Callable[[int], Gate]) -> Counter[str]:
    """The share of runs with each decision, and the share that each other rule blocks."""
    found = Counter[str]()
    for index in range(runs):
        answer = draw(index)
        found.update([answer.decision, *other_rules(answer)])
    return Counter({key: count / runs for key, count in found.items()})


def unchanged(report: Report) -> None:
    print(f"\nNo real change; noisy latency and cost; {CATEGORIES} categories; true rates from 0.05 to 0.95.")
    print("Targets: fail at most 5%; from 20 cases, pass at least 75%; the worst interval covers 93%.")
    print("The last three columns are how often those simpler rules block the same runs.")
    report.line("", "fail", "pass", "covered", *OTHER_RULES)
    for seed, (kind, evaluators, cases) in enumerate(product(KINDS, (1, 5), SIZES)):
        rng, runs, coverage = np.random.default_rng([SEED, 0, seed]), report.runs(19 * 30), Counter[str]()

        def draw(
            index: int, rng=rng, kind=kind, evaluators=evaluators, cases=cases, coverage=coverage
        ) -> Gate:
            suite = Suite(rng, kind, cases, evaluators, TRUE_RATES[index % len(TRUE_RATES)])
            answer = decide(suite.run(), suite.run())
            coverage.update(covered(answer, suite.rate, 0.0, kind))
            return answer

        found = simulate(runs, draw)
        report.line(
            f"{kind}, {evaluators} evaluators, {cases} cases",
            report.check(found["fail"], runs, at_most=0.05),
            report.check(found["pass"], runs, at_least=0.75 if cases >= 20 else 0.0),
            report.check(min(coverage.values()) / runs, runs, at_least=0.93),
            *(f"{found[rule]:.1%}" for rule in OTHER_RULES),
        )


def shifted(report: Report) -> None:
    print("\nA real drop, of a fifth of the true rate. Target: the worst interval covers 93%.")
    report.line("", "covered")
    for seed, (kind, cases) in enumerate(product(KINDS, SIZES[:-1])):
        rng, runs, coverage = np.random.default_rng([SEED, 3, seed]), report.runs(19 * 10), Counter[str]()
        for index in range(runs):
            suite = Suite(rng, kind, cases, 5, TRUE_RATES[index % len(TRUE_RATES)])
            answer = decide(suite.run(), suite.run(0.8))
            coverage.update(covered(answer, suite.rate, 0.2 * suite.rate, kind))
        report.line(
            f"{kind}, {cases} cases", report.check(min(coverage.values()) / runs, runs, at_least=0.93)
        )


def is_close(count: int, runs: int, target: float) -> bool:
    """Within one standard error, on either side. Such a row is drawn five times as often."""
    return abs(count / runs - target) < math.sqrt(target * (1 - target) / runs)


def untidy(report: Report) -> None:
    print("\nNo real change, and both runs are untidy in the same way. Same targets.")
    report.line("evaluators x cases", "fail", "pass")
    situations = product(untidy_runs.UNTIDY.items(), ((1, 20), (3, 30), (5, 20), (5, 50), (5, 200)))
    for seed, ((label, (kind, spoil)), (evaluators, cases)) in enumerate(situations):
        rng, found = np.random.default_rng([SEED, 1, seed]), Counter[str]()
        for runs in (report.runs(19 * 30), report.runs(19 * 150)):
            for index in range(found.total(), runs):
                suite = Suite(rng, kind, cases, evaluators, TRUE_RATES[index % len(TRUE_RATES)])
                found[
                    decide(
                        *(RunData.of_file("run", spoil(rng, suite.run().results)) for _ in range(2))
                    ).decision
                ] += 1
            if not (is_close(found["fail"], runs, 0.05) or is_close(found["pass"], runs, 0.75)):
                break
        report.line(
            f"{label}, {evaluators} x {cases}",
            report.check(found["fail"] / runs, runs, at_most=0.05),
            report.check(found["pass"] / runs, runs, at_least=0.75),
        )


def worse(report: Report) -> None:
    print("\nA worse candidate. Target: the first row fails at least 78% of the time.")
    report.line("", "fail", "inconclusive", "pass", *OTHER_RULES)
    rng = np.random.default_rng([SEED, 2])

    def broken(_: int) -> Gate:
        chance = rng.random((200, 1, 1))  # Up to 0.06 breaks, to 0.07 is fixed, and to 0.16 fails in both.
        before, after = (chance < 0.06) | (chance >= 0.16), (chance >= 0.16) | (abs(chance - 0.065) < 0.005)
        return decide(as_run(before.astype(float)), as_run(after.astype(float)))

    def weaker(kind: str, cases: int, keeps: float | np.ndarray) -> Callable[[int], Gate]:
        def draw(_: int) -> Gate:
            suite = Suite(rng, kind, cases, 1, 0.85)
            return decide(suite.run(), suite.run(keeps))

        return draw

    def collapsed(size: int) -> Callable[[int], Gate]:
        def draw(_: int) -> Gate:
            suite = Suite(rng, "binary", 200, 5, 0.9)
            category = np.arange(200)[:, None, None] // size
            keeps = np.where((category == 0) & (np.arange(5)[:, None] == 0), 0.0, 1.0)
            names = np.broadcast_to(category.astype(str), keeps.shape).ravel()
            before, after = (run.results.drop_columns("category") for run in (suite.run(), suite.run(keeps)))
            runs = (
                RunData.of_file("run", each.append_column("category", pa.array(names)))
                for each in (before, after)
            )
            return decide(*runs)

        return draw

    rows = [
        ("200 cases, 6% broken and 1% fixed", broken, 3000),
        *(
            (f"{kind}, {cases} cases, 85% to 75%", weaker(kind, cases, 75 / 85), 100)
            for kind, cases in product(KINDS, (50, 200))
        ),
        *((f"one category of {size} in 200 cases collapses", collapsed(size), 100) for size in (5, 10, 20)),
    ]
    for label, draw, full in rows:
        runs = report.runs(full)
        found = simulate(runs, draw)
        report.line(
            label,
            report.check(found["fail"], runs, at_least=0.78 if draw is broken else 0.0),
            *(f"{found[key]:.1%}" for key in ("inconclusive", "pass", *OTHER_RULES)),
        )


def hidden(report: Report) -> None:
    print("\nA worse candidate that its figures would flatter, of 60 cases. Target: it never passes.")
    report.line("", "fail", "inconclusive", "pass")
    for seed, (label, (kind, spoil)) in enumerate(untidy_runs.HIDDEN_DROPS.items()):
        rng, runs = np.random.default_rng([SEED, 4, seed]), report.runs(200)
        found = Counter[str]()
        for _ in range(runs):
            suite = Suite(rng, kind, 60, 3, 0.85)
            tables = spoil(rng, suite.run().results, suite.run().results)
            found[decide(*(RunData.of_file("run", each) for each in tables)).decision] += 1
        report.misses += bool(found["pass"])
        shares = [f"{found[key] / runs:.1%}" for key in ("fail", "inconclusive", "pass")]
        report.line(label, *shares[:2], shares[2] + " MISS" * bool(found["pass"]))


# For each: how many are drawn, and the least share that fails with history and with reruns; or None, for at
# most 5%.
# A baseline with a few newly flaky cases can look just like a broken candidate, so has no target.
STORIES = {
    "unchanged": (Story(), 400, None),
    "unchanged, as noisy as tau-bench": (Story(noisy=True), 100, None),
    "unchanged, no history": (Story(earlier=0, baseline_task=True), 100, None),
    "unchanged, the baseline made 6 cases flaky": (Story(newly_flaky=6), 400, (0.0, 0.0)),
    "unchanged, the baseline made 20 cases flaky": (Story(newly_flaky=20), 100, None),
    "3 broken": (Story(broken=3), 400, (0.85, 0.95)),
    "3 broken, the branches' gates were recorded": (Story(broken=3, recorded=True), 200, (0.85, 0.95)),
    "3 broken, 20 earlier runs": (Story(broken=3, earlier=20), 100, (0.85, 0.95)),
    "1 broken": (Story(broken=1), 200, (0.0, 0.9)),
    "1 broken, no history": (Story(broken=1, earlier=0, baseline_task=True), 100, (0.0, 0.0)),
    "6 broken, as noisy as tau-bench": (Story(broken=6, noisy=True), 100, (0.0, 0.0)),
    "4 broken and 4 fixed": (Story(broken=4, fixed=4), 100, (0.0, 0.0)),
}


def flaky(report: Report) -> None:
    print(
        "\n200 cases, 12% flaky. Ten earlier runs hold 4 fixes, and a fifth are other branches' broken ones."
    )
    print("Targets: unchanged fails at most 5%, and with reruns passes 90%; 3 broken fails 85% with history")
    print("and 95% with reruns; 1 broken fails 90% with reruns, for at most 35% more trials.")
    report.line("how often it fails", "two runs", "with history", "with reruns", "then passes", "more trials")
    for seed, (label, (story, full, least)) in enumerate(STORIES.items()):
        rng, runs, found = np.random.default_rng([SEED, 5, seed]), report.runs(full), Counter[str]()
        for _ in range(runs):
            outcome = flaky_suites.play(rng, story)
            for how in ("alone", "with_history", "with_reruns"):
                found[how] += (getattr(outcome, how).decision == "fail") / runs
            found["pass"] += (outcome.with_reruns.decision == "pass") / runs
            found["trials"] += outcome.extra_trials / runs
        targets = [{"at_least": each} for each in least] if least else [{"at_most": 0.05}] * 2
        report.line(
            label,
            f"{found['alone']:.1%}",
            report.check(round(found["with_history"], 9), runs, **targets[0]),
            report.check(round(found["with_reruns"], 9), runs, **targets[1]),
            report.check(round(found["pass"], 9), runs, at_least=0.9 if story == Story() else 0.0),
            report.check(found["trials"], runs, at_most=0.35 if story == Story(broken=1) else 0.5),
        )


def remembered(report: Report) -> None:
    print("\nNo real change, in the first part's suites and with ten earlier runs. Same targets.")
    report.line("evaluators x cases", "fail", "pass", "broken_cases")
    for seed, (kind, (evaluators, cases)) in enumerate(product(KINDS, ((1, 50), (5, 20), (5, 100)))):
        rng, runs, found = np.random.default_rng([SEED, 6, seed]), report.runs(19 * 20), Counter[str]()
        for index in range(runs):
            suite = Suite(rng, kind, cases, evaluators, TRUE_RATES[index % len(TRUE_RATES)])
            baseline, candidate, *earlier = (suite.run().results for _ in range(12))
            answer = gate(flaky_suites.with_history(baseline, candidate, earlier), Policy(), limit=0)
            found.update([answer.decision, *{reason.gate for reason in answer.reasons}])
        report.line(
            f"{kind}, {evaluators} x {cases}",
            report.check(found["fail"] / runs, runs, at_most=0.05),
            report.check(found["pass"] / runs, runs, at_least=0.75),
            f"{found['broken_cases'] / runs:.1%}",
        )


PARTS = {part.__name__: part for part in (unchanged, shifted, untidy, worse, hidden, flaky, remembered)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="draw a tenth as many runs")
    parser.add_argument("--only", choices=PARTS, help="run one part")
    given = parser.parse_args()
    report = Report(given.quick)
    for part in [PARTS[given.only]] if given.only else PARTS.values():
        part(report)
    print(f"\n{report.misses} targets missed, in {time.process_time():.0f} CPU seconds.")
    return 1 if report.misses else 0


if __name__ == "__main__":
    sys.exit(main())
