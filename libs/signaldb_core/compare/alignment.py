"""Two runs lined up, so that the same position means the same case or cell in both."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from signaldb_core.compare.pairing import BY_ID, Pairing
from signaldb_core.lazy import lazy
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.records.names import composed, folded
from signaldb_core.records.tags import tags_in
from signaldb_core.scoring.cells import (
    cell_fields,
    crashes_by_evaluator,
    pass_rates,
    pooled_verdicts,
    spelt_once,
)
from signaldb_core.scoring.facts import Doubts
from signaldb_core.scoring.pass_rule import Rule
from signaldb_core.scoring.scored_run import ScoredRun, direction_in_doubt

_T = TypeVar("_T", bound=np.generic)

SliceKey = tuple[Literal["category", "tag"], str]


def _take(values: NDArray[_T], positions: Ints, absent: float) -> NDArray[_T]:
    padded: NDArray[_T] = np.concatenate((values, np.array([absent], dtype=values.dtype)))
    return padded[positions]


def tags_by_case(runs: Iterable[ScoredRun]) -> dict[str, list[str]]:
    """A case has each tag that one of its results names, in any of these runs."""
    found: dict[str, dict[str, None]] = {}
    for rows in (run.rows for run in runs):
        texts, text = arrays.encode(rows.table, "tags")
        tags = [dict.fromkeys(tags_in(each)) for each in texts]
        tagged = (text >= 0) & (rows.case < len(rows.cases))
        for pair in np.unique(rows.case[tagged] * len(texts) + text[tagged]).tolist():
            case, at = divmod(pair, len(texts))
            found.setdefault(rows.cases[case], {}).update(tags[at])
    return {case_id: list(own) for case_id, own in found.items()}


class TrialCounts(NamedTuple):
    """What became of each cell's trials in one run, crashed ones aside."""

    errored: Ints
    absent: Ints  # The other run has the result, on a case that both ran.
    blank: Ints  # Those of the absent that came as a label without a verdict.
    answered: Ints

    @property
    def lost(self) -> Ints:
        return self.errored + self.absent


class Side:
    """One run, by the pair's cases and cells."""

    def __init__(self, run: ScoredRun, cases: Ints, case_count: int, cells: Ints, cell_case: Ints) -> None:
        self.run = run
        self.case = np.full(case_count, -1)  # The run's own number for each of the pair's cases.
        self.case[cases] = np.arange(len(cases))
        self.cell = np.full(len(cell_case), -1)
        self.cell[cells] = np.flatnonzero(run.cells.has_case)
        self.ran: Flags = self.case >= 0
        self.mean = self.by_cell(run.cells.mean, np.nan)
        self.judged = self.by_cell(run.cells.judged, False)
        self.has_verdict = self.by_cell(run.cells.has_verdict, False)
        self.passes, self.fails = self.by_cell(run.cells.passes, 0), self.by_cell(run.cells.fails, 0)
        self.crashes = self.by_case(run.rows.crashes, 0)
        self.cell_crashes = self.crashes[cell_case]
        self.review = self.by_cell(run.cells.review, -1)
        self.trial_counts: TrialCounts | None = None  # Kept by `losses.tally`, which many checks call.

    def count_crashes(self, cells: Flags) -> None:
        """Set the pass rates and verdicts, with a crash as a failed trial of these cells."""
        self.pass_rate = pass_rates(self.passes, self.fails, self.cell_crashes * cells)
        self.verdict = pooled_verdicts(self.pass_rate)

    def by_cell(self, values: NDArray[_T], absent: float) -> NDArray[_T]:
        return _take(values, self.cell, absent)

    def by_case(self, values: NDArray[_T], absent: float) -> NDArray[_T]:
        return _take(values, self.case, absent)

    def count(self, rows: Flags) -> Ints:
        """How many of each cell's results are among `rows`, leaving out those of crashed trials."""
        return self.by_cell(self.run.cells.count(rows & self.run.rows.survived), 0)

    def trials_with(self, rows: Flags) -> Ints:
        return self.by_cell(self.run.cells.trials_with(rows), 0)

    def cells(self, wanted: Ints) -> list[dict[str, object] | None]:
        """As `cell_fields`. None for a cell for which this run has neither a result nor a crash."""
        errors = self.by_cell(self.run.cells.errors, 0)
        found = cell_fields(self.mean, self.pass_rate, errors, self.cell_crashes, self.review, wanted)
        known = (self.cell[wanted] >= 0) | (self.cell_crashes[wanted] > 0)
        return [cell if is_known else None for cell, is_known in zip(found, known.tolist(), strict=True)]

    def texts(self, column: str, cases: Ints, rows: Flags) -> list[str | None]:
        return self.run.rows.texts_of(column, self.case[cases], rows)


