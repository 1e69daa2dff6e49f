"""Processors, which rewrite a tenant's records before they are stored."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from signaldb_core.models.accounts import ID_PATTERN
from signaldb_core.models.base import Answer, Moment, Omittable, Request, StatementError, Text
from signaldb_core.redaction.patterns import KINDS, Kind

NAME_PATTERN = r"^[a-z0-9][a-z0-9-]{0,62}$"
MAX_PROCESSORS = 100
MAX_STATEMENTS = 500  # In all of a tenant's processors.
MAX_FIELDS = 200  # Likewise.
MAX_PAYLOAD_BYTES = 1 << 20
APPLIES_WITHIN_SECONDS = 30

Signal = Literal["traces", "logs", "metrics"]
Statements = Annotated[list[Text], Field(max_length=MAX_STATEMENTS)]


def _checked_field(name: str) -> str:
    if not any(map(str.isalnum, name)) or not name.isprintable() or set(name) & set('"\\*'):
        raise ValueError("a field is a key's name, such as `phone`, without quotes, `\\` or `*`")
    return name.strip()


FieldName = Annotated[str, Field(max_length=128), AfterValidator(_checked_field)]


class Redact(Request):
    """What the ready-made processor is to remove."""

    kinds: list[Kind] = Field(default=list(KINDS), max_length=20, description="What to find by its look.")
    fields: list[FieldName] = Field(
        default=[], max_length=MAX_FIELDS, description="Keys whose whole value goes, at any depth."
    )

    @model_validator(mode="after")
    def _finds_something(self) -> Self:
        if not self.kinds and not self.fields:
            raise ValueError("give at least one kind or field")
        return self


class ProcessorSpec(Request):
    """Either OTTL `statements` for one `signal`, or `redact`, which covers all that is stored."""

    name: str = Field(pattern=NAME_PATTERN)
    signal: Literal[Signal, "all"] = "all"
    statements: Statements = []
    redact: Omittable[Redact | None] = None
    dataset: Omittable[str | None] = Field(default=None, pattern=ID_PATTERN, description="Else every one.")
    enabled: bool = True
    priority: int = Field(default=100, ge=-(2**31), lt=2**31, description="The lowest runs first.")
    error_mode: Literal["ignore", "silent", "propagate"] = "ignore"
    description: Omittable[Annotated[Text, Field(max_length=4096)] | None] = None

    @model_validator(mode="before")
    @classmethod
    def _takes_an_answer_back(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        read_only = Processor.model_fields.keys() - cls.model_fields.keys()
        return {name: value for name, value in given.items() if name not in read_only}

    @model_validator(mode="after")
    def _is_of_one_sort(self) -> Self:
        if self.redact and (self.statements or self.signal != "all"):
            raise ValueError("`redact` covers every signal, and takes neither `signal` nor `statements`")
        if not self.redact and (not self.statements or self.signal == "all"):
            raise ValueError("give `statements` and their `signal` (traces, logs or metrics), or `redact`")
        return self


class Redacted(Answer):
    """What a stored ready-made processor removes."""

    kinds: list[str]
    fields: list[str]


class Processor(Answer):
    """A stored processor."""

    name: str
    signal: str
    statements: list[str]
    redact: Omittable[Redacted | None] = None
    dataset: Omittable[str | None] = None
    enabled: bool
    priority: int
    error_mode: str
    description: Omittable[str | None] = None
    tenant_id: str
    created_at: Moment
    updated_at: Moment
    # This server cannot run an `invalid` one, so it refuses the data that it would apply to.
    status: Literal["ok", "invalid"]
    applies_within_seconds: Omittable[int | None] = None


class ProcessorList(Answer):
    """A tenant's processors, in the order in which they run."""

    processors: list[Processor]


class StatementsToValidate(Request):
    """OTTL statements to check without storing them."""

    signal: Signal
    statements: Statements


class Validation(Answer):
    """The statements are valid if there are no `errors`."""

    errors: Omittable[list[StatementError]] = []


class ProcessorTest(Request):
    """An export to run processors on, without storing it."""

    signal: Signal
    payload: dict[str, Any] = Field(description="An OTLP/JSON export, up to 1 MiB.")
    dataset: Omittable[str | None] = Field(default=None, pattern=ID_PATTERN)
    processors: Omittable[Annotated[list[ProcessorSpec], Field(max_length=MAX_PROCESSORS)] | None] = Field(
        default=None, description="Run these instead of the stored ones."
    )


class StatementOutcome(Answer):
    """What one statement did to the sample."""

    processor: str
    index: int
    matched: int = Field(description="Records that met its condition; for `redact`, those that it changed.")
    errors: int
    first_error: Omittable[str | None] = None


class ProcessorTestResult(Answer):
    """The sample as it would have been stored."""

    payload: dict[str, Any]
    statements: list[StatementOutcome]
