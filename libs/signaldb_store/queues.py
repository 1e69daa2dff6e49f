"""Review queues: their items, which never change, and who holds or has skipped which."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from pydantic import BaseModel

from signaldb_core.access import Actor, DatasetKey
from signaldb_core.errors import Conflict, Invalid, NotFound
from signaldb_core.judging.samples import Design, Item, Unit
from signaldb_core.models.judging import QueueKind
from signaldb_core.records import columns
from signaldb_core.records.names import composed
from signaldb_core.times import MINUTE
from signaldb_store import audit
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among
from signaldb_store.read.production import counted
from signaldb_store.tables import key_values, reviews, runs, within
from signaldb_store.tables import review_queues as queues

MAX_QUEUES = 1_000  # For each dataset.
MAX_PRODUCTION_RESULTS = 100_000
HOLD_NS = 15 * MINUTE


class Contents(BaseModel):
    """What a queue was made with."""

    run_ids: dict[int, str]  # By internal id.
    reviewers: int
    created_by: str
    judged: int  # How many verdicts its runs had.
    design: Design | None  # Of a random draw.
    units: list[Unit]
    items: list[Item]  # The units' items, in the order in which people get them.


class QueueTurns(BaseModel):
    """By each actor's id, the item that they hold and until when, and those that they skipped."""

    held: dict[str, tuple[Item, int]] = {}
    skipped: dict[str, list[Item]] = {}


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredQueue:
    """A queue's row. `run` and `baseline` are internal ids."""

    name: str
    kind: QueueKind
    evaluator: str
    run: int | None
    baseline: int | None
    created_ns: int
    contents: Contents
    turns: QueueTurns

    @property
    def skipped(self) -> set[Item]:
        return {item for items in self.turns.skipped.values() for item in items}


# The ids of the actors who have reviewed each answer.
Authors = Mapping[Item, set[str]]


def item_of(run: int | None, case_id: str | None, trial: int | None, trace_id: str | None) -> Item:
    """The answer that a review with these columns is about."""
    return Item(run, composed(case_id or ""), trial or 0) if run else Item(0, trace_id or "", 0)


