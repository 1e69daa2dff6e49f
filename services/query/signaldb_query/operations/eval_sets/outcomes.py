"""What became of each case in one run, as a set's history keeps it, and where a case broke."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from signaldb_core.models.eval_sets import CaseOutcome
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS, VERDICT_NAMES
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_store.derived.rollups import Rollup


class SavedOutcomes(Rollup):
    """One run's cases, as columns."""

    case_ids: list[str]
    evaluators: list[int]
    crashed: list[bool]
    steady: list[bool]  # Some evaluator passed all its trials, so on Compare any crash is a regression.
    # By evaluator, the positions of the cases that it passed, and failed.
    passes: dict[str, list[int]]
    fails: dict[str, list[int]]

    @classmethod
    def of(cls, scored: ScoredRun) -> Self:
        cells, size = scored.cells, len(scored.rows.cases)

        def by_evaluator(verdict: int) -> dict[str, list[int]]:
            own = np.flatnonzero(cells.has_case & (cells.verdict == verdict))
            members = arrays.members(cells.name[own], len(scored.rows.names))
            return {
                name: cells.case[own[at]].tolist()
                for name, at in zip(scored.rows.names, members, strict=True)
            }

        return cls(
            case_ids=scored.rows.cases,
            evaluators=arrays.tally(cells.case, size, cells.has_case).tolist(),
            crashed=(scored.rows.crashes[:size] > 0).tolist(),
            steady=(arrays.tally(cells.case, size, cells.has_case & (cells.pass_rate == 1)) > 0).tolist(),
            passes=by_evaluator(PASS),
            fails=by_evaluator(FAIL),
        )

    @cached_property
    def _counts(self) -> list[Ints]:
        """For each case, how many evaluators passed it, and how many failed it."""
        return [
            np.bincount(
                np.array([at for own in side.values() for at in own], np.int64), minlength=len(self.case_ids)
            )
            for side in (self.passes, self.fails)
        ]

    @cached_property
    def verdicts(self) -> Ints:
        passed, failed = self._counts
        return np.select(
            [(failed > 0) | np.array(self.crashed, np.bool_), passed > 0], [FAIL, PASS], NO_VERDICT
        )

    def positions(self, case_ids: Sequence[str]) -> Ints:
        """-1 for a case that the run left out."""
        known = {case_id: at for at, case_id in enumerate(self.case_ids)}
        return np.array([known.get(case_id, -1) for case_id in case_ids], np.int64)

    def outcome(self, at: int) -> CaseOutcome | None:
        if at < 0:
            return None
        return CaseOutcome(
            verdict=VERDICT_NAMES[self.verdicts[at]],
            evaluators=self.evaluators[at],
            passed=int(self._counts[0][at]),
            failed=int(self._counts[1][at]),
            crashed=self.crashed[at],
        )

    def by_check(self, names: Sequence[str], positions: Ints) -> Ints:
        """These cases' verdicts: a row for each evaluator, and a last one for not crashing."""
        crashed, steady = (np.array([*own, False])[positions] for own in (self.crashed, self.steady))

        def row(passed: Flags, failed: Flags) -> Ints:
            return np.select([passed, failed | crashed], [PASS, FAIL], NO_VERDICT)

        judged = (
            row(*(np.isin(positions, side.get(name, [])) for side in (self.passes, self.fails)))
            for name in names
        )
        return np.vstack([*judged, row(steady, crashed)])


def breaks(
    runs: Sequence[SavedOutcomes], case_ids: Sequence[str]
) -> tuple[Flags, list[tuple[int, int] | None]]:
    """Which cases are failing, and each one's newest lasting break: a baseline and a candidate in `runs`.

    An evaluator breaks in the first run to fail it since its last pass, so Compare calls that a regression.
    One that is new, or that only errored in between, breaks nothing.
    """
    if not runs:
        return np.zeros(len(case_ids), np.bool_), [None] * len(case_ids)
    names = sorted({name for run in runs for name in run.passes})
    positions = [run.positions(case_ids) for run in runs]
    whole = np.vstack([arrays.pick(run.verdicts, own) for run, own in zip(runs, positions, strict=True)])
    checks = np.stack([run.by_check(names, own) for run, own in zip(runs, positions, strict=True)])
    number, cases = np.arange(len(runs)), np.arange(len(case_ids))
    newest = np.where(whole != NO_VERDICT, number[:, None], 0).max(axis=0)
    failing = whole[newest, cases] == FAIL
    # By check and case.
    last_pass = np.where(checks == PASS, number[:, None, None], -1).max(axis=0)
    since = (checks == FAIL) & (number[:, None, None] > last_pass)
    lasts = failing & (last_pass >= 0) & since[newest, :, cases].T
    steps = np.where(lasts, since.argmax(axis=0) * len(runs) + last_pass, -1).max(axis=0)
    return failing, [(step % len(runs), step // len(runs)) if step >= 0 else None for step in steps.tolist()]
