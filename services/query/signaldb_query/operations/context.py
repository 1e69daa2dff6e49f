"""What every read and write is given."""

from dataclasses import dataclass

from signaldb_core.access import DatasetKey, Principal
from signaldb_ingest import RateLimiter, Writer
from signaldb_store import Authenticator, Store

# How long an answer waits for acknowledged batches to be stored: one that decides, and a list.
DECISION_WAIT_SECONDS = 10.0
LIST_WAIT_SECONDS = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    store: Store
    writer: Writer
    authenticator: Authenticator
    limiter: RateLimiter
    admin_key: str | None
    # Besides the server's own, the origins of browser pages that may call /mcp.
    mcp_allowed_origins: tuple[str, ...] = ()
    # Whether there are acceptors in other processes, which learn of a change from the database.
    is_one_of_many: bool = False


@dataclass(frozen=True, slots=True)
class Context:
    """One principal's request. Functions that take it check the scopes that they need themselves."""

    service: Service
    principal: Principal

    @property
    def store(self) -> Store:
        return self.service.store

    @property
    def dataset_key(self) -> DatasetKey:
        return self.principal.dataset_key

    def catch_up(self, seconds: float = LIST_WAIT_SECONDS) -> bool:
        """Wait for the dataset's acknowledged batches. False if some may still be missing."""
        return self.service.writer.wait_until_stored(seconds, self.dataset_key)
