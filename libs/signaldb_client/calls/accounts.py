"""Who a key is; and tenants, datasets, keys and backups, for the admin key or one with `tenant:manage`."""

from collections.abc import Sequence
from typing import IO, TypedDict, Unpack

from signaldb_client.connection import Connection, Progress, segment
from signaldb_core.models.accounts import ApiKey, ApiKeyList, Dataset, DatasetList, Tenant, TenantList, WhoAmI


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


def _under(tenant: str, *rest: str) -> str:
    return "/tenants/" + "/".join(map(segment, (tenant, *rest)))


class AccountCalls(Connection):
    """The methods of `Client` for tenants, datasets, keys and backups."""

    def whoami(self) -> WhoAmI:
        return self._call(WhoAmI, "GET", "/whoami")

    def tenants(self) -> TenantList:
        return self._call(TenantList, "GET", "/tenants")

    def tenant(self, tenant: str) -> Tenant:
        return self._call(Tenant, "GET", _under(tenant))

    def create_tenant(
        self, tenant: str, *, name: str | None = None, default_dataset: str = "default"
    ) -> Tenant:
        body = {"id": tenant, "name": name or tenant, "default_dataset": default_dataset}
        return self._call(Tenant, "POST", "/tenants", body=body)

    def change_tenant(self, tenant: str, **changes: Unpack[TenantChanges]) -> Tenant:
        """What is left out stays as it is; None turns a limit off."""
        return self._call(Tenant, "PATCH", _under(tenant), body=changes)

    def delete_tenant(self, tenant: str) -> None:
        """Delete the tenant with its keys and all its data."""
        self._delete(_under(tenant))

    def datasets(self, tenant: str) -> DatasetList:
        return self._call(DatasetList, "GET", _under(tenant, "datasets"))

    def create_dataset(self, tenant: str, name: str) -> Dataset:
        return self._call(Dataset, "POST", _under(tenant, "datasets"), body={"name": name})

    def delete_dataset(self, tenant: str, name: str) -> None:
        """Delete the dataset with all its data."""
        self._delete(_under(tenant, "datasets", name))

    def api_keys(self, tenant: str) -> ApiKeyList:
        return self._call(ApiKeyList, "GET", _under(tenant, "api-keys"))

    def create_api_key(
        self,
        tenant: str,
        *,
        scopes: Sequence[str],
        name: str | None = None,
        dataset_ids: Sequence[str] | None = None,
    ) -> ApiKey:
        """Only this answer holds the secret, as `key`."""
        body = {"name": name, "scopes": scopes, "dataset_ids": dataset_ids}
        return self._call(ApiKey, "POST", _under(tenant, "api-keys"), body=body)

    def change_api_key(self, tenant: str, key_id: str, **changes: Unpack[ApiKeyChanges]) -> ApiKey:
        """What is left out stays as it is; `dataset_ids=None` opens every dataset to the key."""
        return self._call(ApiKey, "PATCH", _under(tenant, "api-keys", key_id), body=changes)

    def revoke_api_key(self, tenant: str, key_id: str) -> None:
        self._delete(_under(tenant, "api-keys", key_id))

    def backup(self, into: IO[bytes], *, progress: Progress | None = None) -> None:
        """Write a snapshot of the whole store. After an error, `into` may hold a part."""
        self._download("/backup", {}, into, progress)
