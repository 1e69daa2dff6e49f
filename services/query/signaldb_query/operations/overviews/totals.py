"""Tallies added up across runs and hours."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.pass_rule import Rule, rule_for
from signaldb_store.derived.stamps import StoredSettings

COUNTS = (
    "results",
    "errors",
    "scored",
    "labelled",
    "task_errors",
    "trials",
    "passed_trials",
    "passes",
    "fails",
    "corrected",
)
DOUBTS = ("direction_in_doubt", "pass_rate_in_doubt")
RULE = ("direction", "scale_min", "scale_max", "lowest", "highest")


class Total(NamedTuple):
    """Some of one evaluator's tallies."""

    results: int
    errors: int
    scored: int
    labelled: int
    task_errors: int
    trials: int
    passed_trials: int
    passes: int
    fails: int
    corrected: int
    direction_in_doubt: bool
    pass_rate_in_doubt: bool
    mean: float | None

    @property
    def pass_rate(self) -> float | None:
        return arrays.share(self.passes, self.passes + self.fails)

    @property
    def trial_pass_rate(self) -> float | None:
        return arrays.share(self.passed_trials, self.trials)


def totals(tallies: pa.Table, groups: Ints, size: int) -> list[Total]:
    """One for each group. A row whose group is -1 counts in none."""
    rows = np.flatnonzero(groups >= 0)
    own = groups[rows]
    counts = {name: arrays.ints(tallies, name, 0)[rows] for name in (*COUNTS, *DOUBTS)}
    sums = {name: np.bincount(own, values, size).astype(np.int64) for name, values in counts.items()}
    means = arrays.floats(tallies, "mean")[rows]
    known = np.flatnonzero(~np.isnan(means))
    parts = means[known] * (counts["scored"][known] / sums["scored"][own[known]])
    order = np.argsort(parts)  # Summed from the smallest up, whichever order the rows came in.
    mean = np.clip(np.bincount(own[known][order], parts[order], size), -arrays.LARGEST, arrays.LARGEST)
    return list(
        map(
            Total,
            *(sums[name].tolist() for name in COUNTS),
            *((sums[name] > 0).tolist() for name in DOUBTS),
            np.where(sums["scored"] > 0, mean, None).tolist(),  # type: ignore[call-overload]
        )
    )


def newest_of(tallies: pa.Table, rows: Ints) -> int:
    """Which of the rows has the newest result."""
    return int(rows[np.argmax(arrays.ints(tallies, "last_ns", 0)[rows])])


def rule_of(tallies: pa.Table, row: int, settings: StoredSettings) -> Rule:
    """The rule under which one tally was made."""
    name, direction, low, high, lowest, highest = (tallies[each][row].as_py() for each in ("name", *RULE))
    return rule_for(
        settings.parsed.get(name),
        direction=direction,
        scale=None if low is None else (low, high),
        seen=None if lowest is None else (lowest, highest),
    )


def top_label(tallies: pa.Table, rows: Ints) -> tuple[str, int]:
    counts = Counter[str]()
    for labels, times in Counter(tallies["labels"].take(rows).drop_null().to_pylist()).items():
        counts.update({label: count * times for label, count in orjson.loads(labels).items()})
    return min(counts.items(), key=lambda item: (-item[1], item[0]))


def texts_in(tallies: pa.Table, column: str, rows: Ints) -> list[str]:
    """All that a column of JSON lists holds on these rows."""
    lists = tallies[column].take(rows).unique().drop_null().to_pylist()
    return sorted({text for each in lists for text in orjson.loads(each)})
