"""Changes eval sets. Changes to one set take turns, so that none undoes another."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import orjson
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import SERVER, Actor, DatasetKey
from signaldb_core.cases.versions import case_digest, version_of_digests
from signaldb_core.errors import Conflict, Invalid, NotFound
from signaldb_core.models.eval_sets import (
    MAX_CASES,
    MAX_SET_BYTES,
    CaseEdits,
    EvalCase,
    EvalSetSpec,
    SavedFrom,
)
from signaldb_core.present import formatting
from signaldb_store import audit
from signaldb_store.engines.database import Database, arrow_schema
from signaldb_store.eval_sets.reading import (
    CaseOutline,
    Revision,
    StoredSet,
    as_ranges,
    no_such_set,
    of_set,
    read_outlines,
    read_sets,
)
from signaldb_store.tables import eval_cases, eval_set_revisions, eval_sets, key_values, within

_CASE_COLUMNS = arrow_schema(sa.select(eval_cases))
_UNNUMBERED = -1


class _NewCase:
    """Made before the set is locked, since hashing is most of a change's work."""

    def __init__(self, case: EvalCase) -> None:
        if case.reference_hidden:
            raise Invalid(
                f"the case {case.id!r} was read without its reference and checks, which its set hides:"
                " read it with a key that has the scope evals:write"
            )
        self.body = case.model_dump_json()
        self.outline = CaseOutline(
            number=_UNNUMBERED,
            case_id=case.id,
            digest=case_digest(case),
            size=len(self.body.encode()),
            source=case.source.kind,
            trace_id=case.source.trace_id,
            category=case.category,
            tags=orjson.dumps(case.tags).decode() if case.tags else None,
        )


