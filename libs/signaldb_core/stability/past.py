"""Reads history for a pair of runs, and keeps what is evidence about the baseline's agent."""

import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from signaldb_core.compare.alignment import Alignment
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.reviews import as_earlier, disputes_in
from signaldb_core.stability import lone_flips
from signaldb_core.stability.counts import CellTrials, Counter
from signaldb_core.stability.history import History, runs_to_read
from signaldb_core.stats import statistics

_SAMPLE = 200
_BETTER_SHARE, _WORSE_SHARE, _UNLIKE_P = 0.1, 0.5, 0.001


@dataclass(frozen=True, kw_only=True)
class Past:
    """By run and cell: the candidate, the baseline, and then the earlier runs, newest first."""

    runs: CellTrials
    run_ids: list[str]  # The earlier ones.
    is_whole: bool = True  # Otherwise it has only the flipped cases and a sample of the others.
    outdated: bool = False  # The baseline broke cases itself.
    hidden_edits: bool = False  # It went unused, since the candidate's cases may have been edited.

    @classmethod
    def none(cls, pair: Alignment, *, hidden_edits: bool = False) -> "Past":
        return cls(runs=CellTrials.stack(_own(pair), len(pair.case)), run_ids=[], hidden_edits=hidden_edits)


def read_past(counter: Counter, history: History, flipped: Flags | None, alpha: float) -> Past:
    """Of the `flipped` cases and a sample, or without them, of all cases."""
    pair = counter.pair
    shared = np.flatnonzero(pair.shared)
    sample = pair.among(shared[:: -(-len(shared) // _SAMPLE)])
    wanted = pair.shared if flipped is None else sample | flipped
    is_whole, case_ids = bool((wanted == pair.shared).all()), pair.ids(np.flatnonzero(wanted))
    depth = runs_to_read(pair.candidate.rows.table.num_rows)
    candidate, baseline, *contents = history.contents(depth, case_ids)
    if candidate.may_hide_edits(baseline):
        return Past.none(pair, hidden_edits=True)

    spellings = None if is_whole else {*case_ids, *(unicodedata.normalize("NFD", each) for each in case_ids)}
    own, earlier, disputes = _own(pair), {}, disputes_in(pair.candidate.rows.table)
    seen = {_fingerprint(counter, run.rows, sample) for run in (pair.candidate, pair.baseline)}
    for run_id, results, content in zip(
        history.run_ids, history.results(depth, spellings), contents, strict=False
    ):
        rows = counter.rows(as_earlier(results, disputes))
        if (fingerprint := _fingerprint(counter, rows, sample)) and fingerprint in seen:
            continue
        seen.add(fingerprint)
        if (of_other_judges := counter.other_versions(rows)[1]).any():
            rows = counter.rows(rows.table.filter(~of_other_judges))
        same = wanted.copy()
        same[wanted] = content.same_cases(candidate, case_ids)
        counts = counter.count(rows, same)
        if counts.trials.any() and not _is_unlike(pair, counts, own[1], sample):
            earlier[run_id] = counts

    runs = CellTrials.stack([*own, *earlier.values()], len(pair.case))
    broken = lone_flips.broken_runs(runs.at(slice(1, None)), pair.case, alpha)
    runs = runs.at(np.delete(np.arange(len(earlier) + 2), broken + 2))
    return Past(
        runs=runs,
        run_ids=[run_id for at, run_id in enumerate(earlier) if at not in broken],
        is_whole=is_whole,
        outdated=is_whole and lone_flips.is_new_agent(runs.at(slice(1, None)), pair.case),
    )


def _own(pair: Alignment) -> list[CellTrials]:
    return [CellTrials.of_side(pair, side) for side in (pair.after, pair.before)]


def _is_unlike(pair: Alignment, run: CellTrials, baseline: CellTrials, sample: Flags) -> bool:
    """A better agent than the baseline, or a run that failed most of what that passes, as with a wrong key.

    A run that is only somewhat worse does no harm: it is from before some fixes.
    """
    both = np.flatnonzero((run.trials > 0) & (baseline.trials > 0) & sample[pair.case])
    gains = run.passes[both] / run.trials[both] - baseline.passes[both] / baseline.trials[both]
    by_case = np.bincount(pair.case[both], gains).round(9)
    down, up = int((by_case < 0).sum()), int((by_case > 0).sum())
    passed = len(np.unique(pair.case[both][baseline.passes[both] > 0]))
    is_far = up - down > _BETTER_SHARE * sample.sum() or down - up > _WORSE_SHARE * passed
    return is_far and statistics.mcnemar(down, up) < _UNLIKE_P


def _fingerprint(counter: Counter, rows: Rows, sample: Flags) -> Hashable:
    """The same for a file that was uploaded twice, whose copies would make every case look steady.

    None if the results have nothing that a new run is sure to change.
    """
    chosen = np.flatnonzero(np.append(sample, False)[counter.places(rows)][rows.case])
    own = rows.table.take(chosen)
    latency = arrays.floats(own, "latency_ms")
    marks: frozenset[object] = frozenset(arrays.encode(own, "trace_id")[0])
    marks = marks or frozenset(latency[~np.isnan(latency)].tolist())
    is_telling = 2 * len(marks) > sample.sum()
    return (marks, np.bincount(rows.judge_verdict[chosen] + 1).tobytes()) if is_telling else None
