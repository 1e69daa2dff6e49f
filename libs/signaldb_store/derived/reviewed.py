"""Finds the reviews that count in each run and hour, and puts them in its stamp."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.scoring.reviews import Mark, standing
from signaldb_store.derived import arrivals
from signaldb_store.derived.answers import Answers, hash_of
from signaldb_store.derived.recent import Recent
from signaldb_store.derived.saving import listed
from signaldb_store.derived.sharing import WorkClaims
from signaldb_store.derived.stamps import NO_MARKS, HourStamp, Marks, RunStamp
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among
from signaldb_store.reviews import in_force
from signaldb_store.tables import result_answers, review_changes, reviews, runs, within

_BYTES_PER_STAMP = 300


class Vote(NamedTuple):
    """A review without its note."""

    id: str
    author: str
    author_name: str
    verdict: str
    settles: bool
    created_ns: int
    run: int | None
    result: int
    answer: int | None
    trace_id: str
    name: str
    first_hour: int
    last_hour: int


class Reviewed:
    """A dataset that never had a review costs each call one look at an empty table."""

    def __init__(self, database: Database, claims: WorkClaims) -> None:
        self._database, self._answers = database, Answers(database, claims)
        self.recent = Recent(most_bytes=16 << 20, most_entries=256)

    def last_change(self, dataset_key: DatasetKey) -> int:
        """Differs after every review and withdrawal. It is 0 before the first."""
        found = self._database.rows(
            sa.select(review_changes.c.mark).where(within(review_changes, dataset_key))
        )
        return int(found[0].mark) if found else 0

    def runs(
        self, dataset_key: DatasetKey, stamps: Sequence[RunStamp], change: int | None = None
    ) -> list[RunStamp]:
        """The stamps with their `reviews`. `change` saves asking for `last_change` again."""
        if all(each.reviews is not None for each in stamps):
            return list(stamps)
        if not (change := self.last_change(dataset_key) if change is None else change):
            return [each._replace(reviews=NO_MARKS) for each in stamps]
        known = self._with_spans(dataset_key, stamps)

        def make() -> list[Marks]:
            votes = self.votes(dataset_key, known)
            return [marks_of(votes.get(each.run, {}), each.run) for each in known]

        found = self.recent.get((dataset_key, change, tuple(known)), make, _size)
        return [each._replace(reviews=marks) for each, marks in zip(stamps, found, strict=True)]

    def hours(self, dataset_key: DatasetKey, stamps: Sequence[HourStamp]) -> list[HourStamp]:
        if not stamps or not (change := self.last_change(dataset_key)):
            return list(stamps)
        hours = tuple(each.hour for each in stamps)

        def make() -> list[Marks]:
            chosen = (reviews.c.last_hour >= min(hours)) & (reviews.c.first_hour <= max(hours))
            by_hour: dict[int, list[Vote]] = {hour: [] for hour in hours}
            for vote in self._read(dataset_key, chosen):
                for hour in range(max(vote.first_hour, min(hours)), min(vote.last_hour, max(hours)) + 1):
                    by_hour.get(hour, []).append(vote)
            return list(map(_production_marks, by_hour.values()))

        found = self.recent.get((dataset_key, change, hours), make, _size)
        return [each._replace(reviews=marks) for each, marks in zip(stamps, found, strict=True)]

    def traces(self, dataset_key: DatasetKey, trace_ids: Collection[str]) -> Marks:
        """For the production results of these traces."""
        if not self.last_change(dataset_key):
            return NO_MARKS
        return _production_marks(self._read(dataset_key, among(reviews.c.trace_id, list(trace_ids))))

    def votes(self, dataset_key: DatasetKey, stamps: Sequence[RunStamp]) -> dict[int, dict[int, list[Vote]]]:
        """By run and by a judgement's `result`: its own reviews, and those of the same answer elsewhere."""
        found: defaultdict[int, defaultdict[int, list[Vote]]] = defaultdict(lambda: defaultdict(list))
        answers = self._reviewed_answers(dataset_key, stamps)
        numbers, by_answer = {each.run for each in stamps}, defaultdict(list)
        chosen = listed(reviews.c.run, numbers) | among(reviews.c.answer, answers[2])
        for vote in self._read(dataset_key, chosen):
            by_answer[vote.answer].append(vote)
            if vote.run in numbers:
                found[vote.run][vote.result].append(vote)
        for run, result, answer in zip(*answers, strict=True):
            for vote in by_answer.get(answer, ()):
                if vote.result != result or vote.run != run:
                    found[run][result].append(vote)
        return dict(found)

    def answers(self, dataset_key: DatasetKey, run: RunStamp, results: Sequence[int]) -> dict[int, int]:
        """Of these judgements, those that a review can carry over from, each with its answer's hash."""
        wanted = among(result_answers.c.result, results)
        found = self._answers.of(dataset_key, self._with_spans(dataset_key, [run]), wanted)
        return dict(zip(found["result"].to_pylist(), found["answer"].to_pylist(), strict=True))

    def _reviewed_answers(self, dataset_key: DatasetKey, stamps: Sequence[RunStamp]) -> list[list[int]]:
        """The columns of `Answers.of`. A review stays within its set, so other sets' runs are not read."""
        carrying = in_force(dataset_key) & reviews.c.answer.is_not(None)
        sets = sa.select(sa.func.coalesce(reviews.c.set, "")).where(carrying)
        query = sa.select(runs.c.run).where(
            within(runs, dataset_key),
            listed(runs.c.run, [each.run for each in stamps]),
            sa.func.coalesce(runs.c.set, "").in_(sets),
        )
        if not (numbers := set(self._database.table(query)[0].to_pylist())):
            return [[], [], []]
        own = self._with_spans(dataset_key, [each for each in stamps if each.run in numbers])
        wanted = result_answers.c.answer.in_(sa.select(reviews.c.answer).where(carrying))
        return list(self._answers.of(dataset_key, own, wanted).to_pydict().values())

    def _with_spans(self, dataset_key: DatasetKey, stamps: Sequence[RunStamp]) -> list[RunStamp]:
        stamps = [each._replace(reviews=None) for each in stamps]
        if any(each.spans is None for each in stamps):
            return arrivals.with_marks(self._database, dataset_key, stamps)
        return stamps

    def _read(self, dataset_key: DatasetKey, chosen: Sql) -> list[Vote]:
        query = sa.select(*(reviews.c[name] for name in Vote._fields)).where(in_force(dataset_key), chosen)
        return list(map(Vote, *self._database.table(query).to_pydict().values()))


