"""What every operation is given: who asks, what they may do, and the service."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Protocol

from signaldb_core.access import (
    MANAGE_SCOPE,
    READ_RESULTS,
    REVIEW_SCOPE,
    SCORE_SCOPE,
    UPLOAD_SCOPE,
    Actor,
    DatasetKey,
    Principal,
)
from signaldb_core.models.live import Credentials, LiveCheck, LiveRequest
from signaldb_ingest.rate_limiter import RateLimiter
from signaldb_ingest.writer import Writer
from signaldb_query.operations.admin_key import AdminKeyCheck
from signaldb_query.operations.lanes import Lanes, standing_aside
from signaldb_store import Authenticator, Store

# How long an answer waits for acknowledged batches to be stored: one that decides, and a list.
DECISION_WAIT_SECONDS = 10.0
LIST_WAIT_SECONDS = 1.0


class Permission(Enum):
    """Something that a principal may do, and the scopes of which any one allows it."""

    READ_RESULTS = READ_RESULTS
    READ_SETS = ("evals:read",)
    READ_TRACES = ("traces:read",)
    WRITE_EVALS = ("evals:write",)  # Runs, eval sets and evaluators' settings.
    UPLOAD = ("evals:write", UPLOAD_SCOPE)  # Upload results, and close a run.
    GATE = (*READ_RESULTS, UPLOAD_SCOPE)  # See `Context.for_gate`.
    REVIEW = ("evals:write", REVIEW_SCOPE)
    SCORE = ("evals:write", SCORE_SCOPE, "logs:write")  # Attach scores to production traces.
    READ_PROCESSORS = ("processors:read",)
    WRITE_PROCESSORS = ("processors:write",)
    QUERY = ("logs:read", "traces:read")
    FOLLOW_INGESTS = (*READ_RESULTS, "evals:write", UPLOAD_SCOPE, "logs:write", "traces:write")
    MANAGE = (MANAGE_SCOPE,)


class LiveChecker(Protocol):
    """Calls a provider for a live check. It keeps no key, and lets none into an answer or an error."""

    @property
    def endpoints(self) -> Mapping[str, str]: ...
    def list_models(self, credentials: Credentials) -> list[str]: ...
    def check(self, credentials: Credentials, request: LiveRequest) -> LiveCheck: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    """The parts and settings that all requests of one query process share."""

    store: Store
    writer: Writer
    authenticator: Authenticator
    limiter: RateLimiter
    admin_key: str | None
    admin_key_check: AdminKeyCheck = field(default_factory=AdminKeyCheck)
    # Besides the server's own, the origins of browser pages that may call /mcp.
    mcp_allowed_origins: tuple[str, ...] = ()
    # Where browsers reach this server. Without it, each request's own address stands in.
    public_url: str | None = None
    sends_webhooks: bool = True
    # Whether there are acceptors in other processes, which learn of a change from the database.
    is_one_of_many: bool = False
    live: LiveChecker | None = None  # None while the live check is off.
    lanes: Lanes = field(default_factory=Lanes)


@dataclass(frozen=True, slots=True)
class Context:
    """One principal's request. Each operation checks for itself the permissions that it needs."""

    service: Service
    principal: Principal

    @property
    def store(self) -> Store:
        return self.service.store

    @property
    def dataset_key(self) -> DatasetKey:
        return self.principal.dataset_key

    @property
    def actor(self) -> Actor:
        return self.principal.actor

    def for_gate(self) -> "Context":
        """Refuses whoever may not gate. With what it gives, a key that only uploads reads as a gate must."""
        self.require(Permission.GATE)
        if not self.principal.can(UPLOAD_SCOPE):
            return self
        return replace(self, principal=replace(self.principal, scopes=self.principal.scopes | {"evals:read"}))

    def can(self, permission: Permission) -> bool:
        return self.principal.can(*permission.value)

    def require(self, permission: Permission) -> None:
        self.principal.require(*permission.value)

    def catch_up(self, seconds: float = LIST_WAIT_SECONDS) -> bool:
        """Wait for the dataset's acknowledged batches. False if some may still be missing."""
        with standing_aside():
            return self.service.writer.wait_until_stored(seconds, self.dataset_key)

    def store_trouble(self) -> str | None:
        """Why the dataset's acknowledged batches cannot be stored, if they cannot."""
        with standing_aside():
            return self.service.writer.trouble(self.dataset_key)