class EvalSetEdits:
    """Creates, changes and deletes sets. Each change of the cases adds a revision."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self,
        dataset_key: DatasetKey,
        spec: EvalSetSpec,
        origin: SavedFrom | None = None,
        *,
        by: Actor = SERVER,
    ) -> StoredSet:
        cases = [_NewCase(case) for case in spec.cases]
        with self._database.write([dataset_key.tenant]) as connection:
            [eval_set], now_ns = self._database.new_ids(connection, 1), time.time_ns()
            row: dict[str, object] = {"name": spec.name, "agent": spec.agent, "description": spec.description}
            row["saved_from"] = origin.model_dump_json() if origin else None
            row["hide_references"] = spec.hide_references
            counters = {"eval_set": eval_set, "revision": 0, "created_ns": now_ns, "updated_ns": now_ns}
            claim = (
                insert(eval_sets).values(key_values(dataset_key) | row | counters).on_conflict_do_nothing()
            )
            if connection.scalar(claim.returning(eval_sets.c.eval_set)) != eval_set:
                raise Conflict(
                    f"there is already an eval set {spec.name!r}: replace it, or choose another name"
                )
            self._revise(connection, dataset_key, spec.name, eval_set, None, [], cases, now_ns)
            audit.record(connection, dataset_key, by, "eval_set.create", spec.name, _counted(cases))
            return read_sets(connection, dataset_key, [spec.name])[0]

    def replace(
        self, dataset_key: DatasetKey, spec: EvalSetSpec, *, if_version: str | None = None, by: Actor = SERVER
    ) -> StoredSet:
        cases = [_NewCase(case) for case in spec.cases]
        with self._turn(dataset_key, spec.name) as (connection, stored):
            if if_version not in (None, stored.current.version):
                raise Conflict(
                    f"the eval set {spec.name!r} has changed since that version, and is now at"
                    f" {stored.current.version}: read it again; nothing was replaced"
                )
            held = read_outlines(self._database, connection, stored.current)
            kept = {outline._replace(number=_UNNUMBERED): outline for outline in held}
            if (spec.agent, spec.description) != (stored.agent, stored.description):
                values = {"agent": spec.agent, "description": spec.description, "updated_ns": _now(stored)}
                connection.execute(_update(dataset_key, spec.name).values(values))
            if spec.hide_references not in (None, bool(stored.hide_references)):
                _hide(connection, stored, bool(spec.hide_references), by)
            audit.record(connection, dataset_key, by, "eval_set.replace", spec.name, _counted(cases))
            return self._change(connection, stored, held, [kept.get(case.outline, case) for case in cases])

    def append(
        self, dataset_key: DatasetKey, name: str, cases: Sequence[EvalCase], *, by: Actor = SERVER
    ) -> tuple[StoredSet, list[str]]:
        """Add the cases whose ids the set lacks, and return those ids."""
        offered = [_NewCase(case) for case in cases]
        with self._turn(dataset_key, name) as (connection, stored):
            held = read_outlines(self._database, connection, stored.current)
            taken = {outline.case_id for outline in held}
            new = [case for case in offered if case.outline.case_id not in taken]
            if new:
                audit.record(connection, dataset_key, by, "eval_set.append", name, _counted(new))
            return self._change(connection, stored, held, [*held, *new]), [c.outline.case_id for c in new]

    def edit(self, name: str, seen: Revision, edits: CaseEdits, *, by: Actor = SERVER) -> StoredSet:
        """`seen` is what the editor read. Others' changes to other cases since then stay."""
        added = [_NewCase(case) for case in edits.add]
        changed, removed = {case.id: _NewCase(case) for case in edits.change}, set(edits.remove)
        with self._turn(seen.dataset_key, name) as (connection, stored):
            held = read_outlines(self._database, connection, stored.current)
            earlier = held if seen == stored.current else read_outlines(self._database, connection, seen)
            now, then = ({each.case_id: each.digest for each in side} for side in (held, earlier))
            for case_id in (*changed, *edits.remove):
                if case_id not in then:
                    raise NotFound(f"version {seen.version} of the eval set {name!r} has no case {case_id!r}")
                if now.get(case_id) != then[case_id]:
                    raise Conflict(
                        f"the case {case_id!r} was {'changed' if case_id in now else 'removed'} after you"
                        " read it, so nothing was saved: read it again, and make your edit there"
                    )
            if taken := [case.id for case in edits.add if case.id in now]:
                raise Conflict(f"the eval set {name!r} already has a case {taken[0]!r}; nothing was saved")
            wanted: list[CaseOutline | _NewCase] = []
            for old in held:
                if old.case_id not in removed:
                    new = changed.get(old.case_id)
                    wanted.append(new if new and new.outline != old._replace(number=_UNNUMBERED) else old)
            if (wanted := [*wanted, *added]) != held:
                detail = f"{len(added):,} added, {len(changed):,} changed, {len(removed):,} removed"
                audit.record(connection, seen.dataset_key, by, "eval_set.edit_cases", name, detail)
            return self._change(connection, stored, held, wanted)

    def remove(
        self, dataset_key: DatasetKey, name: str, case_ids: Collection[str], *, by: Actor = SERVER
    ) -> StoredSet:
        unwanted = set(case_ids)
        with self._turn(dataset_key, name) as (connection, stored):
            held = read_outlines(self._database, connection, stored.current)
            if unknown := unwanted - {outline.case_id for outline in held}:
                raise NotFound(
                    f"the eval set {name!r} has no case {min(unknown)[:128]!r}; nothing was removed"
                )
            audit.record(connection, dataset_key, by, "eval_set.remove_cases", name, _counted(unwanted))
            return self._change(connection, stored, held, [c for c in held if c.case_id not in unwanted])

    def hide_references(
        self, dataset_key: DatasetKey, name: str, hide: bool, *, by: Actor = SERVER
    ) -> StoredSet:
        with self._turn(dataset_key, name) as (connection, stored):
            if hide != bool(stored.hide_references):
                _hide(connection, stored, hide, by)
            return read_sets(connection, dataset_key, [name])[0]

    def delete(self, dataset_key: DatasetKey, name: str, *, by: Actor = SERVER) -> None:
        with self._turn(dataset_key, name) as (connection, stored):
            for table in (eval_cases, eval_set_revisions, eval_sets):
                connection.execute(table.delete().where(of_set(table, stored.current)))
            audit.record(connection, dataset_key, by, "eval_set.delete", name)

    @contextmanager
    def _turn(self, dataset_key: DatasetKey, name: str) -> Iterator[tuple[sa.Connection, StoredSet]]:
        with self._database.write([dataset_key.tenant]) as connection:
            # This takes the row's lock on Postgres. DuckDB has no FOR UPDATE, and one writer at a time.
            lock = _update(dataset_key, name).values(revision=eval_sets.c.revision)
            if connection.scalar(lock.returning(eval_sets.c.eval_set)) is None:
                raise no_such_set(name)
            yield connection, read_sets(connection, dataset_key, [name])[0]

    def _change(
        self,
        connection: sa.Connection,
        stored: StoredSet,
        held: Sequence[CaseOutline],
        wanted: Sequence[CaseOutline | _NewCase],
    ) -> StoredSet:
        last = stored.current
        if wanted != held:
            self._revise(
                connection, last.dataset_key, stored.name, last.eval_set, last, held, wanted, _now(stored)
            )
        return read_sets(connection, last.dataset_key, [stored.name])[0]

    def _revise(
        self,
        connection: sa.Connection,
        dataset_key: DatasetKey,
        name: str,
        eval_set: int,
        last: Revision | None,
        held: Sequence[CaseOutline],
        wanted: Sequence[CaseOutline | _NewCase],
        now_ns: int,
    ) -> None:
        key = key_values(dataset_key) | {"eval_set": eval_set}
        numbers, outlines, rows = count(last.next_number if last else 0), [], []
        for case in wanted:
            outlines.append(
                case.outline._replace(number=next(numbers)) if isinstance(case, _NewCase) else case
            )
            if isinstance(case, _NewCase):
                rows.append(key | outlines[-1]._asdict() | {"body": case.body})
        _check_size(outlines)
        if rows:
            self._database.append(connection, eval_cases, pa.Table.from_pylist(rows, _CASE_COLUMNS))
        before = {outline.case_id: outline.number for outline in held}
        shared = [outline for outline in outlines if outline.case_id in before]
        sources, revision = Counter(outline.source for outline in outlines), last.revision + 1 if last else 1
        connection.execute(
            eval_set_revisions.insert().values(
                **key,
                revision=revision,
                version=version_of_digests(outline.digest for outline in outlines),
                created_ns=now_ns,
                from_trace=sources["trace"],
                from_upload=sources["upload"],
                hand_written=sources["hand_written"],
                added=len(outlines) - len(shared),
                changed=sum(outline.number != before[outline.case_id] for outline in shared),
                removed=len(held) - len(shared),
                next_number=next(numbers),
                numbers=as_ranges(outline.number for outline in outlines),
            )
        )
        connection.execute(_update(dataset_key, name).values(revision=revision, updated_ns=now_ns))


