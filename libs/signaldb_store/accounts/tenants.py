"""Tenants and their datasets."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import SERVER, Actor, DatasetKey
from signaldb_core.errors import Conflict, NotFound
from signaldb_core.models import accounts as models
from signaldb_store import audit, tables
from signaldb_store.accounts.grants import Grant, as_tenant, read_grants
from signaldb_store.engines.database import Database
from signaldb_store.tables import datasets, tenants

# What a tenant has apart from its datasets' rows.
_OWN = (tables.sign_ins, tables.processors, tables.api_keys, tables.members, tables.audit_log, tenants)


class Tenants:
    """The part of `Accounts` that reads and changes tenants and their datasets."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # Lets this process's authenticator see a change at once.
        self.changes = 0
        # When this process last changed each tenant's processors, by `time.monotonic_ns`.
        self.processors_changed: dict[int, int] = {}

    def create_tenant(self, new: models.NewTenant, *, by: Actor = SERVER) -> models.Tenant:
        with self._database.write() as connection:
            return as_tenant(self._insert_tenant(connection, new, by))

    def tenants(self) -> list[models.Tenant]:
        return [as_tenant(row) for row in self._database.rows(tenants.select().order_by(tenants.c.id))]

    def tenant(self, tenant_id: str) -> models.Tenant:
        with self._database.lookup() as connection:
            return as_tenant(find_tenant(connection, tenant_id))

    def internal_id(self, tenant_id: str) -> int:
        with self._database.lookup() as connection:
            return int(find_tenant(connection, tenant_id).tenant)

    def change_tenant(
        self, tenant_id: str, change: models.TenantChange, *, by: Actor = SERVER
    ) -> models.Tenant:
        values = change.model_dump(exclude_unset=True)
        with self._changing(tenant_id) as (connection, tenant):
            values["name"] = change.name or tenant.name
            connection.execute(tenants.update().where(tenants.c.tenant == tenant.tenant).values(values))
            told = (f"{name} {new or 'off'}" for name, new in values.items() if new != getattr(tenant, name))
            audit.record(connection, tenant.tenant, by, "tenant.change", tenant_id, ", ".join(told))
            return as_tenant(find_tenant(connection, tenant_id))

    def delete_tenant(self, tenant_id: str, *, by: Actor = SERVER) -> None:
        """Its keys and datasets go at once, and a job removes their rows. Batches on the way are dropped."""
        with self._changing(tenant_id) as (connection, tenant):
            _delete_datasets(connection, datasets.c.tenant == tenant.tenant)
            for table in _OWN:
                connection.execute(table.delete().where(table.c.tenant == tenant.tenant))
            audit.record(connection, audit.NO_TENANT, by, "tenant.delete", tenant_id)

    def create_dataset(self, tenant_id: str, name: str, *, by: Actor = SERVER) -> models.Dataset:
        with self._changing(tenant_id) as (connection, tenant):
            if name in dataset_keys(connection, tenant):
                raise Conflict(f"tenant {tenant_id} already has a dataset {name}")
            [dataset] = self._database.new_ids(connection, 1)
            connection.execute(datasets.insert().values(tenant=tenant.tenant, id=name, dataset=dataset))
            audit.record(connection, DatasetKey(tenant.tenant, dataset), by, "dataset.create", name)
        return models.Dataset(id=name, slug=name, is_default=False)

    def datasets(self, tenant_id: str) -> list[models.Dataset]:
        with self._database.read() as connection:
            tenant = find_tenant(connection, tenant_id)
            return [
                models.Dataset(id=name, slug=name, is_default=name == tenant.default_dataset)
                for name in sorted(dataset_keys(connection, tenant))
            ]

    def delete_dataset(self, tenant_id: str, name: str, *, by: Actor = SERVER) -> None:
        with self._changing(tenant_id) as (connection, tenant):
            if (dataset_key := dataset_keys(connection, tenant).get(name)) is None:
                raise NotFound(f"tenant {tenant_id} has no dataset {name}")
            if name == tenant.default_dataset:
                raise Conflict(f"{name} is the tenant's default dataset, which cannot be deleted")
            audit.record(connection, dataset_key, by, "dataset.delete", name)
            _delete_datasets(connection, tables.within(datasets, dataset_key))

    def grants(self, credentials: Collection[str]) -> dict[str, Grant]:
        """See `read_grants`."""
        with self._database.read() as connection:
            return read_grants(connection, credentials)

    @contextmanager
    def _changing(self, tenant_id: str) -> Iterator[tuple[sa.Connection, Any]]:
        """A transaction and the tenant's row. No other change to the tenant runs meanwhile."""
        with self._database.write([self.internal_id(tenant_id)], alone=True) as connection:
            yield connection, find_tenant(connection, tenant_id)
        self.changes += 1

    def _insert_tenant(self, connection: sa.Connection, new: models.NewTenant, by: Actor) -> Any:
        tenant, dataset = self._database.new_ids(connection, 2)
        statement = insert(tenants).values(tenant=tenant, **new.model_dump())
        created = connection.execute(
            statement.on_conflict_do_nothing(index_elements=["id"]).returning(tenants)
        )
        if (row := created.first()) is None:
            raise Conflict(f"the tenant {new.id} already exists")
        connection.execute(datasets.insert().values(tenant=tenant, id=new.default_dataset, dataset=dataset))
        audit.record(connection, audit.NO_TENANT, by, "tenant.create", new.id)
        return row


def find_tenant(connection: sa.Connection, tenant_id: str) -> Any:
    if (row := connection.execute(tenants.select().where(tenants.c.id == tenant_id)).first()) is None:
        raise NotFound(f"there is no tenant {tenant_id}")
    return row


def dataset_keys(connection: sa.Connection, tenant: Any) -> dict[str, DatasetKey]:
    found = connection.execute(datasets.select().where(datasets.c.tenant == tenant.tenant))
    return {row.id: DatasetKey(row.tenant, row.dataset) for row in found}


def _delete_datasets(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> None:
    keys = sa.select(datasets.c.tenant, datasets.c.dataset).where(chosen)
    connection.execute(tables.deleted_datasets.insert().from_select(["tenant", "dataset"], keys))
    connection.execute(datasets.delete().where(chosen))
