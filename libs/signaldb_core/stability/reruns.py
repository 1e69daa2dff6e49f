"""Fresh trials of the cases that flipped. The flip that chose a case is no evidence, but these are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from signaldb_core.errors import BadData, TooLarge
from signaldb_core.models.stability import MAX_RERUN_RESULTS, Rerun, RerunResult, RerunSide
from signaldb_core.records import columns
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.trial_verdicts import with_trial_verdicts_applied
from signaldb_core.stability.copies import refuse_copies
from signaldb_core.stability.counts import CellTrials, Counter
from signaldb_core.stability.history import MIN_RUNS
from signaldb_core.stats import statistics

MIN_TRIALS, MAX_TRIALS = 3, 15

_SCHEMA = pa.schema([columns.RESULTS.field(name) for name in RerunResult.model_fields])
_ERROR_CHARACTERS = 100  # Only that there was one matters.


def rerun_of(results: pa.Table, side: RerunSide = "candidate", version: str | None = None) -> Rerun:
    """A table of results, such as a file's, in the form that a gate takes. Inputs and outputs stay behind."""
    if results.num_rows > MAX_RERUN_RESULTS:
        raise TooLarge(f"a rerun may hold {MAX_RERUN_RESULTS:,} results: run only the cases that are wanted")
    rows = columns.complete(with_trial_verdicts_applied(results), _SCHEMA).to_pylist()
    for row in rows:
        row |= {key: row[key][:_ERROR_CHARACTERS] for key in ("error", "task_error") if row[key]}
    kept = [row for row in rows if row["case_id"]]
    return Rerun.model_validate({"side": side, "version": version, "results": kept})


def check_versions(reruns: Sequence[Rerun], baseline: str | None, candidate: str | None) -> None:
    """Another version's trials would clear a broken case, or break a sound one.

    The baseline's agent may be run under any name but the candidate's.
    """
    for rerun in (each for each in reruns if each.version and candidate):
        if rerun.side == "candidate" and rerun.version != candidate:
            raise BadData(
                f"a rerun is of the version {rerun.version!r:.62}, but the candidate is of "
                f"{candidate!r:.62}: rerun the candidate's agent, under its version"
            )
        if rerun.side == "baseline" and rerun.version == candidate != baseline:
            raise BadData(
                f"a rerun for the baseline is of the candidate's version, {candidate!r:.62}: "
                "rerun the baseline's agent, under its version"
            )


@dataclass(frozen=True)
class Fresh:
    """One side's reruns, added up."""

    counts: CellTrials  # By cell.
    tried: Ints  # By case, with the trials that were lost.

    @classmethod
    def of(cls, counter: Counter, rounds: Sequence[pa.Table]) -> Self:
        """Raises BadData for results that cannot be the candidate's cases under its evaluators."""
        pair = counter.pair
        counts = np.zeros((3, len(pair.case)), dtype=np.int64)
        tried = np.zeros(len(pair.cases), dtype=np.int64)
        for rows in map(counter.rows, rounds):
            if (counter.places(rows) < 0).all():
                raise BadData(f"a rerun holds none of these runs' cases: its first is {rows.cases[0][:60]!r}")
            if rows.names and not set(rows.names) & set(pair.names):
                raise BadData(
                    f"a rerun has none of these runs' evaluators: its first is {rows.names[0][:60]!r}"
                )
            for name, version in counter.other_versions(rows)[0]:
                if version is not None and name in pair.names:
                    raise BadData(
                        f"a rerun was judged by the version {version[:60]!r} of {name[:60]!r}, but the "
                        "candidate was not: use the candidate's evaluators"
                    )
            counts += counter.count(rows)
            tried += counter.by_case(rows, np.bincount(rows.trial_case, minlength=rows.units))
        by_judge = ~pair.corrected  # Only the judge saw the reruns, and people have found it wrong there.
        return cls(CellTrials(*(counts * by_judge)), tried)


def fresh_trials(counter: Counter, reruns: Sequence[Rerun]) -> tuple[Fresh, Fresh]:
    """The candidate's and the baseline's. Raises BadData if a rerun is a copy."""
    pair, given = counter.pair, [each for each in reruns if each.results]
    rounds = list(map(_as_table, given))
    refuse_copies(pair.baseline.rows.table, pair.candidate.rows.table, rounds)

    def of(side: RerunSide) -> Fresh:
        return Fresh.of(
            counter, [table for each, table in zip(given, rounds, strict=True) if each.side == side]
        )

    return of("candidate"), of("baseline")


def _as_table(rerun: Rerun) -> pa.Table:
    table = pa.Table.from_pylist([vars(each) for each in rerun.results], _SCHEMA)
    kinds = [
        columns.TASK_ERROR if each.task_error and not each.name else columns.SCORE for each in rerun.results
    ]
    return table.append_column("kind", pa.array(kinds))


class Tries(NamedTuple):
    """Some trials or runs of a cell: how many ended as before its flip, and how many as after it."""

    stayed: int
    flipped: int


@lru_cache(maxsize=4096)
def fisher(before: Tries, fresh: Tries) -> float:
    """The chance that, of all these tries, at least so many that stayed fall among the earlier ones."""
    total = sum(before) + sum(fresh)
    return statistics.concentration(before.stayed, sum(before), before.stayed + fresh.stayed, total)


@lru_cache(maxsize=4096)
def steady_stretch(flipped: tuple[bool, ...], level: float) -> tuple[Tries, int] | None:
    """Of a cell's earlier runs, newest first: the stretch to test fresh trials against, and how many.

    It ends at the last flip, since what lies before a fix says nothing; or at the one before that, since one
    flip may be another branch's. None if even `MAX_TRIALS` could not settle it.
    """
    ends = [*(at for at, each in enumerate(flipped) if each), len(flipped)][:2]
    stretches = [Tries(end - flips, flips) for flips, end in enumerate(ends) if end - flips >= MIN_RUNS]
    for trials in range(MIN_TRIALS, MAX_TRIALS + 1):
        for stretch in stretches:
            if fisher(stretch, Tries(0, trials)) <= level:
                return stretch, trials
    return None


@lru_cache(maxsize=256)
def trials_on_both_sides(level: float) -> int:
    """Without history: how many fresh trials of each agent settle a case, if each always ends the same."""
    return next(each for each in count(MIN_TRIALS) if fisher(Tries(each, 0), Tries(0, each)) <= level)
