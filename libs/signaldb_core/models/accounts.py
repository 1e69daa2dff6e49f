"""Tenants, datasets and API keys."""

from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from signaldb_core.access import SCOPES
from signaldb_core.models.base import Answer, Moment, Omittable, Request, Text

ID_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"


def _known_scope(scope: str) -> str:
    if scope not in SCOPES:
        raise ValueError(f"unknown scope; choose from {', '.join(SCOPES)}")
    return scope


Id = Annotated[str, StringConstraints(strip_whitespace=True, pattern=ID_PATTERN)]
Name = Annotated[Text, Field(min_length=1, max_length=256)]
Scopes = Annotated[list[Annotated[str, AfterValidator(_known_scope)]], Field(min_length=1, max_length=100)]
DatasetIds = Annotated[list[Id], Field(min_length=1, max_length=1000)]


class NewTenant(Request):
    """A tenant to create, with its first dataset."""

    id: Id
    name: Name
    default_dataset: Id = "default"


class TenantChange(Request):
    """Fields that are left out stay as they are; null turns a limit off."""

    name: Name | None = None
    retention_days: int | None = Field(default=None, ge=1, le=36_500)
    records_per_second: int | None = Field(default=None, ge=1, le=10**9)


class Tenant(Answer):
    """A team whose data no other tenant can see."""

    id: str
    slug: str
    name: str
    default_dataset: str
    retention_days: int | None = None
    records_per_second: int | None = None


class TenantList(Answer):
    """Every tenant on the server."""

    tenants: list[Tenant]


class NewDataset(Request):
    """A dataset to create."""

    name: Id


class Dataset(Answer):
    """A part of a tenant's data, with its own runs and settings."""

    id: str
    slug: str
    is_default: bool


class DatasetList(Answer):
    """A tenant's datasets."""

    datasets: list[Dataset]


class NewApiKey(Request):
    """A key to create. Without `dataset_ids` it may use every dataset."""

    name: Name | None = None
    scopes: Scopes
    dataset_ids: DatasetIds | None = None


class ApiKeyChange(Request):
    """Fields that are left out stay as they are; a null `dataset_ids` frees the key."""

    name: Name | None = None
    scopes: Scopes | None = None
    dataset_ids: DatasetIds | None = None


class ApiKey(Answer):
    """A key's name and rights. The key itself is shown only when it is made."""

    id: str
    name: str | None
    scopes: list[str]
    dataset_ids: list[str] | None
    created_at: Moment
    key: Omittable[str | None] = Field(default=None, description="The secret. Shown once, on creation.")


class ApiKeyList(Answer):
    """A tenant's keys, without their secrets."""

    api_keys: list[ApiKey]


class WhoAmI(Answer):
    """What the request's key may see and do."""

    tenant: Tenant
    dataset: str
    datasets: list[Dataset]
    default_dataset: str
    dataset_ids: list[str] | None
    granted_tenants: list[str]
    scopes: list[str]
    key_id: str | None
    # Callers are keys, never people. These two are here for clients written against SignalDB.
    user_id: str | None = None
    memberships: list[str] = []
