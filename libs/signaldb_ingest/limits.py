"""The limits that keep one OTLP export's time and memory bounded, and its tally against them."""

from contextvars import ContextVar

from signaldb_core.errors import TooLarge
from signaldb_core.records.batch import Rejection
from signaldb_core.text import clean

MAX_RECORDS = 100_000  # Log records, or spans with their events and links.
MAX_ORIGINS = 20_000  # Resources and scopes.
MAX_VALUES = 2_000_000  # Attributes, and the items nested in them.
MAX_JSON_CONTAINERS = 1_000_000  # Objects and arrays. An attribute takes two.
MAX_GROWTH_BYTES = 64 << 20  # What escapes and inherited identity may add to the body's size.
MAX_RECORD_VALUES = 100_000
MAX_RECORD_TEXT_BYTES = 16 << 20  # Once long values are cut, and escaped as JSON.
MAX_DEPTH = 24  # Arrays and maps within one value.

# Set while a request is read for a dataset with processors.
values_hidden = ContextVar("values_hidden", default=False)


class Refused(Exception):
    """One record cannot be stored. Its neighbours can."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def too_deep() -> Refused:
    return Refused("too_deep", f"a value is nested more than {MAX_DEPTH} deep")


def too_many_values() -> Refused:
    return Refused("record_too_large", f"a record holds more than {MAX_RECORD_VALUES:,} values")


def too_much(what: str) -> TooLarge:
    return TooLarge(f"the export holds more than {what}: send smaller batches")


def quoted(value: object) -> str:
    """Show a sender's value in a message: short, and on one line."""
    if values_hidden.get():
        return "(hidden)"
    return repr(clean(value[:40])) if isinstance(value, str) else repr(value)[:40]


class Tally:
    """What one export has used, and what was refused or altered in it."""

    def __init__(self) -> None:
        self.rejected = 0
        self._records = self._origins = self._values = 0
        self._counts: dict[str, int] = {}
        self._first_details: dict[str, str] = {}

    def add_records(self, count: int) -> None:
        self._records += count
        if self._records > MAX_RECORDS:
            raise too_much(f"{MAX_RECORDS:,} records")

    def add_origin(self) -> None:
        self._origins += 1
        if self._origins > MAX_ORIGINS:
            raise too_much(f"{MAX_ORIGINS:,} resources and scopes")

    def add_values(self, count: int) -> None:
        self._values += count
        if self._values > MAX_VALUES:
            raise too_much(f"{MAX_VALUES:,} values")

    def note(self, reason: str, detail: str, count: int = 1) -> None:
        """Report something about records that are stored all the same."""
        self._counts[reason] = self._counts.get(reason, 0) + count
        self._first_details.setdefault(reason, detail)

    def reject(self, refusal: Refused, count: int = 1) -> None:
        self.rejected += count
        self.note(refusal.reason, str(refusal), count)

    def rejections(self) -> tuple[Rejection, ...]:
        if not self._counts:
            return ()
        return tuple(
            Rejection(reason=reason, detail=self._first_details[reason], count=count)
            for reason, count in sorted(self._counts.items())
            if count
        )
