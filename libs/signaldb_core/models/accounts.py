"""Tenants, datasets and API keys."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, Field, StringConstraints

from signaldb_core.access import SCOPES, Role
from signaldb_core.models.base import Answer, Moment, Omittable, Request, Text

ID_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"
GRACE_SECONDS, MAX_GRACE_SECONDS = 86_400, 30 * 86_400


def _known_scope(scope: str) -> str:
    if scope not in SCOPES:
        raise ValueError(f"unknown scope; choose from {', '.join(SCOPES)}")
    return scope


def _storable(moment: datetime) -> datetime:
    if not datetime(2000, 1, 1, tzinfo=UTC) < moment < datetime(2100, 1, 1, tzinfo=UTC):
        raise ValueError("must be in the future, and before the year 2100")
    return moment


Expiry = Annotated[AwareDatetime, AfterValidator(_storable)]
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
    expires_at: Expiry | None = None


class NewPersonalKey(Request):
    """A key that acts as its member. Without `scopes` it has whatever their role allows at the time."""

    name: Name | None = None
    scopes: Scopes | None = None
    dataset_ids: DatasetIds | None = None
    expires_at: Expiry | None = None


class KeyRotation(Request):
    """How a key is replaced by a new one with the same rights."""

    grace_seconds: int = Field(
        default=GRACE_SECONDS, ge=0, le=MAX_GRACE_SECONDS, description="How long the old key goes on working."
    )
    expires_at: Expiry | None = Field(default=None, description="By default it lasts as long as the old did.")


class ApiKeyChange(Request):
    """Fields that are left out stay as they are; a null `dataset_ids` or `expires_at` lifts that limit."""

    name: Name | None = None
    scopes: Scopes | None = None
    dataset_ids: DatasetIds | None = None
    expires_at: Expiry | None = None


class ApiKey(Answer):
    """A key's name and rights. The key itself is shown only when it is made."""

    id: str
    name: str | None
    scopes: list[str]
    dataset_ids: list[str] | None
    created_at: Moment
    created_by: str | None = Field(default=None, description="An `actor`, as in the audit log.")
    expires_at: Moment | None = None
    last_used_at: Moment | None = Field(default=None, description="Up to a minute behind.")
    replaced_by: str | None = Field(default=None, description="The id of its successor, once rotated.")
    member_id: str | None = Field(default=None, description="Whose personal key it is.")
    member_email: str | None = None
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
    actor: str | None = Field(default=None, description="As the audit log names the caller.")
    user_id: str | None = Field(default=None, description="The member's id, for a personal key.")
    email: str | None = None
    role: Role | None = None
    memberships: list[str] = Field(default=[], description="The tenant's id, for a personal key.")
