"""Turns a request's headers into a principal."""

import math
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from signaldb_core.access import Principal
from signaldb_core.errors import BadData, Forbidden, SignalDBError, Unauthorized, Unavailable
from signaldb_core.models.accounts import ID_PATTERN
from signaldb_store.accounts.accounts import Accounts
from signaldb_store.accounts.grants import Grant, hash_key
from signaldb_store.processors import applying_to

# How soon a key that another process revoked stops working here.
FRESH_SECONDS = 10
# How long verified keys keep working while the database is down.
OUTAGE_SECONDS = 3600
# A database whose host has vanished gives no error for a long time, so this much silence is an outage too.
_SILENT_SECONDS = 2
_MAX_KEYS = 10_000
_ID = re.compile(ID_PATTERN)


@dataclass(frozen=True, slots=True)
class _Verified:
    grant: Grant
    at: float
    changes: int
    read_ns: int


def bearer_key(authorization: str | None) -> str:
    scheme, _, key = (authorization or "").strip().partition(" ")
    if scheme and scheme.lower() != "bearer":
        raise BadData("the Authorization header must be `Bearer` followed by an API key")
    if not key.strip():
        raise Unauthorized("an API key is required: send it as `Authorization: Bearer KEY`")
    return key.strip()


class Authenticator:
    """Call `refresh` every few seconds: only an answer from the database ends an outage.

    It never remembers a personal key, so a member's removal or new role holds at once in every process.
    """

    def __init__(self, accounts: Accounts, clock: Callable[[], float] = time.monotonic) -> None:
        self._accounts, self._clock = accounts, clock
        self._verified: dict[str, _Verified] = {}
        self._down_from = math.inf
        self._lock = threading.Lock()

    def authenticate(
        self,
        authorization: str | None,
        tenant_id: str | None,
        dataset_id: str | None,
        *,
        afresh: bool = False,
    ) -> Principal:
        """With `afresh`, only the database's present word will do."""
        key_hash = hash_key(bearer_key(authorization))
        tenant_id, dataset_id = checked_id("tenant", tenant_id), checked_id("dataset", dataset_id)
        if not afresh and (principal := self._recall(key_hash, tenant_id, dataset_id)):
            return principal
        try:
            grant = self._verify([key_hash]).get(key_hash)
        except Unavailable:
            if afresh or (grant := self._trusted(key_hash)) is None:
                raise
        if grant is None:
            raise Unauthorized("the API key is unknown or was revoked")
        return self._used(key_hash, principal_of(grant, tenant_id, dataset_id))

    def remembered(
        self, authorization: str | None, tenant_id: str | None, dataset_id: str | None
    ) -> Principal | None:
        """As `authenticate`, but never waits for the database: None means ask that instead."""
        key_hash = hash_key(bearer_key(authorization))
        return self._recall(key_hash, checked_id("tenant", tenant_id), checked_id("dataset", dataset_id))

    def refresh(self) -> None:
        """Verify all remembered keys anew, so that an outage cannot revive one that was revoked."""
        with self._lock:
            key_hashes = list(self._verified)
        if key_hashes:
            self._verify(key_hashes)
        self._accounts.save_uses()

    def _used(self, key_hash: str, principal: Principal) -> Principal:
        self._accounts.keys_used[key_hash] = time.time_ns()
        return principal

    def _recall(self, key_hash: str, tenant_id: str | None, dataset_id: str | None) -> Principal | None:
        grant = self._trusted(key_hash)
        try:
            return self._used(key_hash, principal_of(grant, tenant_id, dataset_id)) if grant else None
        except SignalDBError:
            return None  # The dataset may have been created since.

    def _trusted(self, key_hash: str) -> Grant | None:
        if (verified := self._verified.get(key_hash)) is None:
            return None
        if self._accounts.processors_changed.get(verified.grant.internal_tenant_id, 0) >= verified.read_ns:
            return None  # Not even in an outage: these processors are known to be out of date.
        if self._accounts.keys_changed.get(key_hash, 0) >= verified.read_ns:
            return None
        now = self._clock()
        if now >= self._down_from:
            return verified.grant if now - verified.at < OUTAGE_SECONDS else None
        is_fresh = now - verified.at < FRESH_SECONDS and verified.changes == self._accounts.changes
        return verified.grant if is_fresh else None

    def _verify(self, key_hashes: list[str]) -> dict[str, Grant]:
        started, changes, read_ns = self._clock(), self._accounts.changes, time.monotonic_ns()
        with self._lock:
            self._down_from = min(self._down_from, started + _SILENT_SECONDS)
        try:
            grants = self._accounts.grants(key_hashes)
        except Exception as error:
            self._down_from = started if isinstance(error, Unavailable) else math.inf
            raise
        with self._lock:
            self._down_from = math.inf
            for key_hash in key_hashes:
                if key_hash in grants and grants[key_hash].member is None:
                    self._verified[key_hash] = _Verified(grants[key_hash], started, changes, read_ns)
                else:
                    self._verified.pop(key_hash, None)
            while len(self._verified) > _MAX_KEYS:
                del self._verified[next(iter(self._verified))]
        return grants


def checked_id(kind: str, value: str | None) -> str | None:
    value = (value or "").strip()
    if value and not _ID.match(value):
        raise BadData(f"a {kind} id is 1 to 64 letters, digits, `_` or `-`")
    return value or None


def principal_of(grant: Grant, tenant_id: str | None, dataset_id: str | None) -> Principal:
    if ended := grant.why_ended():
        raise Unauthorized(ended)
    tenant, confined, member = grant.tenant, grant.dataset_ids, grant.member
    if tenant_id not in (None, tenant.id):
        raise Forbidden(f"this API key does not belong to the tenant {tenant_id}")
    if dataset_id is None:
        dataset_id = confined[0] if confined and len(confined) == 1 else tenant.default_dataset
    if dataset_id not in grant.dataset_keys or (confined and dataset_id not in confined):
        raise Forbidden(f"the dataset {dataset_id} does not exist, or this API key may not use it")
    return Principal(
        actor=grant.actor,
        dataset_key=grant.dataset_keys[dataset_id],
        tenant_id=tenant.id,
        dataset_id=dataset_id,
        scopes=grant.scopes,
        member_id=member.id if member else None,
        role=member.role if member else None,
        is_whole_member=grant.is_whole_member,
        dataset_ids=tuple(confined) if confined else None,
        records_per_second=tenant.records_per_second,
        processors=applying_to(grant.processors, dataset_id),
    )
