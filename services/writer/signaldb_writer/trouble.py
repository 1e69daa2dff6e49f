"""Why commits fail, in words that any tenant, or anyone who asks `/readyz`, may read."""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from signaldb_writer import metrics


@dataclass(frozen=True, slots=True)
class FailureKind:
    """A kind of failure. It is known by the names of a driver's errors, or by words in their messages."""

    code: str
    text: str
    remedy: str  # For the operator.
    signs: tuple[str, ...] = ()


DISK_FULL = FailureKind(
    "disk_full",
    "the store's disk is full",
    "free some space",
    ("DiskFull", "No space left on device", "Disk quota exceeded"),
)
_OTHER = FailureKind("other", "the store fails to commit", "see the error")
_CAUSES = (
    DISK_FULL,
    FailureKind(
        "out_of_memory",
        "the store is out of memory",
        "raise duckdb_memory_bytes, or give Postgres more",
        ("OutOfMemory", "MemoryError"),
    ),
    FailureKind(
        "read_only",
        "the store is read-only",
        "point database_url at the primary",
        ("ReadOnlySqlTransaction", "Read-only file system"),
    ),
    FailureKind(
        "denied", "the store denies the writer access", "check its rights", ("InsufficientPrivilege",)
    ),
    FailureKind(
        "no_connections",
        "the store has no connection to spare",
        "raise Postgres's max_connections",
        ("TooManyConnections", "too many clients", "connection slots are reserved", "max_client_conn"),
    ),
    FailureKind("disk_error", "the store's disk fails", "check the disk", ("IOException", "IoError")),
    FailureKind(
        "unreachable",
        "the store is not answering",
        "check the database and the network",
        ("psycopg.OperationalError", "psycopg.InterfaceError", "ConnectionTimeout", "Shutdown"),
    ),
)

_log = logging.getLogger(__name__)


def cause_of(error: BaseException) -> FailureKind:
    said = " ".join(f"{type(each).__module__}.{type(each).__name__} {each}" for each in _chain(error))
    return next((cause for cause in _CAUSES if any(sign in said for sign in cause.signs)), _OTHER)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


class Troubles:
    """Whose commits are failing. One thread tells it, and any may ask."""

    def __init__(self) -> None:
        # The cause, and since when, by tenant; under None for all of them.
        self._failing: dict[int | None, tuple[FailureKind, float]] = {}
        for cause in (*_CAUSES, _OTHER):
            metrics.FAILING_SECONDS.labels(cause.code).set_function(partial(self._seconds, cause))

    def note(self, tenant: int | None, error: BaseException) -> FailureKind:
        metrics.COMMIT_FAILURES.inc()
        cause = cause_of(error)
        if all(known is not cause for known, _ in self._failing.values()):
            message = f"cannot commit, as {cause.text}: {cause.remedy}. Batches wait in the log"
            _log.error(message, exc_info=error, extra={"cause": cause.code})
        _, since = self._failing.get(tenant, (cause, time.monotonic()))
        self._failing = self._failing | {tenant: (cause, since)}
        return cause

    def clear(self, tenants: Iterable[int | None]) -> None:
        if self._failing:
            well = {None, *tenants}
            self._failing = {tenant: each for tenant, each in self._failing.items() if tenant not in well}
            if not self._failing:
                _log.info("committing again")

    def text(self, tenant: int | None = None) -> str | None:
        """What keeps this tenant's batches from being stored, or anyone's."""
        causes = (
            cause for whose, (cause, _) in self._failing.items() if tenant is None or whose in (None, tenant)
        )
        return next((cause.text for cause in causes), None)

    def _seconds(self, cause: FailureKind) -> float:
        starts = [since for known, since in self._failing.values() if known is cause]
        return time.monotonic() - min(starts) if starts else 0