class Alignment:
    """Cases and evaluators are those of either run; cells are by evaluator and then by case.

    Score both runs under the same rules, and the baseline with `pairing` applied to its results. `aliases`
    gives, by folded name, what stands in for a tag or category that the reader may not see. Parts of runs
    need the `doubts` of the whole ones.
    """

    def __init__(
        self,
        baseline: ScoredRun,
        candidate: ScoredRun,
        pairing: Pairing = BY_ID,
        aliases: Mapping[str, str] | None = None,
        doubts: Doubts | None = None,
    ) -> None:
        self.baseline, self.candidate, self.pairing = baseline, candidate, pairing
        self._aliases, self._doubts = aliases or {}, doubts
        self.cases, *cases = arrays.merge(baseline.rows.cases, candidate.rows.cases)
        self.names, *names = arrays.merge(baseline.rows.names, candidate.rows.names)
        size = len(self.cases)
        keys = [
            name[cells.name[cells.has_case]] * size + case[cells.case[cells.has_case]]
            for cells, name, case in zip((baseline.cells, candidate.cells), names, cases, strict=True)
        ]
        union, cell = arrays.group(np.concatenate(keys))
        self.name, self.case = np.divmod(union, max(size, 1))
        self.before = Side(baseline, cases[0], size, cell[: len(keys[0])], self.case)
        self.after = Side(candidate, cases[1], size, cell[len(keys[0]) :], self.case)
        self.has_verdict = self.before.has_verdict | self.after.has_verdict
        for side in (self.before, self.after):
            side.count_crashes(self.has_verdict)
        self.rules: list[Rule] = [candidate.rules.get(name) or baseline.rule(name) for name in self.names]
        self.sign = np.array([rule.sign for rule in self.rules], dtype=np.int64)[self.name]
        self.shared = self.before.ran & self.after.ran
        ends = np.searchsorted(self.name, np.arange(len(self.names) + 1)).tolist()
        self.cells_of = [slice(ends[index], ends[index + 1]) for index in range(len(self.names))]

    @lazy
    def corrected(self) -> Flags:
        """The cells in which a review changed a verdict of either run."""
        found = np.zeros(len(self.case), dtype=np.bool_)
        for side in (self.before, self.after):
            if side.run.rows.reviews:
                found |= side.count(side.run.rows.corrected) > 0
        return found

    def means_say_nothing(self, cells: slice = slice(None)) -> Flags:
        """A corrected score only stands for its verdict, so beside an equal pass rate it is no change."""
        before, after = self.before, self.after
        found: Flags = self.corrected[cells] & (before.pass_rate[cells] == after.pass_rate[cells])
        found &= before.mean[cells] != after.mean[cells]
        return found

    def other(self, side: Side) -> Side:
        return self.after if side is self.before else self.before

    def crashes_of(self, side: Side) -> tuple[Ints, Ints]:
        """As `crashes_by_evaluator`, where either run can show which cases an evaluator judges."""
        return crashes_by_evaluator(self.name, self.case, side.crashes, len(self.names))

    @lazy
    def directions_in_doubt(self) -> list[str]:
        if self._doubts is not None:
            return [name for name in self.names if name in self._doubts]
        return [name for name in self.names if direction_in_doubt(name, self.baseline, self.candidate)]

    def is_decided_by_score(self, name: str) -> bool:
        if self._doubts and name in self._doubts:
            return self._doubts[name]
        return name in self.baseline.decided_by_score or name in self.candidate.decided_by_score

    @lazy
    def _tags(self) -> dict[str, list[str]]:
        return tags_by_case([self.baseline, self.candidate])

    @lazy
    def slices(self) -> dict[SliceKey, Ints]:
        """The cases of each category and tag."""
        names, category = self._categories
        found = np.flatnonzero(category >= 0)
        slices: dict[SliceKey, Ints] = {
            ("category", name): found[own]
            for name, own in zip(names, arrays.members(category[found], len(names)), strict=True)
            if len(own)
        }
        spelt = sorted({tag for own in self._tags.values() for tag in own})
        tags, same = spelt_once(spelt)
        spelling = {tag: tags[at] for tag, at in zip(spelt, same.tolist(), strict=True)}
        tagged: dict[str, list[int]] = {}
        for case, case_id in enumerate(self.cases if self._tags else ()):
            for tag in {spelling[tag] for tag in self._tags.get(case_id, ())}:
                tagged.setdefault(tag, []).append(case)
        return slices | {("tag", tag): np.array(tagged[tag]) for tag in sorted(tagged)}

    @lazy
    def _categories(self) -> tuple[list[str], Ints]:
        """The candidate's, else the baseline's: a crashed case may carry none."""
        (old_names, old), (new_names, new) = self.baseline.rows.categories, self.candidate.rows.categories
        names, old_codes, new_codes = arrays.merge(old_names, new_names)
        before = arrays.pick(old_codes, self.before.by_case(old, -1))
        after = arrays.pick(new_codes, self.after.by_case(new, -1))
        names, same = spelt_once(names)
        return names, arrays.pick(same, np.where(after >= 0, after, before))

    def in_category(self, name: str) -> Flags:
        names, category = self._categories
        return np.isin(category, [at for at, each in enumerate(names) if folded(each) == folded(name)])

    def named(self, name: str) -> Flags:
        """The cases with this id, category or tag in either run, so that none escapes by being renamed."""
        case_id = composed(name.strip())
        ids = {name, case_id, self.pairing.renamed.get(case_id, case_id)}
        found = [case for each in ids if (case := arrays.position(self.cases, each)) is not None]
        if "::" in name:  # A test, in whichever files and suites it stands.
            ends = (f"::{each.partition(' #')[0]}".endswith(f"::{case_id}") for each in self.cases)
            found += [case for case, is_it in enumerate(ends) if is_it]
        groups = self._groups.get(folded(self._aliases.get(folded(name), name)), ())
        return self.among(np.concatenate([np.array(found, dtype=np.int64), *groups]))

    @lazy
    def _groups(self) -> dict[str, list[Ints]]:
        """By folded name, the cases of each tag, and of each category that any result of either run names."""
        groups: dict[str, list[Ints]] = {}
        for (_, name), cases in self.slices.items():
            groups.setdefault(folded(name), []).append(cases)
        for side in (self.before, self.after):
            rows = side.run.rows
            names, category = arrays.encode(rows.table, "category")
            named = (category >= 0) & (rows.case < len(rows.cases))
            cases = np.flatnonzero(side.ran)[rows.case[named]]
            for name, own in zip(names, arrays.members(category[named], len(names)), strict=True):
                groups.setdefault(folded(name), []).append(cases[own])
        return groups

    def category(self, case: int) -> str | None:
        names, category = self._categories
        return names[int(category[case])] if category[case] >= 0 else None

    def among(self, cases: Ints | list[int]) -> Flags:
        chosen = np.zeros(len(self.cases), dtype=np.bool_)
        chosen[cases] = True
        return chosen

    def cases_of(self, cells: Flags) -> Flags:
        return self.among(self.case[cells])

    def ids(self, cases: Ints) -> list[str]:
        return [self.cases[case] for case in cases.tolist()]
