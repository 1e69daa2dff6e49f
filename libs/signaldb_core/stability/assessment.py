"""Each flipped case's stability, from its history and its reruns, and the reruns that are still wanted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from signaldb_core.compare import run_pair
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.models.comparison import CaseChange
from signaldb_core.models.stability import (
    MAX_WANTED_CASES,
    Rerun,
    RerunPlan,
    Stability,
    StabilityCounts,
    WantedTrials,
)
from signaldb_core.present.formatting import count as counted
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags
from signaldb_core.stability import lone_flips, reruns
from signaldb_core.stability.counts import BETTER, WORSE, CellTrials, Counter
from signaldb_core.stability.history import History
from signaldb_core.stability.lone_flips import LoneFlips
from signaldb_core.stability.past import Past, read_past
from signaldb_core.stability.reruns import Fresh, Tries

_RERUNS_SHARE = 1 / 25  # Of `alpha`, for all flipped cells together. A few more trials make up for it.
_SPARE_TRIALS = 3  # For each case, in place of those that a judge loses.
_MOSTLY = 4  # A broken case fails at least this many reruns for each that it passes.
_CLEAREST_FIRST: tuple[Stability, ...] = ("broken", "fixed", "unsure", "flaky")


class Flip(NamedTuple):
    """What is known of a case, or of one of its cells, whose pass rate moved."""

    way: int
    stability: Stability
    record: str
    wanted: tuple[int, int] = (0, 0)  # More trials of the candidate, and of the baseline.
    is_steady: bool = False  # Its history could settle it.
    by_reruns: bool = False  # They made it broken or fixed.
    by_crashes: bool = False  # Only crashes in its reruns would make it broken, and it had none before.


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """Which of a pair's flipped cases are broken, fixed or flaky."""

    flips: Mapping[str, Flip] = field(default_factory=dict)  # By case id, the worst regression first.
    history: Sequence[str] = ()  # The earlier runs that counted.
    has_evidence: bool = False  # Without history or reruns, cases are not marked.
    plan: RerunPlan | None = None
    # What history alone found, whatever reruns then showed.
    lone_broken: int = 0
    lone_fixed: int = 0
    lone_p: float = 1.0
    outdated: bool = False
    hidden_edits: bool = False

    def cases(self, stability: Stability) -> list[str]:
        return [case_id for case_id, flip in self.flips.items() if flip.stability == stability]

    def counts(self, regressions: int) -> StabilityCounts | None:
        if not self.has_evidence:
            return None
        broken, fixed = len(self.cases("broken")), len(self.cases("fixed"))
        flaky = sum(flip.way == WORSE and flip.stability == "flaky" for flip in self.flips.values())
        return StabilityCounts(
            history=list(self.history),
            broken=broken,
            flaky=flaky,
            unsure=regressions - broken - flaky,
            fixed=fixed,
        )

    def broken_first(self, case_ids: Sequence[str]) -> list[str]:
        broken = set(self.cases("broken"))
        return sorted(case_ids, key=lambda each: each not in broken)

    def mark(self, changes: Iterable[CaseChange]) -> None:
        for change in changes if self.has_evidence else ():
            if flip := self.flips.get(change.case_id):
                change.stability, change.record = flip.stability, flip.record
            elif change.outcome in ("regression", "improvement"):
                change.stability = "unsure"
                change.record = "a new case" if change.no_baseline else "no verdict flipped"


def assess(pair: RunPair, history: History | None, given: Sequence[Rerun], alpha: float) -> Assessment:
    """All cases' history is read only if that of the flipped ones, and a sample's, shows something."""
    counter = Counter(pair)
    fresh = reruns.fresh_trials(counter, given)
    flipped = pair.cases_of(_moved(pair, WORSE) | _moved(pair, BETTER))
    has_history = bool(history and history.run_ids)
    if not flipped.any():
        return Assessment()
    past = read_past(counter, history, flipped, alpha) if history and has_history else Past.none(pair)
    found = _assess(pair, past, fresh, alpha)
    if history and not past.is_whole and (found.lone_broken or found.lone_fixed or found.cases("broken")):
        return _assess(pair, read_past(counter, history, None, alpha), fresh, alpha)
    return found


