"""Tenants, their datasets and their API keys."""

import secrets
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import MANAGE_SCOPE, SCOPES, DatasetKey
from signaldb_core.errors import Conflict, Invalid, NotFound
from signaldb_core.models import accounts as models
from signaldb_core.times import to_datetime
from signaldb_store import tables
from signaldb_store.engines.database import Database
from signaldb_store.processors import StoredProcessor, read_processors
from signaldb_store.tables import api_keys, datasets, tenants


def hash_key(key: str) -> str:
    """Keys hold 256 random bits, so a fast hash is enough: there is nothing to guess."""
    return sha256(key.encode(errors="replace")).hexdigest()


@dataclass(frozen=True, slots=True, kw_only=True)
class Grant:
    """All that a key allows."""

    key: models.ApiKey
    tenant: models.Tenant
    dataset_keys: Mapping[str, DatasetKey]
    processors: Collection[StoredProcessor]
    internal_tenant_id: int


class Accounts:
    """Reads and changes tenants, their datasets and their API keys. It does not check who asks."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # Lets this process's authenticator see a change at once.
        self.changes = 0
        # When this process last changed each tenant's processors, by `time.monotonic_ns`.
        self.processors_changed: dict[int, int] = {}
        # Likewise each key, by its hash, so that not even an outage revives what it once allowed.
        self.keys_changed: dict[str, int] = {}

    def first_key(self) -> str | None:
        """On a store's first start, create tenant and dataset `default` and return their key."""
        info = tables.store_info
        with self._database.write() as connection:
            claim = info.update().where(~info.c.first_key_issued).values(first_key_issued=True)
            if not connection.execute(claim.returning(info.c.uuid)).all():
                return None
            if connection.scalar(sa.select(tenants.c.tenant).limit(1)):
                return None
            tenant = self._insert_tenant(connection, models.NewTenant(id="default", name="Default"))
            return _insert_key(
                connection, tenant, models.NewApiKey(name="first key", scopes=list(SCOPES))
            ).key

    def create_tenant(self, new: models.NewTenant) -> models.Tenant:
        with self._database.write() as connection:
            return _tenant(self._insert_tenant(connection, new))

    def tenants(self) -> list[models.Tenant]:
        return [_tenant(row) for row in self._database.rows(tenants.select().order_by(tenants.c.id))]

    def tenant(self, tenant_id: str) -> models.Tenant:
        with self._database.read() as connection:
            return _tenant(_find_tenant(connection, tenant_id))

    def change_tenant(self, tenant_id: str, change: models.TenantChange) -> models.Tenant:
        values = change.model_dump(exclude_unset=True)
        with self._changing(tenant_id) as (connection, tenant):
            values["name"] = change.name or tenant.name
            connection.execute(tenants.update().where(tenants.c.tenant == tenant.tenant).values(values))
            return _tenant(_find_tenant(connection, tenant_id))

    def delete_tenant(self, tenant_id: str) -> None:
        """Its keys and datasets go at once, and a job removes their rows. Batches on the way are dropped."""
        with self._changing(tenant_id) as (connection, tenant):
            _delete_datasets(connection, datasets.c.tenant == tenant.tenant)
            for table in (
                tables.sign_ins,
                tables.processors,
                tables.members,
                tables.audit_log,
                api_keys,
                tenants,
            ):
                connection.execute(table.delete().where(table.c.tenant == tenant.tenant))

    def create_dataset(self, tenant_id: str, name: str) -> models.Dataset:
        with self._changing(tenant_id) as (connection, tenant):
            if name in _places(connection, tenant):
                raise Conflict(f"tenant {tenant_id} already has a dataset {name}")
            [dataset] = self._database.new_ids(connection, 1)
            connection.execute(datasets.insert().values(tenant=tenant.tenant, id=name, dataset=dataset))
        return models.Dataset(id=name, slug=name, is_default=False)

    def datasets(self, tenant_id: str) -> list[models.Dataset]:
        with self._database.read() as connection:
            tenant = _find_tenant(connection, tenant_id)
            return [
                models.Dataset(id=name, slug=name, is_default=name == tenant.default_dataset)
                for name in sorted(_places(connection, tenant))
            ]

    def delete_dataset(self, tenant_id: str, name: str) -> None:
        with self._changing(tenant_id) as (connection, tenant):
            if (dataset_key := _places(connection, tenant).get(name)) is None:
                raise NotFound(f"tenant {tenant_id} has no dataset {name}")
            if name == tenant.default_dataset:
                raise Conflict(f"{name} is the tenant's default dataset, which cannot be deleted")
            _delete_datasets(connection, tables.within(datasets, dataset_key))

    def create_key(self, tenant_id: str, new: models.NewApiKey) -> models.ApiKey:
        with self._changing(tenant_id) as (connection, tenant):
            return _insert_key(connection, tenant, new)

    def keys(self, tenant_id: str) -> list[models.ApiKey]:
        with self._database.read() as connection:
            owned = api_keys.select().where(api_keys.c.tenant == _find_tenant(connection, tenant_id).tenant)
            return [_key(row) for row in connection.execute(owned.order_by(api_keys.c.created_ns))]

    def change_key(self, tenant_id: str, key_id: str, change: models.ApiKeyChange) -> models.ApiKey:
        with self._changing(tenant_id) as (connection, tenant):
            row = _find_key(connection, tenant, key_id)
            key = _key(row)
            key = key.model_copy(
                update=change.model_dump(exclude_unset=True) | {"scopes": change.scopes or key.scopes}
            )
            values = _key_values(connection, tenant, key)
            connection.execute(api_keys.update().where(api_keys.c.key_hash == row.key_hash).values(values))
            changed = _key(_find_key(connection, tenant, key_id))
        self.keys_changed[row.key_hash] = time.monotonic_ns()
        return changed

    def revoke_key(self, tenant_id: str, key_id: str) -> None:
        with self._changing(tenant_id) as (connection, tenant):
            key_hash = _find_key(connection, tenant, key_id).key_hash
            connection.execute(api_keys.delete().where(api_keys.c.key_hash == key_hash))
        self.keys_changed[key_hash] = time.monotonic_ns()

    def grants(self, key_hashes: Collection[str]) -> dict[str, Grant]:
        """What each of these keys allows. Unknown and revoked ones are left out."""
        with self._database.read() as connection:
            keys = connection.execute(api_keys.select().where(api_keys.c.key_hash.in_(key_hashes))).all()
            if not keys:
                return {}
            wanted = {key.tenant for key in keys}
            found = connection.execute(tenants.select().where(tenants.c.tenant.in_(wanted)))
            owners = {row.tenant: _tenant(row) for row in found}
            dataset_keys: dict[int, dict[str, DatasetKey]] = {tenant: {} for tenant in wanted}
            for row in connection.execute(datasets.select().where(datasets.c.tenant.in_(wanted))):
                dataset_keys[row.tenant][row.id] = DatasetKey(row.tenant, row.dataset)
            processors = read_processors(connection, wanted)
        return {
            key.key_hash: Grant(
                key=_key(key),
                tenant=owners[key.tenant],
                dataset_keys=dataset_keys[key.tenant],
                processors=processors[key.tenant],
                internal_tenant_id=key.tenant,
            )
            for key in keys
            if key.tenant in owners
        }

    @contextmanager
    def _changing(self, tenant_id: str) -> Iterator[tuple[sa.Connection, Any]]:
        with self._database.read() as connection:
            number = _find_tenant(connection, tenant_id).tenant
        with self._database.write([number], alone=True) as connection:
            yield connection, _find_tenant(connection, tenant_id)
        self.changes += 1

    def _insert_tenant(self, connection: sa.Connection, new: models.NewTenant) -> Any:
        tenant, dataset = self._database.new_ids(connection, 2)
        statement = insert(tenants).values(tenant=tenant, **new.model_dump())
        created = connection.execute(
            statement.on_conflict_do_nothing(index_elements=["id"]).returning(tenants)
        )
        if (row := created.first()) is None:
            raise Conflict(f"the tenant {new.id} already exists")
        connection.execute(datasets.insert().values(tenant=tenant, id=new.default_dataset, dataset=dataset))
        return row


