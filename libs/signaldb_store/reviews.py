"""People's reviews. One that is withdrawn keeps its row."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import Actor, DatasetKey
from signaldb_core.errors import NotFound
from signaldb_core.models.base import Verdict
from signaldb_core.models.reviews import ReviewState
from signaldb_core.scoring.reviews import standing
from signaldb_store import audit
from signaldb_store.engines.database import Database, arrow_schema
from signaldb_store.engines.sql import Sql, among
from signaldb_store.tables import key_values, review_changes, reviews, runs, within


@dataclass(slots=True, kw_only=True)
class StoredReview:
    """A row of `reviews`, which says what its columns mean."""

    id: str
    run: int | None = None
    run_id: str | None = None
    set: str | None = None
    case_id: str | None = None
    trial: int | None = None
    trace_id: str | None = None
    first_hour: int | None = None
    last_hour: int | None = None
    name: str
    result: int | None = None
    answer: int | None = None
    topic: int
    verdict: Verdict
    note: str | None
    settles: bool
    judge_verdict: Verdict | None
    judge_score: float | None
    judge: str | None
    queue: str | None = None
    item: int | None = None
    author: str
    author_name: str
    created_ns: int = 0
    withdrawn_ns: int | None = None
    withdrawn_by: str | None = None

    @property
    def place(self) -> tuple[object, ...]:
        """A person has one review in each."""
        return self.run, self.result, self.trace_id, self.name, self.settles, self.queue, self.item


@dataclass(frozen=True, slots=True, kw_only=True)
class ReviewFilter:
    """A null field matches every review."""

    ids: Collection[str] | None = None
    run: int | None = None
    carried: Collection[str] = ()  # Beside those of `run`, the reviews with these ids.
    case_id: str | None = None
    name: str | None = None
    trace_id: str | None = None
    queue: str | None = None
    author: str | None = None  # An actor's id or name.
    withdrawn: bool = False  # Those too.


_NAMES = [field.name for field in fields(StoredReview)]
_ROWS = sa.select(*(reviews.c[name] for name in _NAMES))
_OPINION = [reviews.c[name] for name in ("id", "author", "verdict", "settles", "created_ns")]


def new_id() -> str:
    return secrets.token_hex(8)


def in_force(dataset_key: DatasetKey) -> Sql:
    return within(reviews, dataset_key) & reviews.c.withdrawn_ns.is_(None)


class Reviews:
    """Stores, withdraws and finds a dataset's reviews. `derived.reviewed` says where they count."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self,
        dataset_key: DatasetKey,
        new: Sequence[StoredReview],
        *,
        by: Actor,
        also: Callable[[sa.Connection], None] | None = None,
    ) -> list[StoredReview]:
        """Each withdraws its author's earlier one in the same place, or is that one if nothing has changed.

        `also` runs first in the same transaction, in which the dataset's other reviewers wait.
        """
        with self._database.write([dataset_key.tenant]) as connection:
            _note_change(connection, dataset_key)
            if also:
                also(connection)
            _check_runs(connection, dataset_key, {each.run for each in new if each.run is not None})
            near = among(reviews.c.topic, list({each.topic for each in new}))
            near |= among(reviews.c.result, [each.result for each in new if each.result is not None])
            earlier = self._read(connection, _ROWS.where(in_force(dataset_key), near))
            now_ns = max([time.time_ns(), *(each.created_ns + 1 for each in earlier)])  # Clocks may differ.
            own = {each.place: each for each in earlier if each.author == by.id}
            counted = {review for review, state in _states(earlier).items() if state != "overruled"}
            stored, added, replaced = [], [], []
            for each in new:
                old = own.get(each.place)
                if old and old.id in counted and _says(old) == _says(each):
                    stored.append(old)
                    continue
                each.created_ns = now_ns
                stored.append(each)
                added.append(each)
                replaced += [old.id] if old else []
            if replaced:
                _withdraw(connection, dataset_key, replaced, by)
            if added:
                values = {name: [getattr(each, name) for each in added] for name in _NAMES}
                values |= {name: [value] * len(added) for name, value in key_values(dataset_key).items()}
                self._database.append(connection, reviews, pa.table(values, arrow_schema(reviews.select())))
                _audit(
                    connection, dataset_key, by, "review.settle" if added[0].settles else "review.add", added
                )
        return stored

    def withdraw(self, dataset_key: DatasetKey, review: StoredReview, *, by: Actor) -> None:
        with self._database.write([dataset_key.tenant]) as connection:
            _note_change(connection, dataset_key)
            if self._read(connection, _ROWS.where(in_force(dataset_key), reviews.c.id == review.id)):
                _withdraw(connection, dataset_key, [review.id], by)
                _audit(connection, dataset_key, by, "review.withdraw", [review])

    def matching(
        self, dataset_key: DatasetKey, wanted: ReviewFilter, limit: int | None = None, offset: int = 0
    ) -> list[StoredReview]:
        """Newest first."""
        order = (reviews.c.created_ns.desc(), reviews.c.case_id, reviews.c.id)
        query = _ROWS.where(*_conditions(dataset_key, wanted)).order_by(*order).limit(limit)
        with self._database.read() as connection:
            return self._read(connection, query.offset(offset or None))

    def count(self, dataset_key: DatasetKey, wanted: ReviewFilter) -> int:
        return int(
            self._database.rows(sa.select(sa.func.count()).where(*_conditions(dataset_key, wanted)))[0][0]
        )

    def states(self, dataset_key: DatasetKey, wanted: Sequence[StoredReview]) -> list[ReviewState]:
        found = self._states_where(dataset_key, among(reviews.c.topic, list({each.topic for each in wanted})))
        return [found.get(each.id, "withdrawn") for each in wanted]

    def disputed(self, dataset_key: DatasetKey) -> list[str]:
        """The ids of the reviews that are in an open disagreement."""
        split = sa.select(reviews.c.topic).where(in_force(dataset_key)).group_by(reviews.c.topic)
        split = split.having(sa.func.min(reviews.c.verdict) != sa.func.max(reviews.c.verdict))
        topics = self._database.table(split)[0].to_pylist()
        found = self._states_where(dataset_key, among(reviews.c.topic, topics))
        return [review for review, state in found.items() if state == "disputed"]

    def _states_where(self, dataset_key: DatasetKey, chosen: Sql) -> dict[str, ReviewState]:
        return _states(
            self._database.rows(sa.select(reviews.c.topic, *_OPINION).where(in_force(dataset_key), chosen))
        )

    def _read(self, connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[StoredReview]:
        return [StoredReview(**row) for row in self._database.fetch(connection, query).to_pylist()]


def forget_runs(connection: sa.Connection, dataset_key: DatasetKey, numbers: Sequence[int]) -> None:
    """As runs are deleted. A review that carries over goes on counting elsewhere, without its note."""
    theirs = within(reviews, dataset_key) & among(reviews.c.run, numbers)
    counts_nowhere = reviews.c.answer.is_(None) | reviews.c.withdrawn_ns.is_not(None)
    connection.execute(reviews.delete().where(theirs, counts_nowhere))
    connection.execute(reviews.update().where(theirs, reviews.c.note.is_not(None)).values(note=None))


def expire_production(database: Database, dataset_key: DatasetKey, before_ns: int) -> None:
    """The results that they were about came earlier still."""
    old = within(reviews, dataset_key) & reviews.c.run.is_(None) & (reviews.c.created_ns < before_ns)
    if database.rows(sa.select(reviews.c.id).where(old).limit(1)):
        with database.write([dataset_key.tenant]) as connection:
            _note_change(connection, dataset_key)
            connection.execute(reviews.delete().where(old))


def _says(review: StoredReview) -> tuple[object, ...]:
    return review.verdict, review.note, review.topic


def _states(found: Sequence[Any]) -> dict[str, ReviewState]:
    by_topic = defaultdict(list)
    for each in found:
        by_topic[each.topic].append(each)
    states: dict[str, ReviewState] = {each.id: "overruled" for each in found}
    for verdict, counted in map(standing, by_topic.values()):
        for each in counted:
            states[each.id] = "disputed" if verdict == "disputed" else "counts"
    return states


def _note_change(connection: sa.Connection, dataset_key: DatasetKey) -> None:
    """The mark is random, since after a failover a counter could come to an earlier value again."""
    mark = {"mark": secrets.randbits(62) + 1}
    new = insert(review_changes).values(**key_values(dataset_key), **mark)
    connection.execute(new.on_conflict_do_update(index_elements=review_changes.primary_key, set_=mark))


def _check_runs(connection: sa.Connection, dataset_key: DatasetKey, numbers: Collection[int]) -> None:
    alive = sa.select(runs.c.run).where(within(runs, dataset_key), among(runs.c.run, list(numbers)))
    if len(connection.execute(alive).all()) < len(numbers):
        raise NotFound("the run was deleted while it was being reviewed")


def _withdraw(connection: sa.Connection, dataset_key: DatasetKey, ids: Sequence[str], by: Actor) -> None:
    chosen = reviews.update().where(within(reviews, dataset_key), among(reviews.c.id, ids))
    connection.execute(chosen.values(withdrawn_ns=time.time_ns(), withdrawn_by=by.name))


def _audit(
    connection: sa.Connection,
    dataset_key: DatasetKey,
    by: Actor,
    action: audit.Action,
    changed: Sequence[StoredReview],
) -> None:
    """One entry for each run."""
    by_run = defaultdict(list)
    for each in changed:
        by_run[each.run_id or "production"].append(each)
    for target, own in by_run.items():
        first, said = own[0], Counter(each.verdict for each in own)
        detail = f"{said['pass']:,} pass and {said['fail']:,} fail"
        if not own[1:]:
            detail = f"{first.verdict} for {first.name} on {first.case_id or first.trace_id} ({first.id})"
        audit.record(connection, dataset_key, by, action, target, detail)


def _conditions(dataset_key: DatasetKey, wanted: ReviewFilter) -> list[Sql]:
    found = [within(reviews, dataset_key) if wanted.withdrawn else in_force(dataset_key)]
    for name in ("case_id", "name", "trace_id", "queue"):
        if (value := getattr(wanted, name)) is not None:
            found.append(reviews.c[name] == value)
    if wanted.ids is not None:
        found.append(among(reviews.c.id, list(wanted.ids)))
    if wanted.run is not None:
        found.append((reviews.c.run == wanted.run) | among(reviews.c.id, list(wanted.carried)))
    if wanted.author is not None:
        found.append((reviews.c.author == wanted.author) | (reviews.c.author_name == wanted.author))
    return found
