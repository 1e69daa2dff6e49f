"""What all API shapes have in common."""

from datetime import datetime
from typing import Annotated, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
    model_validator,
)

from signaldb_core.text import clean

_T = TypeVar("_T")
_MAX_FIELDS = 100

Verdict = Literal["pass", "fail"]
Direction = Literal["higher", "lower", "neutral"]

# A field that answers leave out when it is empty.
Omittable = Annotated[_T, Field(exclude_if=lambda value: value is None or value == [])]


def _rfc3339(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


Moment = Annotated[
    datetime,
    PlainSerializer(_rfc3339, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


# Text from a request that reaches the store, which cannot hold NUL or half an emoji.
Text = Annotated[str, AfterValidator(clean)]


class Answer(BaseModel):
    """Unknown fields are ignored, so that an older client can read a newer server."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, defer_build=True)


class Request(BaseModel):
    """Unknown fields are refused, so that a misspelt one is not silently dropped."""

    model_config = ConfigDict(
        validate_by_name=True, serialize_by_alias=True, extra="forbid", allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, given: object) -> object:
        # Else each unknown one becomes an error of its own, and a flood of them takes seconds.
        if isinstance(given, dict) and len(given) > _MAX_FIELDS:
            raise ValueError(f"has {len(given):,} fields, nearly all of them unknown")
        return given


class Window(Answer):
    """A time range, as the request gave it."""

    start: str = Field(alias="from")
    end: str = Field(alias="to")


class Link(Answer):
    """Where a related request goes."""

    href: str
    method: Omittable[str | None] = None


class ErrorDetail(Answer):
    """One fault in a file, and where it is."""

    row: Omittable[int | None] = None
    column: Omittable[str | None] = None
    reason: str


class StatementError(Answer):
    """One fault in a processor's statement, and where it is."""

    statement: int = Field(description="Its index, from 0.")
    column: Omittable[int | None] = Field(default=None, description="From 1.")
    message: str


class ErrorBody(Answer):
    """The body of every refusal."""

    status: Literal["error"] = "error"
    error_type: str = Field(alias="errorType")
    error: str
    retry_after_ms: Omittable[int | None] = Field(default=None, alias="retryAfterMs")
    details: Omittable[list[ErrorDetail]] = []
    errors: Omittable[list[StatementError]] = []  # Of a processor that does not compile.