def _delete_datasets(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> None:
    keys = sa.select(datasets.c.tenant, datasets.c.dataset).where(chosen)
    connection.execute(tables.deleted_datasets.insert().from_select(["tenant", "dataset"], keys))
    connection.execute(datasets.delete().where(chosen))


def _find_tenant(connection: sa.Connection, tenant_id: str) -> Any:
    if (row := connection.execute(tenants.select().where(tenants.c.id == tenant_id)).first()) is None:
        raise NotFound(f"there is no tenant {tenant_id}")
    return row


def _find_key(connection: sa.Connection, tenant: Any, key_id: str) -> Any:
    query = api_keys.select().where(api_keys.c.tenant == tenant.tenant, api_keys.c.id == key_id)
    if (row := connection.execute(query).first()) is None:
        raise NotFound(f"tenant {tenant.id} has no API key with the id {key_id}")
    return row


def _places(connection: sa.Connection, tenant: Any) -> dict[str, DatasetKey]:
    found = connection.execute(datasets.select().where(datasets.c.tenant == tenant.tenant))
    return {row.id: DatasetKey(row.tenant, row.dataset) for row in found}


def _insert_key(connection: sa.Connection, tenant: Any, new: models.NewApiKey) -> models.ApiKey:
    secret, key_id = f"sk-sdb-{secrets.token_hex(32)}", secrets.token_hex(8)
    identity = {"key_hash": hash_key(secret), "tenant": tenant.tenant, "id": key_id}
    values = _key_values(connection, tenant, new) | identity | {"created_ns": time.time_ns()}
    connection.execute(api_keys.insert().values(values))
    return _key(_find_key(connection, tenant, key_id)).model_copy(update={"key": secret})


def _key_values(
    connection: sa.Connection, tenant: Any, key: models.NewApiKey | models.ApiKey
) -> dict[str, Any]:
    confined = sorted(set(key.dataset_ids or ()))
    if unknown := set(confined) - _places(connection, tenant).keys():
        raise Invalid(f"tenant {tenant.id} has no dataset {min(unknown)}")
    if confined and MANAGE_SCOPE in key.scopes:
        raise Invalid(f"a key that is confined to datasets cannot have {MANAGE_SCOPE}")
    scopes = " ".join(sorted(set(key.scopes)))
    return {"name": key.name, "scopes": scopes, "dataset_ids": " ".join(confined) or None}


def _tenant(row: Any) -> models.Tenant:
    return models.Tenant.model_validate({**row._mapping, "slug": row.id})


def _key(row: Any) -> models.ApiKey:
    return models.ApiKey(
        id=row.id,
        name=row.name,
        scopes=row.scopes.split(),
        dataset_ids=row.dataset_ids.split() if row.dataset_ids else None,
        created_at=to_datetime(row.created_ns),
    )
