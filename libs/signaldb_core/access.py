"""Who is calling, and what they may touch."""

from dataclasses import dataclass

from signaldb_core.errors import Forbidden

_AREAS = ("traces", "logs", "metrics", "profiles", "evals", "processors", "schema")
MANAGE_SCOPE = "tenant:manage"
DATA_SCOPES = tuple(f"{area}:{right}" for area in _AREAS for right in ("read", "write"))
SCOPES = (*DATA_SCOPES, MANAGE_SCOPE)
READ_RESULTS = ("evals:read", "logs:read")


@dataclass(frozen=True, slots=True, order=True)
class DatasetKey:
    """The internal ids that every read and write is confined to. They are never reused."""

    tenant: int
    dataset: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Principal:
    """Whoever makes a request, once authenticated: the one dataset they act on, and their scopes."""

    key_id: str
    dataset_key: DatasetKey
    tenant_id: str
    dataset_id: str
    scopes: frozenset[str]
    # The datasets that the key is confined to; None for all of the tenant's.
    dataset_ids: tuple[str, ...] | None = None
    # The tenant's ingest limit; None for no limit.
    records_per_second: int | None = None
    # The dataset's processors, as stored. They come with the key, so ingest never lacks them.
    processors: tuple[str, ...] = ()

    def can(self, *any_of: str) -> bool:
        return not self.scopes.isdisjoint(any_of)

    def require(self, *any_of: str) -> None:
        if not self.can(*any_of):
            raise Forbidden(f"this API key needs the scope {' or '.join(any_of)}")
