"""A comparison's `changes`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain

from signaldb_core.changes import phrases, settings, traits
from signaldb_core.changes.activity import Activity
from signaldb_core.changes.causes import Found, find_causes
from signaldb_core.changes.paired_activity import PairedActivity, SideActivity
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.lazy import lazy
from signaldb_core.models.changes import MIN_CASES, Cause, Changes, SettingChange
from signaldb_core.models.runs import Run
from signaldb_core.present.formatting import count

MAX_EVALUATOR_VERSIONS = 50

# Gives the causes that were found before for the same runs, rules and reader, or else calls its argument.
Remembered = Callable[[Callable[[], list[Found]]], list[Found]]


class RunChanges:
    """What changed in a pair of runs.

    `activities` has None for a run without spans, and is None itself if the reader may not see spans.
    `hidden` stand in for tags that the reader may not see.
    """

    def __init__(
        self,
        pair: RunPair,
        activities: Sequence[Activity | None] | None,
        explanations: phrases.ReadExplanations,
        hidden: Collection[str],
        remembered: Remembered,
    ) -> None:
        self._pair, self._explanations, self._hidden = pair, explanations, hidden
        self._remembered = remembered
        self.withheld = activities is None
        self.before, self.after = (
            own and SideActivity.of(pair, side, own)
            for side, own in zip((pair.before, pair.after), activities or (None, None), strict=True)
        )

    @lazy
    def _activity(self) -> PairedActivity | None:
        return PairedActivity(self.before, self.after) if self.before and self.after else None

    @lazy
    def causes(self) -> list[Found]:
        return self._remembered(self._find_causes)

    def _find_causes(self) -> list[Found]:
        outcomes = traits.Outcomes(self._pair)
        if outcomes.regressed.sum() < MIN_CASES:
            return []
        found = chain(
            traits.of_activity(outcomes, self._activity) if self._activity else (),
            traits.of_crashes(outcomes),
            traits.of_cases(outcomes, self._hidden),
        )
        return find_causes(self._pair, found, partial(phrases.of_explanations, outcomes, self._explanations))

    def cases_of(self, cause_id: str) -> list[str] | None:
        """None if the runs have no such cause."""
        return next((self._pair.ids(each.finding.cases) for each in self.causes if each.id == cause_id), None)

    def report(self, baseline: Run, candidate: Run, limit: int) -> Changes:
        """Each cause names its first `limit` cases."""
        pair = self._pair
        regressions = count(pair.counts().regressions, "regression")
        return Changes(
            settings=list(self._settings(baseline, candidate)),
            tools=self._activity.tools() if self._activity else [],
            causes=[
                Cause(
                    id=each.id,
                    kind=each.kind,
                    subject=each.finding.subject,
                    summary=f"{len(each.finding.cases):,} of {regressions} {each.finding.predicate}",
                    cases=pair.ids(pair.order(pair.among(each.finding.cases))[:limit]),
                    total_cases=len(each.finding.cases),
                    p_adjusted=each.p_adjusted,
                )
                for each in self.causes
            ],
            spans="withheld" if self.withheld else "compared" if self._activity else "absent",
        )

    def _settings(self, baseline: Run, candidate: Run) -> Iterator[SettingChange]:
        if self.before and self.after:
            yield from settings.differences(self.before.settings, self.after.settings)
        old, new = self._pair.baseline.evaluator_versions, self._pair.candidate.evaluator_versions
        changed = [name for name in sorted(old.keys() & new.keys()) if old[name] != new[name]]
        for name in changed[:MAX_EVALUATOR_VERSIONS]:
            yield settings.of_values(f"evaluator:{name}", old[name], new[name])
        then, now = (
            run.set_version or (run.set_coverage and run.set_coverage.version)
            for run in (baseline, candidate)
        )
        if then and now and then != now:
            yield SettingChange(name="set_version", baseline=then, candidate=now)
