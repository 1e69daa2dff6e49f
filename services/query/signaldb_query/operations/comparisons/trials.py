"""A case's trials, so that an answer, its trace and its time are shown together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import NotFound
from signaldb_core.models.cases import TrialOutcome
from signaldb_core.records import arrays, columns
from signaldb_core.records.columns import REVIEW
from signaldb_core.scoring.pass_rule import FAIL, PASS
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.scoring.shown_trials import shown_trials
from signaldb_query.operations.comparisons.comparisons import StoredSide


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseTrial:
    """One try at a case."""

    told: TrialOutcome
    rows: list[int]  # Among the case's results.
    shares_trace: bool  # With another trial or case.
    latency_ms: float | None
    tokens: float | None
    is_shown: bool  # Unless another is asked for.


def trials_of(
    side: StoredSide, case_id: str, stored: pa.Table, spans: pa.Table, worse: Sequence[str], *, best: bool
) -> list[CaseTrial]:
    """`stored` are the case's results. `worse` names the evaluators by which it regressed."""
    # Other cases' results say which spans of a shared trace are this case's.
    linked = pc.field("trace_id").isin(stored["trace_id"].drop_null().unique())
    beside = columns.complete(side.results.filter(linked & (pc.field("case_id") != case_id)), columns.SCORING)
    own = stored.drop_columns("case_id").append_column("case_id", pa.repeat(case_id, stored.num_rows))
    table = pa.concat_tables([columns.complete(own, columns.SCORING), beside])
    if REVIEW in own.column_names:
        table = table.append_column(REVIEW, [*own[REVIEW].chunks, pa.nulls(beside.num_rows, pa.string())])
    scored = ScoredRun(table.append_column("row", [np.arange(table.num_rows)]), side.scored.rules, spans)
    rows, usage = scored.rows, scored.usage
    place, (trace_ids, trace) = arrays.ints(rows.table, "row", 0), rows.traces
    first_trace = rows.earliest(trace, rows.trial, rows.trials)
    members = arrays.members(rows.trial, rows.trials)
    order = sorted(
        np.unique(rows.trial[place < stored.num_rows]).tolist(),
        key=lambda at: (rows.stated_trial[members[at][0]], rows.time_ns[members[at]].min()),
    )
    is_numbered = all(rows.stated_trial[members[at][0]] >= 0 for at in order)
    got_worse = np.array([*(name in worse for name in rows.names), False])[rows.name]
    shown = shown_trials(rows, scored.rules, rows.case[place == 0], got_worse, best=best)
    found = []
    for number, at in enumerate(order, 1):
        its = members[at]
        signs = {
            "crashed": rows.trial_crashed[at],
            "fail": (rows.verdict[its] == FAIL).any(),
            "error": rows.errored[its].any(),
            "pass": (rows.verdict[its] == PASS).any(),
        }
        told = {
            "trial": int(rows.stated_trial[its[0]]) if is_numbered else number,
            "outcome": next((name for name, shows in signs.items() if shows), None),
            "trace_id": trace_ids[first_trace[at]] if first_trace[at] >= 0 else None,
        }
        found.append(
            CaseTrial(
                told=TrialOutcome.model_validate(told),
                rows=place[its].tolist(),
                shares_trace=bool(((trace == first_trace[at]) & (rows.trial != at)).any()),
                latency_ms=arrays.mean(usage.latency_ms[at : at + 1]),
                tokens=arrays.mean(usage.tokens[at : at + 1]),
                is_shown=bool(shown[its[0]]),
            )
        )
    return found


def choose(trials: Sequence[CaseTrial], wanted: int | None) -> CaseTrial:
    if wanted is None:
        return next(each for each in trials if each.is_shown)
    if found := [each for each in trials if each.told.trial == wanted]:
        return found[0]
    numbers = ", ".join(str(each.told.trial) for each in trials[:20]) + ", …" * (len(trials) > 20)
    raise NotFound(f"the case has no trial {wanted}, only {numbers}")