def _hide(connection: sa.Connection, stored: StoredSet, hide: bool, by: Actor) -> None:
    """Sets of its saved regressions hold its cases, so they hide with it, but not the reverse."""
    dataset_key, names = stored.current.dataset_key, [stored.name]
    copies = [each for each in read_sets(connection, dataset_key, None) if each.saved_from] if hide else []
    origins = {each.name: SavedFrom.model_validate_json(each.saved_from or "").set for each in copies}
    for name in names:
        names += [copy for copy, origin in origins.items() if origin == name and copy not in names]
        connection.execute(_update(dataset_key, name).values(hide_references=hide))
        action: audit.Action = "eval_set.hide_references" if hide else "eval_set.show_references"
        audit.record(connection, dataset_key, by, action, name)


def _counted(cases: Collection[object]) -> str:
    return formatting.count(len(cases), "case")


def _now(stored: StoredSet) -> int:
    """Revisions are looked up by time, and another process's clock may be ahead of this one's."""
    return max(time.time_ns(), stored.updated_ns + 1)


def _update(dataset_key: DatasetKey, name: str) -> sa.Update:
    return eval_sets.update().where(within(eval_sets, dataset_key), eval_sets.c.name == name)


def _check_size(outlines: Sequence[CaseOutline]) -> None:
    if len(outlines) > MAX_CASES:
        raise Invalid(f"a set holds at most {MAX_CASES:,} cases, and this would make {len(outlines):,}")
    if sum(outline.size for outline in outlines) > MAX_SET_BYTES:
        raise Invalid(f"a set's cases take at most {MAX_SET_BYTES >> 20} MiB, and this would make more")
