"""How people's reviews count. Results stay as they were sent: a `Mark` stands beside a reviewed one."""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import orjson
import pyarrow as pa

from signaldb_core.errors import BadData
from signaldb_core.models.reviews import ReviewOutcome
from signaldb_core.models.runs import ReviewCounts
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.records.columns import REVIEW
from signaldb_core.scoring.pass_rule import DEFAULT_RULE, FAIL, PASS, Rule

if TYPE_CHECKING:
    from signaldb_core.scoring.cells import Rows

# From the least telling to the most.
OUTCOMES: tuple[ReviewOutcome, ...] = ("confirmed", "corrected", "disputed")
CONFIRMED, CORRECTED, DISPUTED = range(3)


class Opinion(Protocol):
    """What decides whether a review counts."""

    @property
    def id(self) -> str: ...
    @property
    def author(self) -> str: ...
    @property
    def verdict(self) -> str: ...
    @property
    def settles(self) -> bool: ...
    @property
    def created_ns(self) -> int: ...


_O = TypeVar("_O", bound=Opinion)


class Standing(NamedTuple, Generic[_O]):
    """What the reviews of one judgement come to, and those that have a say in it."""

    verdict: Literal["pass", "fail", "disputed"]
    counted: list[_O]


def standing(reviews: Iterable[_O]) -> Standing[_O]:
    """The newest settlement decides. Without one, each person's newest review counts, and all must agree."""
    ordered = sorted(reviews, key=lambda each: (each.settles, each.created_ns, each.id))
    counted = ordered[-1:] if ordered[-1].settles else list({each.author: each for each in ordered}.values())
    if len({each.verdict for each in counted}) > 1:
        return Standing("disputed", counted)
    return Standing("pass" if counted[0].verdict == "pass" else "fail", counted)


class Mark(NamedTuple):
    """A judgement's `Standing`, as JSON in the column `review` of any one of its results."""

    verdict: str  # The one that counts.
    by: tuple[str, ...]
    carried: bool = False  # It was the same answer elsewhere that was reviewed.
    dispute: str | None = None  # Names an open disagreement, alike in every run that has it.

    @property
    def text(self) -> str:
        return orjson.dumps({name: value for name, value in self._asdict().items() if value}).decode()

    @classmethod
    def read(cls, text: str) -> Self:
        try:
            said = orjson.loads(text)
            if said["verdict"] in ("pass", "fail"):
                dispute = str(said["dispute"]) if "dispute" in said else None
                return cls(said["verdict"], tuple(map(str, said["by"])), bool(said.get("carried")), dispute)
        except (ValueError, LookupError, TypeError):
            pass
        raise BadData(f"a `{REVIEW}` of an export is damaged: export the run again")


def has_reviews(results: pa.Table) -> bool:
    return REVIEW in results.column_names and results[REVIEW].null_count < results.num_rows


def without_reviews(results: pa.Table) -> pa.Table:
    return results.drop_columns(REVIEW) if REVIEW in results.column_names else results


def disputes_in(results: pa.Table) -> set[str]:
    return {mark.dispute for mark in map(Mark.read, arrays.encode(results, REVIEW)[0]) if mark.dispute}


def as_earlier(results: pa.Table, candidate_disputes: Collection[str]) -> pa.Table:
    """For a baseline or its history, where a fail would hide a regression: a disagreement is a pass.

    One that the candidate has too will be settled alike in both, and stays as it is.
    """
    if not disputes_in(results).difference(candidate_disputes):
        return results
    texts, text = arrays.encode(results, REVIEW)
    marks = (
        each._replace(verdict="pass") if each.dispute and each.dispute not in candidate_disputes else each
        for each in map(Mark.read, texts)
    )
    column = pa.array([each.text for each in marks]).take(pa.array(text, mask=text < 0))
    return results.set_column(results.column_names.index(REVIEW), REVIEW, column)


class AppliedReviews:
    """One entry for each reviewed judgement: one evaluator on one trial.

    A crash is no judgement, and a neutral evaluator has no verdicts, so reviews change neither.
    """

    def __init__(self, rows: "Rows", rules: Mapping[str, Rule]) -> None:
        self._rules = [rules.get(name, DEFAULT_RULE) for name in rows.names]
        texts, text = arrays.encode(rows.table, REVIEW)
        self._marks = list(map(Mark.read, texts))
        said = np.array([PASS if each.verdict == "pass" else FAIL for each in self._marks])
        counts = np.array([*(bool(rule.sign) for rule in self._rules), False])[rows.name] & rows.survived
        key = rows.trial * len(rows.names) + rows.name

        marked = np.flatnonzero((text >= 0) & counts)
        marked = marked[np.lexsort((text[marked], said[text[marked]]))]  # Of two marks, a fail wins.
        keys, first = np.unique(key[marked], return_index=True)
        self.row: Ints = marked[first]
        self._mark, self._name = text[self.row], rows.name[self.row]
        self.verdict: Ints = said[self._mark]
        self.carried: Flags = np.array([each.carried for each in self._marks])[self._mark]

        near = np.flatnonzero(
            counts & (np.bincount(rows.trial[self.row], minlength=rows.trials) > 0)[rows.trial]
        )
        own, entry = arrays.matches(key[near], keys)
        own, judged = near[own], rows.judge_verdict[near[own]]
        # One failed step fails a trial, so a reviewer who fails it says nothing against its other steps.
        upheld = (self.verdict == FAIL) & (arrays.tally(entry, len(keys), judged == FAIL) > 0)
        differs = (judged != self.verdict[entry]) & ~upheld[entry]
        self.changed: Ints = own[differs]  # The rows that get another verdict,
        self.new_verdict: Ints = self.verdict[entry[differs]]  # and that verdict.
        disputed = np.array([bool(each.dispute) for each in self._marks])[self._mark]
        self.outcome: Ints = np.where(disputed, DISPUTED, arrays.tally(entry, len(keys), differs) > 0)

    def new_scores(self, rows: "Rows") -> Floats:
        """Of the `changed` rows: the best of the scale for a pass, and the worst for a fail."""
        name = rows.name[self.changed]
        worst_and_best = np.array([rule.scale[:: rule.sign or 1] for rule in self._rules]).reshape(-1, 2)
        lost_one = (
            rows.errored[self.changed] & np.array([each.has_scores for each in self._rules], bool)[name]
        )
        has_one = ~np.isnan(rows.judge_score[self.changed]) | lost_one
        return np.where(has_one, worst_and_best[name, self.new_verdict], np.nan)

    def counts(self, name: int | None = None) -> ReviewCounts | None:
        """Of the run, or of the evaluator at this place in `Rows.names`."""
        own: Flags = self._name >= 0 if name is None else self._name == name
        if not own.any():
            return None
        corrected = self._mark[own & (self.outcome == CORRECTED)]
        return ReviewCounts(
            reviewed=int(own.sum()),
            corrected=len(corrected),
            carried=int(self.carried[own].sum()),
            disputed=int((self.outcome[own] == DISPUTED).sum()),
            reviewers=sorted({by for at in np.unique(corrected).tolist() for by in self._marks[at].by}),
        )
