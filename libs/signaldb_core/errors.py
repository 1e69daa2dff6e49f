"""Every refusal that a user can meet. Transports turn these into a status in one place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    """One fault in a file or document. `row` is the line that it starts on."""

    reason: str
    row: int | None = None
    column: str | None = None


class SignalDBError(Exception):
    """Its message is one line that names the cause, fit to show to a user."""

    status: ClassVar[int] = 500
    error_type: ClassVar[str] = "internal"

    def __init_subclass__(cls, status: int | None = None, error_type: str | None = None) -> None:
        cls.status, cls.error_type = status or cls.status, error_type or cls.error_type

    def __init__(
        self, message: str, *, details: Sequence[Problem] = (), retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.fault = message  # The message without any remedy.
        self.details = tuple(details)
        self.retry_after = retry_after


class BadData(SignalDBError, status=400, error_type="bad_data"):
    """The request or file cannot be read."""


class Unauthorized(SignalDBError, status=401, error_type="unauthorized"):
    """The key is missing or unknown."""


class Forbidden(SignalDBError, status=403, error_type="forbidden"):
    """The key is known, but may not do this."""


class NotFound(SignalDBError, status=404, error_type="not_found"):
    """There is no such thing in the caller's dataset."""


class Conflict(SignalDBError, status=409, error_type="conflict"):
    """The request clashes with what is already stored."""


class TooLarge(SignalDBError, status=413, error_type="payload_too_large"):
    """The body or file is over a size limit."""


class Invalid(SignalDBError, status=422, error_type="invalid"):
    """The request can be read, but a value in it is not allowed."""


class ResourceLimit(SignalDBError, status=422, error_type="resource_limit"):
    """Answering would take more than one request may use."""


class RateLimited(SignalDBError, status=429, error_type="rate_limited"):
    """The tenant is over its rate, and may try again later."""


class Unavailable(SignalDBError, status=503, error_type="unavailable"):
    """Nothing is wrong with the request: send it again."""

    def __init__(
        self, message: str, *, details: Sequence[Problem] = (), retry_after: float | None = 2
    ) -> None:
        super().__init__(message, details=details, retry_after=retry_after)


class TimedOut(SignalDBError, status=504, error_type="timeout"):
    """The work did not end within its time limit."""


class CannotStart(SignalDBError):
    """A setting, port, folder or store stops the program from starting. Nothing was changed."""
