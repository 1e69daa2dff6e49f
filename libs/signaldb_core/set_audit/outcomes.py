"""The leads that runs give: cases that nobody or everybody solves, that weaker runs pass, and flaky ones."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from signaldb_core.lazy import lazy
from signaldb_core.models.set_audit import AuditedRun, Lead
from signaldb_core.present.formatting import count, crashes
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.set_audit.trial_counts import AuditedTrials
from signaldb_core.variants import split_version

MIN_RUNS, MIN_RUNS_TO_CORRELATE = 2, 3
RELIABLE = 0.7
# A case that broke and was fixed has changed twice. Runs in which more of the cases change are other agents.
_CHANGES, _ALIKE_SHARE, _ALIKE_CASES = 3, 0.1, 2
_UNNAMED_VERSIONS = ("", "dev")
_TINY = 1e-9


class OutcomeLeads:
    """A crash is a failure. A case that a run left out, or could not judge, is neither that nor a pass."""

    def __init__(self, counts: AuditedTrials) -> None:
        self._counts, trials = counts, counts.trials
        self._judged: Flags = trials > 0
        self._share: Floats = counts.passes / np.maximum(trials, 1)
        self._runs: Ints = self._judged.sum(axis=0)
        self._passed_in: Ints = (counts.passes > 0).sum(axis=0)

    @lazy
    def _residuals(self) -> Floats:
        """How much better than the other runs each did on each case, so skipping hard ones is no gain."""
        means = self._share.sum(axis=0) / np.maximum(self._runs, 1)
        residuals: Floats = (self._share - means) * self._judged
        return residuals

    @lazy
    def _strongest_first(self) -> list[int]:
        strength = self._residuals.sum(axis=1) / np.maximum(self._judged.sum(axis=1), 1)
        return list(np.argsort(-strength.round(12), kind="stable").tolist())

    def runs(self) -> list[AuditedRun]:
        cases = self._judged.sum(axis=1)
        return [
            AuditedRun(
                name=self._counts.names[at],
                run_id=self._counts.runs[at].run_id,
                cases=cases[at],
                pass_rate=round(self._share[at].sum() / cases[at], 12),
            )
            for at in self._strongest_first
        ]

    def unsolved(self) -> list[Lead]:
        crashed = self._counts.crashes.sum(axis=0)
        return [
            self._lead(
                at, f"Failed {self._all_of(at)}" + f", with {crashes(crashed[at])}" * bool(crashed[at])
            )
            for at in self._most_tried((self._runs >= MIN_RUNS) & (self._passed_in == 0))
        ]

    def solved_by_all(self) -> list[Lead]:
        perfect = (self._counts.passes == self._counts.trials).all(axis=0)
        return [
            self._lead(at, f"Passed {self._all_of(at)}")
            for at in self._most_tried((self._runs >= MIN_RUNS) & perfect)
        ]

    def negative(self) -> list[Lead]:
        correlations, leads = self._correlations(), []
        found = np.flatnonzero(correlations < -_TINY)
        order = np.array(self._strongest_first, np.int64)
        for at in found[np.argsort(correlations[found].round(12), kind="stable")].tolist():
            own = order[self._judged[order, at]]
            passed, half = self._counts.passes[own, at] > 0, len(own) // 2
            evidence = (
                f"Correlation {correlations[at]:.3f}. Passed in {passed[:half].sum()} of the {half} strongest"
                f" runs and {passed[-half:].sum()} of the {half} weakest,"
                f" down to {self._counts.names[own[passed][-1]]}"
            )
            leads.append(self._lead(at, evidence, correlation=round(float(correlations[at]), 6)))
        return leads

    def _correlations(self) -> Floats:
        """Pearson's, over the runs that judged a case, between it and the mean of each run's other cases."""
        residuals, others = self._residuals, self._judged.sum(axis=1, keepdims=True) - 1
        used = self._judged & (others > 0)
        rest = (residuals.sum(axis=1, keepdims=True) - residuals) / np.maximum(others, 1)
        size = np.maximum(used.sum(axis=0), 1)
        x, y = ((each - (each * used).sum(axis=0) / size) * used for each in (self._share, rest))
        spreads = [np.sqrt((each**2).sum(axis=0)) for each in (x, y)]
        known = (size >= MIN_RUNS_TO_CORRELATE) & (spreads[0] > _TINY) & (spreads[1] > _TINY)
        found: Floats = np.where(
            known, (x * y).sum(axis=0) / np.maximum(spreads[0] * spreads[1], _TINY**2), 0
        )
        return found

    def reliability(self) -> float:
        """Cronbach's alpha: the share of the spread between the runs that is not noise."""
        cases, total = self._residuals.shape[1], float((self._residuals.sum(axis=1) ** 2).sum())
        if cases < 2 or total < _TINY:
            return 0.0
        return max(cases / (cases - 1) * (1 - float((self._residuals**2).sum()) / total), 0.0)

    @lazy
    def _repeats(self) -> list[list[int]]:
        """Groups of runs of the same version of an agent."""
        groups = defaultdict(list)
        for at, run in enumerate(self._counts.runs):
            is_named = run.agent and split_version(run.version)[0] not in _UNNAMED_VERSIONS
            groups[(run.agent, run.version) if is_named else at].append(at)
        return list(groups.values())

    @lazy
    def _steps(self) -> list[tuple[int, int]]:
        """Each two successive runs of one agent and variant that agree on nearly all cases."""
        by_agent = defaultdict(list)
        for at, run in enumerate(self._counts.runs):
            if run.agent and run.started_at:
                by_agent[run.agent, split_version(run.version)[1]].append((run.started_at, at))
        steps = (step for own in by_agent.values() for step in pairwise(at for _, at in sorted(own)))
        return [
            (one, other)
            for one, other in steps
            if self._changed(one, other).sum()
            <= max(_ALIKE_CASES, _ALIKE_SHARE * (self._judged[one] & self._judged[other]).sum())
        ]

    def _changed(self, one: int, other: int) -> Flags:
        passed, failed = self._counts.passes, self._counts.fails
        changed: Flags = (passed[one] * failed[other] + failed[one] * passed[other]) > 0
        return changed

    def can_show_flakiness(self) -> bool:
        judged = self._counts.passes + self._counts.fails
        return len(self._steps) >= _CHANGES or any(
            (judged[own].sum(axis=0) > 1).any() for own in self._repeats
        )

    def flaky(self) -> list[Lead]:
        """Crashes are left out: an outage says nothing about a case."""
        counts, size = self._counts, len(self._counts.cases)
        passes, fails = (
            np.array([each[own].sum(axis=0) for own in self._repeats]).reshape(-1, size)
            for each in (counts.passes, counts.fails)
        )
        odd = np.minimum(passes, fails)
        changes = sum((self._changed(*step) for step in self._steps), np.zeros(size, np.int64))
        changes *= changes >= _CHANGES
        weight, leads = odd.sum(axis=0) + changes, []
        for at in sorted(np.flatnonzero(weight).tolist(), key=lambda at: -weight[at]):
            said = []
            if mixed := int((odd[:, at] > 0).sum()):
                worst = int(odd[:, at].argmax())
                own, trials = self._repeats[worst], passes[worst, at] + fails[worst, at]
                where = (
                    f"{len(own)} runs of {counts.runs[own[0]].version}" if own[1:] else counts.names[own[0]]
                )
                more = f", and its trials disagree in {mixed - 1:,} more" * (mixed > 1)
                said.append(f"Passed {passes[worst, at]:,} of {trials:,} trials in {where}{more}")
            if changes[at]:
                said.append(
                    f"Came and went: changed {changes[at]} times between runs that were otherwise alike"
                )
            leads.append(self._lead(at, ". ".join(said)))
        return leads

    def _most_tried(self, chosen: Flags) -> list[int]:
        return sorted(np.flatnonzero(chosen).tolist(), key=lambda at: -self._runs[at])

    def _all_of(self, at: int) -> str:
        runs, total = int(self._runs[at]), len(self._counts.runs)
        trials = int(
            sum(each[:, at].sum() for each in (self._counts.passes, self._counts.fails, self._counts.crashes))
        )
        words = f"all {trials:,} trials of {runs:,} runs" if trials > runs else f"in all {runs:,} runs"
        return words + f" that have a verdict on it, of {count(total, 'run')}" * (runs < total)

    def _lead(self, at: int, evidence: str, correlation: float | None = None) -> Lead:
        return Lead(
            case_id=self._counts.cases[at],
            evidence=f"{evidence}.",
            runs=self._runs[at],
            passed_in=self._passed_in[at],
            correlation=correlation,
        )
