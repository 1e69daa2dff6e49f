"""The runs before the baseline, wherever they are kept."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.compare.pairing import inputs_of
from signaldb_core.lazy import lazy
from signaldb_core.scoring import reviews

MAX_RUNS = 20
MIN_RUNS = 3  # With fewer, a case's history shows that it is flaky, but never that it is broken.
_MAX_RESULTS = 500_000

# All that a verdict and its trial depend on, and what shows that one run is a copy of another.
COLUMNS = (
    *("time_ns", "trace_id", "span_id", "kind", "case_id", "trial", "name", "evaluator", "score", "label"),
    *("verdict", "error", "task_error", "latency_ms", "tokens_in", "tokens_out", "cost_usd"),
)


def runs_to_read(results: int) -> int:
    """How far back history goes for a candidate with so many results."""
    return min(max(_MAX_RESULTS // max(results, 1), MIN_RUNS), MAX_RUNS)


@dataclass(frozen=True, kw_only=True)
class CaseContent:
    """What is known of the cases that a run was given."""

    set_version: str | None = None
    # For a stored set: the cases that had been edited by then, each with a number for its content.
    edited: Mapping[str, int] | None = None
    inputs: Mapping[str, Hashable] = field(default_factory=dict)  # Or their hashes.

    def may_hide_edits(self, other: "CaseContent") -> bool:
        """Whether the set changed between the runs, and nothing says in which cases."""
        versions = {self.set_version, other.set_version}
        return len(versions - {None}) == 2 and None in (self.edited, other.edited)

    def same_cases(self, other: "CaseContent", case_ids: Sequence[str]) -> list[bool]:
        """Where edits may be hidden, it takes equal inputs to show that a case is the same."""
        unless_known = not self.may_hide_edits(other)
        edited: set[str] = set()
        if self.edited is not None and other.edited is not None:
            edited = {case_id for case_id, _ in self.edited.items() ^ other.edited.items()}
        own, theirs = self.inputs, other.inputs
        return [
            each not in edited
            and (own[each] == theirs[each] if each in own and each in theirs else unless_known)
            for each in case_ids
        ]


class History(Protocol):
    """Whole runs of the baseline's agent and set that came before it, newest first."""

    @property
    def run_ids(self) -> Sequence[str]: ...

    def results(self, runs: int, case_ids: Collection[str] | None) -> list[pa.Table]:
        """Of the newest `runs`: at least `COLUMNS`, for these ids as they were sent, or for all cases."""

    def contents(self, runs: int, case_ids: Collection[str]) -> list[CaseContent]:
        """The candidate's, the baseline's, and those of the newest `runs`; at least for these cases."""

    def has_reviews(self, run_ids: Collection[str]) -> bool:
        """Whether any of these earlier runs has."""


@dataclass(frozen=True)
class UnreviewedHistory:
    """A `History` with only the judges' verdicts."""

    history: History

    @property
    def run_ids(self) -> Sequence[str]:
        return self.history.run_ids

    def results(self, runs: int, case_ids: Collection[str] | None) -> list[pa.Table]:
        return list(map(reviews.without_reviews, self.history.results(runs, case_ids)))

    def contents(self, runs: int, case_ids: Collection[str]) -> list[CaseContent]:
        return self.history.contents(runs, case_ids)

    def has_reviews(self, run_ids: Collection[str]) -> bool:
        return False


@dataclass(frozen=True)
class LoadedRun:
    """A run whose results are in memory, such as a file's."""

    results: pa.Table
    set_version: str | None = None
    edited: Mapping[str, int] | None = None

    @lazy
    def content(self) -> CaseContent:
        return CaseContent(set_version=self.set_version, edited=self.edited, inputs=inputs_of([self.results]))


@dataclass(frozen=True, kw_only=True)
class LoadedHistory:
    """A `History` of runs in memory. `load` gives one by its id, and is not called if no case flipped."""

    candidate: LoadedRun
    baseline: LoadedRun
    run_ids: Sequence[str]
    load: Callable[[str], LoadedRun]

    def results(self, runs: int, case_ids: Collection[str] | None) -> list[pa.Table]:
        tables = [self.load(run_id).results for run_id in self.run_ids[:runs]]
        if case_ids is None:
            return tables
        wanted = pa.array(list(case_ids), pa.string())
        return [
            table.filter(pc.is_in(table["case_id"], wanted)) if "case_id" in table.column_names else table
            for table in tables
        ]

    def contents(self, runs: int, case_ids: Collection[str]) -> list[CaseContent]:
        return [run.content for run in (self.candidate, self.baseline, *map(self.load, self.run_ids[:runs]))]

    def has_reviews(self, run_ids: Collection[str]) -> bool:
        return any(reviews.has_reviews(self.load(run_id).results) for run_id in run_ids)
