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

    def __init__(
        self, message: str, *, details: Sequence[Problem] = (), retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.fault = message  # The message without any remedy.
        self.details = tuple(details)
        self.retry_after = retry_after


class BadData(SignalDBError):
    """The request or file cannot be read."""

    status, error_type = 400, "bad_data"


class Unauthorized(SignalDBError):
    """The key is missing or unknown."""

    status, error_type = 401, "unauthorized"


class Forbidden(SignalDBError):
    """The key is known, but may not do this."""

    status, error_type = 403, "forbidden"


class NotFound(SignalDBError):
    """There is no such thing in the caller's dataset."""

    status, error_type = 404, "not_found"


class Conflict(SignalDBError):
    """The request clashes with what is already stored."""

    status, error_type = 409, "conflict"


class TooLarge(SignalDBError):
    """The body or file is over a size limit."""

    status, error_type = 413, "payload_too_large"


class Invalid(SignalDBError):
    """The request can be read, but a value in it is not allowed."""

    status, error_type = 422, "invalid"


class ResourceLimit(SignalDBError):
    """Answering would take more than one request may use."""

    status, error_type = 422, "resource_limit"


class RateLimited(SignalDBError):
    """The tenant is over its rate, and may try again later."""

    status, error_type = 429, "rate_limited"


class Unavailable(SignalDBError):
    """Nothing is wrong with the request: send it again."""

    status, error_type = 503, "unavailable"

    def __init__(
        self, message: str, *, details: Sequence[Problem] = (), retry_after: float | None = 2
    ) -> None:
        super().__init__(message, details=details, retry_after=retry_after)


class TimedOut(SignalDBError):
    """The work did not end within its time limit."""

    status, error_type = 504, "timeout"


class CannotStart(SignalDBError):
    """A setting, port, folder or store stops the program from starting. Nothing was changed."""
