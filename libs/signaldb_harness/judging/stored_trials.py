"""A results file as trials again, so that they can be graded anew and written back."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from signaldb_core.records import arrays
from signaldb_core.scoring.cells import Rows
from signaldb_harness.evaluators.base import About
from signaldb_harness.report import Trial
from signaldb_harness.values import Score

_OF_THE_TRIAL = (
    *("output", "task_error", "latency_ms", "tokens_in", "tokens_out", "cost_usd"),
    *("trace_id", "span_id", "input_ref", "output_ref"),
)
_OF_THE_CASE = ("category", "tags", "case_subset")


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredTrial:
    """One trial as it was stored, with the scores that it had."""

    trial: Trial
    input: str | None
    labels: dict[str, str]
    scores: list[tuple[About, Score]]


def stored_trials(rows: Rows) -> dict[int, StoredTrial]:
    """By their place in `rows`. Where a case has a trial without a number, its trials are counted from 1."""
    table, found, counted = rows.table.to_pylist(), {}, Counter[int]()
    unnumbered = set(rows.case[rows.stated_trial < 0].tolist())
    inputs = rows.texts_of("input", np.arange(len(rows.cases)), rows.case >= 0)
    members = arrays.members(rows.trial, rows.trials)
    for at in sorted(range(rows.trials), key=lambda at: rows.time_ns[members[at]].min()):
        if (case := int(rows.trial_case[at])) >= len(rows.cases):
            continue
        counted[case] += 1
        own = [table[row] for row in members[at].tolist()]
        said = {name: value for row in reversed(own) for name, value in row.items() if value is not None}
        told: dict[str, Any] = {name: said.get(name) for name in _OF_THE_TRIAL}
        found[at] = StoredTrial(
            trial=Trial(
                case_id=rows.cases[case],
                trial=counted[case] if case in unnumbered else said["trial"],
                **told,
            ),
            input=said.get("input", inputs[case]),
            labels={name: said[name] for name in _OF_THE_CASE if name in said},
            scores=[_scored(row) for row in own if row.get("name")],
        )
    return found


def _scored(row: Mapping[str, Any]) -> tuple[About, Score]:
    scale = None if row.get("scale_min") is None else (row["scale_min"], row["scale_max"])
    about = About(name=row["name"], version=row.get("evaluator"), direction=row.get("direction"), scale=scale)
    return about, Score(
        row.get("score"),
        passed={"pass": True, "fail": False}.get(row.get("verdict") or ""),
        label=row.get("label"),
        explanation=row.get("explanation"),
        error=row.get("error"),
        tokens=row.get("judge_tokens"),
        cost_usd=row.get("judge_cost_usd"),
    )