def marks_of(votes: Mapping[int, Sequence[Vote]] | Mapping[str, Sequence[Vote]], run: int | None) -> Marks:
    """From the reviews of each judgement, by its `result` in a run, or by its trace and evaluator."""
    if not votes:
        return NO_MARKS
    keys, texts = [], []

    @cache
    def lone(verdict: str, by: str, carried: bool) -> str:
        return Mark(verdict, (by,), carried).text

    for key, own in sorted(votes.items()):
        carried = run is not None and (run, key) not in [(each.run, each.result) for each in own]
        keys.append(key)
        if len(own) == 1:
            texts.append(lone(own[0].verdict, own[0].author_name, carried))
        else:
            verdict, counted = standing(own)
            mark = Mark(verdict, tuple(sorted({each.author_name for each in counted})), carried)
            if verdict == "disputed":
                mark = mark._replace(verdict="fail", dispute=f"{hash_of(sorted(v.id for v in counted)):x}")
            texts.append(mark.text)
    return Marks(hash_of(keys, texts), pa.array(keys), pa.array(texts))


def with_production_marks(results: pa.Table, marks: Iterable[Marks | None]) -> pa.Table:
    if not (joined := Marks.joined(marks)).digest:
        return results
    return joined.applied_to(results, pc.binary_join_element_wise(results["trace_id"], results["name"], "/"))


def _production_marks(votes: Iterable[Vote]) -> Marks:
    by_judgement = defaultdict(list)
    for vote in votes:
        by_judgement[f"{vote.trace_id}/{vote.name}"].append(vote)
    return marks_of(by_judgement, None)


def _size(found: Sequence[Marks]) -> int:
    return sum(_BYTES_PER_STAMP + each.keys.nbytes + each.texts.nbytes for each in found)