def _moved(pair: RunPair, way: int) -> Flags:
    """The cells whose pass rate moved this way, in cases that did."""
    move, outcome = (
        (run_pair.WORSE, run_pair.REGRESSION) if way == WORSE else (run_pair.BETTER, run_pair.IMPROVEMENT)
    )
    cells: Flags = (pair.moves == move) & (pair.outcomes[pair.case] == outcome) & ~pair.moves_in_doubt
    return cells & (way * (pair.after.pass_rate - pair.before.pass_rate) > 0)


def _assess(pair: RunPair, past: Past, fresh: tuple[Fresh, Fresh], alpha: float) -> Assessment:
    worse, better = (_Way(pair, past, fresh, way, alpha) for way in (WORSE, BETTER))
    flips = worse.flips() | better.flips()
    moved = pair.cases_of(worse.moved | better.moved)
    used = sum(int(side.tried[moved].sum()) for side in fresh)
    return Assessment(
        flips={case_id: flips[case_id] for case_id in pair.ids(pair.order(moved))},
        history=past.run_ids,
        has_evidence=bool(past.run_ids or used),
        plan=_plan(flips, pair.candidate.rows.trials // 2, used),
        lone_broken=int(pair.cases_of(worse.lone).sum()),
        lone_fixed=int(pair.cases_of(better.lone & better.outright).sum()),
        lone_p=worse.lone_flips.p_value,
        outdated=past.outdated,
        hidden_edits=past.hidden_edits,
    )


class _Way:
    """The cells that got worse, or those that got better. Both are treated alike."""

    def __init__(self, pair: RunPair, past: Past, fresh: tuple[Fresh, Fresh], way: int, alpha: float) -> None:
        self._pair, self._runs, self._fresh, self._way = pair, past.runs, fresh, way
        self._trusts_history = not (past.outdated and way == WORSE)
        self.moved = _moved(pair, way)
        self.lone_flips = LoneFlips(past.runs, pair.case, way, needed=2)
        stands_out = self._trusts_history and self.lone_flips.stands_out(alpha)
        self.lone = self.moved & self.lone_flips.cells & stands_out
        # Reruns may clear some of those. The rest still stand, if they are enough.
        upheld = self.lone & (fresh[0].counts.toward(way)[0] == 0) & (fresh[1].counts.toward(way)[1] == 0)
        self._upheld = upheld & (pair.cases_of(upheld).sum() >= lone_flips.MIN_CASES)
        stayed, flipped = past.runs.toward(way)
        self.outright = self.moved & (stayed[0] == 0) & (flipped[1] == 0)
        self._level = alpha * _RERUNS_SHARE / max(int(self.outright.sum()), 1)

    def flips(self) -> dict[str, Flip]:
        """A case is as its clearest cell."""
        cells = np.flatnonzero(self.moved)
        cases = self._pair.case[cells]
        stayed, flipped = self._runs.at((slice(None), cells)).toward(self._way)
        # A large suite has thousands of flips but few different stories, and each is weighed once.
        facts = [stayed, flipped, self._upheld[cells], self._runs.crashes[0, cells]]
        for side in self._fresh:
            facts += [*side.counts.at(cells), side.tried[cases]]
        story = np.zeros(len(cells), dtype=np.int64)
        for fact in np.vstack(facts):
            story = arrays.group(story * (fact.max(initial=0) + 1) + fact)[1]
        first = np.unique(story, return_index=True)[1]
        told = [
            self._flip(
                cells[at], list(filter(any, map(Tries, stayed[:, at].tolist(), flipped[:, at].tolist())))
            )
            for at in first.tolist()
        ]
        ranks = np.argsort(sorted(range(len(told)), key=lambda at: _clarity(told[at])))
        found: dict[str, Flip] = {}
        for at in np.argsort(ranks[story]).tolist():
            found.setdefault(self._pair.cases[cases[at]], told[story[at]])
        return found

    def _flip(self, cell: int, runs: list[Tries]) -> Flip:
        """`runs` are the candidate, the baseline, and the earlier ones that judged the cell."""
        case, level = int(self._pair.case[cell]), self._level
        again, baseline_again = (self._tries(side.counts, cell) for side in self._fresh)
        settled: Stability = "broken" if self._way == WORSE else "fixed"
        flip = Flip(self._way, "flaky", self._record(runs, again, baseline_again))
        if not self.outright[cell]:
            return flip

        earlier = tuple(each.flipped > 0 for each in runs[2:])
        steady = reruns.steady_stretch(earlier, level) if self._trusts_history else None
        before, needed = steady or (baseline_again, reruns.trials_on_both_sides(level))
        if _settles(again, before, baseline_again, level):
            # An outage crashes every rerun, and says nothing of a case that gave a wrong answer.
            is_answer = self._way == WORSE and not self._runs.crashes[0, cell]
            judged = Tries(again.stayed, int(self._fresh[0].counts.fails[cell])) if is_answer else again
            if _settles(judged, before, baseline_again, level):
                return flip._replace(stability=settled, by_reruns=True)
            return flip._replace(
                stability=settled if self._upheld[cell] else "unsure",
                record=f"{flip.record} ({again.flipped - judged.flipped:,} crashed)",
                wanted=(_more(needed, judged.flipped, int(self._fresh[0].tried[case])), 0),
                by_crashes=not self._upheld[cell],
            )
        if again.stayed or baseline_again.flipped:
            return flip

        # One turn in its history may be a fix. It takes two to show that it comes and goes.
        turns = sum(left != right for left, right in pairwise((False, *earlier)))
        is_flaky = turns > 1 or any(all(each) for each in runs)
        if is_flaky and not steady:
            return flip
        tried, baseline_tried = (int(side.tried[case]) for side in self._fresh)
        wanted = _more(needed, again.flipped, tried), 0
        if not steady and again.flipped >= needed:
            wanted = 0, _more(needed, baseline_again.stayed, baseline_tried)
        if self._pair.corrected[cell]:
            wanted = 0, 0
        stability = settled if self._upheld[cell] else "flaky" if is_flaky else "unsure"
        return flip._replace(stability=stability, wanted=wanted, is_steady=bool(steady))

    def _tries(self, counts: CellTrials, cell: int) -> Tries:
        passes, failed = int(counts.passes[cell]), int(counts.fails[cell] + counts.crashes[cell])
        return Tries(passes, failed) if self._way == WORSE else Tries(failed, passes)

    def _record(self, runs: list[Tries], again: Tries, baseline_again: Tries) -> str:
        def passes(tries: Tries) -> int:
            return tries.stayed if self._way == WORSE else tries.flipped

        def of_reruns(tries: Tries) -> str:
            verb, most = ("passed", passes(tries)) if passes(tries) else ("failed", sum(tries))
            return f"{verb} {most:,} of {counted(sum(tries), 'rerun')}"

        before = Tries(*map(sum, zip(*runs[1:], strict=True)))
        parts = [f"passed {passes(before):,} of {sum(before):,} before"]
        parts += [f"{passes(runs[0]):,} of {sum(runs[0]):,} now"] * (sum(runs[0]) > 1)
        parts += [of_reruns(again)] if any(again) else []
        parts += [f"the baseline {of_reruns(baseline_again)}"] if any(baseline_again) else []
        return ", ".join(parts)


def _settles(again: Tries, before: Tries, baseline_again: Tries, level: float) -> bool:
    holds = again.flipped >= max(_MOSTLY * again.stayed, reruns.MIN_TRIALS)
    if not holds or baseline_again.stayed < _MOSTLY * baseline_again.flipped:
        return False
    return any(reruns.fisher(each, again) <= level for each in (before, baseline_again) if each.stayed)


def _more(needed: int, done: int, tried: int) -> int:
    return max(min(needed - done, needed + _SPARE_TRIALS - tried), 0)


def _clarity(flip: Flip) -> tuple[bool, int, bool, bool, bool, tuple[int, int]]:
    rank = _CLEAREST_FIRST.index(flip.stability)
    return (
        not flip.by_reruns,
        rank,
        not flip.by_crashes,
        not any(flip.wanted),
        not flip.is_steady,
        flip.wanted,
    )


def _plan(flips: Mapping[str, Flip], budget: int, used: int) -> RerunPlan:
    """An improvement matters only against a broken case, so it is not rerun before there is one."""
    any_broken = any(flip.stability == "broken" for flip in flips.values())
    # The baseline's trials come last, since not everyone can run them.
    unsettled = sorted(
        (bool(flip.wanted[1]), flip.way, _clarity(flip), case_id)
        for case_id, flip in flips.items()
        if any(flip.wanted) and (flip.way == WORSE or any_broken)
    )
    cases, left = [], budget - used
    for *_, case_id in unsettled[:MAX_WANTED_CASES]:
        if left > 0:
            candidate, baseline = (min(each, left) for each in flips[case_id].wanted)
            cases.append(WantedTrials(case_id=case_id, candidate=candidate, baseline=baseline))
            left -= candidate + baseline
    return RerunPlan(budget=budget, used=used, cases=cases)
