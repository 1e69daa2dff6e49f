"""What real runs have and clean ones lack, for `gate_power.py` to do to its simulated results."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from signaldb_core.records import arrays
from signaldb_core.records.columns import TASK_ERROR

Random = np.random.Generator
TIMEOUTS = 0.01


def with_columns(results: pa.Table, **columns: np.ndarray) -> pa.Table:
    return pa.table({**dict(zip(results.column_names, results.columns, strict=True)), **columns})


def numbers(results: pa.Table, column: str) -> np.ndarray:
    return arrays.encode(results, column)[1]


def trials(results: pa.Table) -> np.ndarray:
    return arrays.group(numbers(results, "case_id") * 100 + results["trial"].to_numpy())[1]


def crashing(results: pa.Table, rows: np.ndarray) -> pa.Table:
    """The trials of these rows end in a crash, and have no results."""
    trial = trials(results)
    crashed, first = np.unique(trial[rows], return_index=True)
    crashes = results.select(["case_id", "trial"]).take(np.flatnonzero(rows)[first])
    crashes = with_columns(
        crashes,
        kind=np.full(len(crashed), TASK_ERROR, dtype=np.int32),
        task_error=pa.array(["timeout"] * len(crashed), pa.string()),
    )
    return pa.concat_tables([results.filter(~np.isin(trial, crashed)), crashes], promote_options="default")


def erroring(results: pa.Table, rows: np.ndarray) -> pa.Table:
    return with_columns(results, error=pa.array(np.where(rows, "timeout", None), pa.string()))


def provider_timeouts(rng: Random, results: pa.Table) -> pa.Table:
    trial = trials(results)
    return crashing(results, (rng.random(trial.max() + 1) < TIMEOUTS)[trial])


def judge_timeouts(rng: Random, results: pa.Table) -> pa.Table:
    return erroring(results, rng.random(results.num_rows) < TIMEOUTS)


def traced_repeats(results: pa.Table) -> pa.Table:
    return with_columns(results, trace_id=trials(results).astype(str)).drop_columns("trial")


def first_named(results: pa.Table, name: str) -> pa.Table:
    names = np.where(numbers(results, "name") == 0, name, results["name"].to_numpy())
    return with_columns(results, name=names)


def as_labels(results: pa.Table, good: str = "pass", bad: str = "fail") -> pa.Table:
    return with_columns(results, label=np.where(results["score"].to_numpy() == 1, good, bad)).drop_columns(
        "score"
    )


def long_tailed(rng: Random, results: pa.Table) -> pa.Table:
    scores = results["score"].to_numpy()
    wild = (numbers(results, "name") == 0) * (1 + rng.pareto(1.5, len(scores)) * 10)
    return with_columns(results, score=np.maximum(wild, 1) * scores)


def shuffled(rng: Random, results: pa.Table) -> pa.Table:
    case = numbers(results, "case_id")
    questions = np.char.add("question ", case.astype(str))
    return with_columns(results, input=questions, case_id=rng.permutation(case.max() + 1)[case].astype(str))


# By label: the kind of scores, and what happens to each run.
UNTIDY: dict[str, tuple[str, Callable[[Random, pa.Table], pa.Table]]] = {
    "the provider times out on 1%": ("binary", provider_timeouts),
    "the same, with four trials": ("repeated", provider_timeouts),
    "each judge times out on 1%": ("binary", judge_timeouts),
    "provider and judges time out": (
        "binary",
        lambda rng, run: judge_timeouts(rng, provider_timeouts(rng, run)),
    ),
    "repeats told apart by trace": ("repeated", lambda _, run: traced_repeats(run)),
    "labels only": ("repeated", lambda _, run: as_labels(run)),
    "Toxicity without a direction": ("continuous", lambda _, run: first_named(run, "Toxicity")),
    "scores with a long tail": ("continuous", long_tailed),
    "ids follow a shuffle": ("binary", shuffled),
}

Pair = tuple[pa.Table, pa.Table]


def some_cases(rng: Random, results: pa.Table, count: int) -> np.ndarray:
    case = numbers(results, "case_id")
    return np.isin(case, rng.choice(case.max() + 1, count, replace=False))


def toxic(rng: Random, before: pa.Table, after: pa.Table) -> Pair:
    runs = []
    for run, level in ((before, 0.07), (after, 0.87)):
        toxicity = rng.beta(8 * level, 8 * (1 - level), run.num_rows)
        scores = np.where(numbers(run, "name") == 0, toxicity, run["score"].to_numpy())
        runs.append(first_named(with_columns(run, score=scores), "Toxicity"))
    return runs[0], runs[1]


def failing_more(rng: Random, results: pa.Table, share: float) -> pa.Table:
    return with_columns(results, score=results["score"].to_numpy() * (rng.random(results.num_rows) > share))


def only_passes(rng: Random, before: pa.Table, after: pa.Table) -> Pair:
    after = failing_more(rng, after, 0.3)
    return traced_repeats(before), traced_repeats(after).filter(after["score"].to_numpy() == 1)


def own_labels(rng: Random, before: pa.Table, after: pa.Table) -> Pair:
    runs = []
    for run in (before, failing_more(rng, after, 0.5)):
        own = as_labels(run, "good", "bad")["label"].to_numpy()
        labels = np.where(numbers(run, "name") == 0, own, "pass")
        runs.append(with_columns(run, label=labels).drop_columns("score"))
    return runs[0], runs[1]


def wild_beside_a_slice(rng: Random, before: pa.Table, after: pa.Table) -> Pair:
    in_slice, first = numbers(after, "category") == 0, numbers(after, "name") == 0
    old, new = (rng.integers(4, 6, before.num_rows).astype(float) for _ in range(2))
    new[in_slice & first] = 1
    new[rng.choice(np.flatnonzero(~in_slice & first))] = 9999
    return with_columns(before, score=old), with_columns(after, score=new)


def unpriced(_: Random, before: pa.Table, after: pa.Table) -> Pair:
    return before, after.drop_columns("cost_usd")


# By label: the kind of scores, and what makes a baseline and a worse candidate of two like runs.
HIDDEN_DROPS: dict[str, tuple[str, Callable[[Random, pa.Table, pa.Table], Pair]]] = {
    "three cases crash": ("binary", lambda rng, old, new: (old, crashing(new, some_cases(rng, new, 3)))),
    "three cases lose their judges": (
        "binary",
        lambda rng, old, new: (old, erroring(new, some_cases(rng, new, 3))),
    ),
    "Toxicity rises from 0.07 to 0.87": ("continuous", toxic),
    "only the repeats that pass are sent": ("repeated", only_passes),
    "labels of its own turn from good to bad": ("binary", own_labels),
    "a wild score beside a category's fall": ("binary", wild_beside_a_slice),
    "a third breaks, and the ids are shuffled": (
        "binary",
        lambda rng, old, new: (shuffled(rng, old), shuffled(rng, failing_more(rng, new, 1 / 3))),
    ),
    "the new model has no price": ("binary", unpriced),
}
