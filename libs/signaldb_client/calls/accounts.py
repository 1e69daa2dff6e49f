"""Who a key is; and tenants, datasets, keys and backups, for the admin key or one with `tenant:manage`."""

from collections.abc import Sequence
from datetime import datetime
from typing import IO, TypedDict, Unpack

from signaldb_client.connection import Connection, Progress, segment
from signaldb_core.models.accounts import (
    GRACE_SECONDS,
    ApiKey,
    ApiKeyList,
    Dataset,
    DatasetList,
    Tenant,
    TenantList,
    WhoAmI,
)


class TenantChanges(TypedDict, total=False):
    """The keywords of `change_tenant`."""

    name: str
    retention_days: int | None
    records_per_second: int | None


class ApiKeyChanges(TypedDict, total=False):
    """The keywords of `change_api_key`."""

    name: str
    scopes: Sequence[str]
    dataset_ids: Sequence[str] | None
    expires_at: datetime | None


def under(tenant: str, *rest: str) -> str:
    return "/tenants/" + "/".join(map(segment, (tenant, *rest)))


def as_text(moment: datetime | None) -> str | None:
    return moment.isoformat() if moment else None


class AccountCalls(Connection):
    """The methods of `Client` for tenants, datasets, keys and backups."""

    def whoami(self) -> WhoAmI:
        return self._call(WhoAmI, "GET", "/whoami")

    def tenants(self) -> TenantList:
        return self._call(TenantList, "GET", "/tenants")

    def tenant(self, tenant: str) -> Tenant:
        return self._call(Tenant, "GET", under(tenant))

    def create_tenant(
        self, tenant: str, *, name: str | None = None, default_dataset: str = "default"
    ) -> Tenant:
        body = {"id": tenant, "name": name or tenant, "default_dataset": default_dataset}
        return self._call(Tenant, "POST", "/tenants", body=body)

    def change_tenant(self, tenant: str, **changes: Unpack[TenantChanges]) -> Tenant:
        """What is left out stays as it is; None turns a limit off."""
        return self._call(Tenant, "PATCH", under(tenant), body=changes)

    def delete_tenant(self, tenant: str) -> None:
        """Delete the tenant with its keys and all its data."""
        self._delete(under(tenant))

    def datasets(self, tenant: str) -> DatasetList:
        return self._call(DatasetList, "GET", under(tenant, "datasets"))

    def create_dataset(self, tenant: str, name: str) -> Dataset:
        return self._call(Dataset, "POST", under(tenant, "datasets"), body={"name": name})

    def delete_dataset(self, tenant: str, name: str) -> None:
        """Delete the dataset with all its data."""
        self._delete(under(tenant, "datasets", name))

    def api_keys(self, tenant: str) -> ApiKeyList:
        return self._call(ApiKeyList, "GET", under(tenant, "api-keys"))

    def create_api_key(
        self,
        tenant: str,
        *,
        scopes: Sequence[str],
        name: str | None = None,
        dataset_ids: Sequence[str] | None = None,
        expires_at: datetime | None = None,
    ) -> ApiKey:
        """Only this answer holds the secret, as `key`."""
        return self._create_key(under(tenant, "api-keys"), name, scopes, dataset_ids, expires_at)

    def change_api_key(self, tenant: str, key_id: str, **changes: Unpack[ApiKeyChanges]) -> ApiKey:
        """What is left out stays as it is; None for `dataset_ids` or `expires_at` lifts that limit."""
        expiry = {"expires_at": as_text(changes["expires_at"])} if "expires_at" in changes else {}
        return self._call(ApiKey, "PATCH", under(tenant, "api-keys", key_id), body={**changes, **expiry})

    def rotate_api_key(
        self,
        tenant: str,
        key_id: str,
        *,
        grace_seconds: int = GRACE_SECONDS,
        expires_at: datetime | None = None,
    ) -> ApiKey:
        """Make a key with the same rights. The old one works until the grace has passed."""
        return self._rotate_key(under(tenant, "api-keys", key_id), grace_seconds, expires_at)

    def revoke_api_key(self, tenant: str, key_id: str) -> None:
        self._delete(under(tenant, "api-keys", key_id))

    def personal_keys(self) -> ApiKeyList:
        """Those of the member whose personal key this client has."""
        return self._call(ApiKeyList, "GET", "/personal-keys")

    def create_personal_key(
        self,
        *,
        scopes: Sequence[str] | None = None,
        name: str | None = None,
        dataset_ids: Sequence[str] | None = None,
        expires_at: datetime | None = None,
    ) -> ApiKey:
        """Without `scopes`, it has whatever the member's role allows at the time."""
        return self._create_key("/personal-keys", name, scopes, dataset_ids, expires_at)

    def rotate_personal_key(
        self, key_id: str, *, grace_seconds: int = GRACE_SECONDS, expires_at: datetime | None = None
    ) -> ApiKey:
        return self._rotate_key(f"/personal-keys/{segment(key_id)}", grace_seconds, expires_at)

    def revoke_personal_key(self, key_id: str) -> None:
        self._delete(f"/personal-keys/{segment(key_id)}")

    def backup(self, into: IO[bytes], *, progress: Progress | None = None) -> None:
        """Write a snapshot of the whole store. After an error, `into` may hold a part."""
        self._download("/backup", {}, into, progress)

    def _create_key(
        self,
        path: str,
        name: str | None,
        scopes: Sequence[str] | None,
        dataset_ids: Sequence[str] | None,
        expires_at: datetime | None,
    ) -> ApiKey:
        body = {"name": name, "scopes": scopes, "dataset_ids": dataset_ids, "expires_at": as_text(expires_at)}
        return self._call(ApiKey, "POST", path, body={k: v for k, v in body.items() if v is not None})

    def _rotate_key(self, path: str, grace_seconds: int, expires_at: datetime | None) -> ApiKey:
        body = {"grace_seconds": grace_seconds, "expires_at": as_text(expires_at)}
        return self._call(ApiKey, "POST", f"{path}/rotate", body=body)