class Queues:
    """Stores queues, and hands their items out."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, dataset_key: DatasetKey, queue: StoredQueue, by: Actor) -> None:
        own, numbers = within(queues, dataset_key), list(queue.contents.run_ids)
        alive = sa.select(runs.c.run).where(within(runs, dataset_key), among(runs.c.run, numbers))
        with self._database.write([dataset_key.tenant], alone=True) as connection:
            names = connection.scalars(sa.select(queues.c.name).where(own)).all()
            if queue.name in names:
                raise Conflict(f"there is already a queue named {queue.name!r}: choose another name")
            if len(names) >= MAX_QUEUES:
                raise Invalid(f"a dataset may hold {MAX_QUEUES:,} queues: delete one first")
            if numbers and len(connection.execute(alive).all()) < len(numbers):
                raise NotFound("the run was deleted while the queue was being drawn")
            row = {name: getattr(queue, name) for name in queue.__slots__}
            row |= {name: row[name].model_dump_json() for name in ("contents", "turns")}
            connection.execute(queues.insert().values(**row, **key_values(dataset_key)))
            detail = f"{queue.kind}, {len(queue.contents.items):,} items"
            audit.record(connection, dataset_key, by, "queue.create", queue.name, detail)

    def delete(self, dataset_key: DatasetKey, name: str, by: Actor) -> None:
        with self._database.write([dataset_key.tenant]) as connection:
            if not connection.scalar(
                queues.delete().where(_named(dataset_key, name)).returning(queues.c.name)
            ):
                raise _unknown(name)
            audit.record(connection, dataset_key, by, "queue.delete", name)

    def get(self, dataset_key: DatasetKey, name: str) -> StoredQueue:
        if not (rows := self._database.rows(queues.select().where(_named(dataset_key, name)))):
            raise _unknown(name)
        return _stored(rows[0])

    def page(self, dataset_key: DatasetKey, limit: int, offset: int) -> tuple[list[StoredQueue], int]:
        """Newest first, and how many there are."""
        own = within(queues, dataset_key)
        listed = sa.select(queues.c.name).where(own).order_by(queues.c.created_ns.desc(), queues.c.name)
        names = [row.name for row in self._database.rows(listed)]
        if not (wanted := names[offset : offset + limit]):
            return [], len(names)
        found = self._database.rows(queues.select().where(own, among(queues.c.name, wanted)))
        return sorted(map(_stored, found), key=lambda each: wanted.index(each.name)), len(names)

    def random_of(self, dataset_key: DatasetKey, numbers: Sequence[int]) -> list[StoredQueue]:
        """Those that were drawn at random from these runs, oldest first."""
        query = queues.select().where(
            within(queues, dataset_key), among(queues.c.run, numbers), queues.c.kind == "random"
        )
        return sorted(map(_stored, self._database.rows(query)), key=lambda each: each.created_ns)

    def authors(self, dataset_key: DatasetKey, queue: StoredQueue) -> Authors:
        with self._database.read() as connection:
            return _authors(connection, dataset_key, queue)

    def take(
        self, dataset_key: DatasetKey, name: str, actor: str, *, skip: Item | None = None, again: bool = False
    ) -> tuple[StoredQueue, Authors, Item | None]:
        """Hold an item for the actor: the one that they have, else the first that needs another person.

        `again` forgets what they skipped. Holds in the evaluator's other queues count too.
        """
        queue = self.get(dataset_key, name)
        beside = sa.select(queues.c.name, queues.c.created_ns, queues.c.turns).order_by(queues.c.name)
        beside = beside.where(within(queues, dataset_key), queues.c.evaluator == queue.evaluator)
        with self._database.write([dataset_key.tenant]) as connection:
            # DuckDB's writes take turns anyway.
            rows = connection.execute(beside.with_for_update() if self._database.is_server else beside)
            turns = {(row.name, row.created_ns): QueueTurns.model_validate_json(row.turns) for row in rows}
            if (own := turns.get((name, queue.created_ns))) is None:
                raise _unknown(name)
            # Only now: whoever has let go of an item stored their review of it before.
            authors, now_ns = _authors(connection, dataset_key, queue), time.time_ns()
            busy = defaultdict(set, {item: set(people) for item, people in authors.items()})
            for each in turns.values():
                for holder, (item, until_ns) in each.held.items():
                    if holder != actor and until_ns > now_ns:
                        busy[item].add(holder)
            skipped = set(() if again else own.skipped.get(actor, ())) | ({skip} if skip else set())
            held = [own.held.pop(actor)[0]] if actor in own.held else []
            found = next(
                (
                    item
                    for item in (*held, *queue.contents.items)
                    if item not in skipped
                    and actor not in busy[item]
                    and len(busy[item]) < queue.contents.reviewers
                ),
                None,
            )
            own.skipped[actor] = sorted(skipped)
            if found:
                own.held[actor] = found, now_ns + HOLD_NS
            connection.execute(
                queues.update().where(_named(dataset_key, name)).values(turns=own.model_dump_json())
            )
        queue.turns.skipped = own.skipped
        return queue, authors, found

    def production(
        self, dataset_key: DatasetKey, evaluator: str, agent: str | None, window: tuple[int, int]
    ) -> pa.Table:
        """The evaluator's newest production results that name a trace, as `columns.SCORING`."""

        def wanted(table: sa.Table) -> Sql:
            found = (table.c.name == evaluator) & table.c.trace_id.is_not(None)
            return found & table.c.time_ns.between(*window) & (table.c.agent == agent if agent else sa.true())

        found = counted(dataset_key, columns.SCORING.names, wanted)
        query = sa.select(*(found.c[name] for name in columns.SCORING.names)).where(found.c.run.is_(None))
        return self._database.table(query.order_by(found.c.time_ns.desc()).limit(MAX_PRODUCTION_RESULTS))


def _authors(connection: sa.Connection, dataset_key: DatasetKey, queue: StoredQueue) -> Authors:
    given, numbers = reviews.c, list(queue.contents.run_ids)
    query = sa.select(given.author, given.run, given.case_id, given.trial, given.trace_id).where(
        within(reviews, dataset_key),
        given.name == queue.evaluator,
        given.withdrawn_ns.is_(None),
        among(given.run, numbers) if numbers else given.run.is_(None),
    )
    found = defaultdict(set)
    for author, *about in connection.execute(query):
        found[item_of(*about)].add(author)
    return dict(found)


def _stored(row: sa.Row[*tuple[Any, ...]]) -> StoredQueue:
    parsed: dict[str, Any] = {
        "contents": Contents.model_validate_json(row.contents),
        "turns": QueueTurns.model_validate_json(row.turns),
    }
    return StoredQueue(**{name: getattr(row, name) for name in StoredQueue.__slots__} | parsed)


def _named(dataset_key: DatasetKey, name: str) -> Sql:
    return within(queues, dataset_key) & (queues.c.name == name)


def _unknown(name: str) -> NotFound:
    return NotFound(f"there is no review queue {name[:256]!r}")
