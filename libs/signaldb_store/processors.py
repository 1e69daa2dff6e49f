"""Each tenant's processors."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import orjson
import sqlalchemy as sa

from signaldb_core.access import SERVER, Actor
from signaldb_core.errors import Conflict, Forbidden, Invalid, NotFound
from signaldb_core.models.processors import MAX_FIELDS, MAX_PROCESSORS, MAX_STATEMENTS, ProcessorSpec
from signaldb_store import audit
from signaldb_store.engines.database import Database
from signaldb_store.tables import datasets
from signaldb_store.tables import processors as table


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredProcessor:
    """A processor's row."""

    name: str
    dataset_id: str | None
    enabled: bool
    spec: str  # JSON, left unread: a newer release may have written it.
    created_ns: int
    updated_ns: int


def applying_to(processors: Collection[StoredProcessor], dataset_id: str) -> tuple[str, ...]:
    return tuple(each.spec for each in processors if each.enabled and each.dataset_id in (None, dataset_id))


def read_processors(connection: sa.Connection, tenants: Collection[int]) -> dict[int, list[StoredProcessor]]:
    found: dict[int, list[StoredProcessor]] = {tenant: [] for tenant in tenants}
    for row in connection.execute(table.select().where(table.c.tenant.in_(tenants)).order_by(table.c.name)):
        values = row._asdict()
        found[values.pop("tenant")].append(StoredProcessor(**values))
    return found


class Processors:
    """Where a change takes `within`, it may only touch processors of those datasets; None allows all."""

    def __init__(self, database: Database, changes: dict[int, int]) -> None:
        self._database, self._changes = database, changes

    def of(self, tenant: int) -> list[StoredProcessor]:
        with self._database.lookup() as connection:
            return read_processors(connection, [tenant])[tenant]

    def create(self, tenant: int, spec: ProcessorSpec, *, by: Actor = SERVER) -> StoredProcessor:
        with self._changing(tenant) as (connection, existing):
            if spec.name in existing:
                raise Conflict(f"the processor {spec.name} already exists")
            new = _checked(connection, tenant, spec, existing.values(), created_ns=None)
            connection.execute(table.insert().values(tenant=tenant, **asdict(new)))
            audit.record(connection, tenant, by, "processor.create", spec.name, _outline(spec))
        return new

    def replace(
        self, tenant: int, spec: ProcessorSpec, within: Collection[str] | None, *, by: Actor = SERVER
    ) -> StoredProcessor:
        with self._changing(tenant) as (connection, existing):
            old = _take(existing, spec.name, within)
            new = _checked(connection, tenant, spec, existing.values(), created_ns=old.created_ns)
            values = {name: value for name, value in asdict(new).items() if name != "name"}
            connection.execute(table.update().where(_named(tenant, spec.name)).values(values))
            audit.record(connection, tenant, by, "processor.replace", spec.name, _outline(spec))
        return new

    def delete(self, tenant: int, name: str, within: Collection[str] | None, *, by: Actor = SERVER) -> None:
        with self._changing(tenant) as (connection, existing):
            _take(existing, name, within)
            connection.execute(table.delete().where(_named(tenant, name)))
            audit.record(connection, tenant, by, "processor.delete", name)

    @contextmanager
    def _changing(self, tenant: int) -> Iterator[tuple[sa.Connection, dict[str, StoredProcessor]]]:
        with self._database.write([tenant], alone=True) as connection:
            yield connection, {each.name: each for each in read_processors(connection, [tenant])[tenant]}
        self._changes[tenant] = time.monotonic_ns()


def not_found(name: str) -> NotFound:
    return NotFound(f"there is no processor {name[:80]}")


def _outline(spec: ProcessorSpec) -> str:
    """Without its statements, which may quote the very secrets that they remove."""
    return f"{'enabled' if spec.enabled else 'disabled'}, for {spec.dataset or 'every dataset'}"


def _named(tenant: int, name: str) -> sa.ColumnElement[bool]:
    return (table.c.tenant == tenant) & (table.c.name == name)


def _take(existing: dict[str, StoredProcessor], name: str, within: Collection[str] | None) -> StoredProcessor:
    found = existing.pop(name, None)
    if found is None or (within is not None and found.dataset_id not in (None, *within)):
        raise not_found(name)
    if within is not None and found.dataset_id is None:
        raise Forbidden(f"the processor {name} covers every dataset, and this API key is confined to some")
    return found


def _checked(
    connection: sa.Connection,
    tenant: int,
    spec: ProcessorSpec,
    others: Collection[StoredProcessor],
    created_ns: int | None,
) -> StoredProcessor:
    named = sa.select(datasets.c.id).where(datasets.c.tenant == tenant, datasets.c.id == spec.dataset)
    if spec.dataset and not connection.scalar(named):
        raise Invalid(f"there is no dataset {spec.dataset}")
    text, now_ns = spec.model_dump_json(), time.time_ns()
    specs = [orjson.loads(each) for each in (text, *(other.spec for other in others))]
    for what, count, limit in (
        ("processors", len(specs), MAX_PROCESSORS),
        ("statements", sum(len(each["statements"]) for each in specs), MAX_STATEMENTS),
        (
            "named fields",
            sum(len(each["redact"]["fields"]) for each in specs if "redact" in each),
            MAX_FIELDS,
        ),
    ):
        if count > limit:
            raise Invalid(f"a tenant may have {limit} {what} in all, and this would make {count}")
    return StoredProcessor(
        name=spec.name,
        dataset_id=spec.dataset,
        enabled=spec.enabled,
        spec=text,
        created_ns=created_ns or now_ns,
        updated_ns=now_ns,
    )
