"""What a tool is, and the arguments that tools share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from mcp import types
from pydantic import Field, TypeAdapter, ValidationError, WithJsonSchema
from pydantic.json_schema import GenerateJsonSchema

from signaldb_core.errors import BadData, Problem
from signaldb_core.models.base import Request, Text
from signaldb_core.models.query import choices
from signaldb_query.mcp.truncation import DEFAULT_BYTES, MAX_BYTES, Page, Rest
from signaldb_query.operations.context import Context, Permission

# The server's instructions describe the arguments that many tools share, so that each tool need not.
Limit = Annotated[int, Field(ge=0, le=500)]
Offset = Annotated[int, Field(ge=0, le=10**9)]
Start = Annotated[Text, Field(alias="from")]
End = Annotated[Text, Field(alias="to")]


class Arguments(Request):
    """What every tool takes. Each tool adds its own arguments in a subclass."""

    tenant: Text | None = None
    dataset: Text | None = None
    max_bytes: int = Field(DEFAULT_BYTES, ge=5_000, le=MAX_BYTES)


# For an argument whose full schema would take kilobytes. It is checked in full all the same.
AS_OBJECT = WithJsonSchema({"type": "object"})
# Of an input schema. A limit may be 0.
_KEPT_WORDS = ("type", "description", "enum", "const", "default", "required")
_LIMITS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "pattern"),
)


class _Brief(GenerateJsonSchema):
    """Titles only repeat the names, and a model pays for each word."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _lean(schema: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """What a model needs to make a call. An optional argument is left out, so it need not allow null."""
    if "$ref" in schema:
        named = shared[schema["$ref"].rpartition("/")[2]]
        return _lean({key: value for key, value in named.items() if key != "description"}, shared)
    lean = {key: schema[key] for key in _KEPT_WORDS if schema.get(key)}
    lean |= {key: schema[key] for key in _LIMITS if key in schema}
    if forms := [_lean(each, shared) for each in schema.get("anyOf", ()) if each != {"type": "null"}]:
        lean = (forms[0] if len(forms) == 1 else {"anyOf": forms}) | lean
    if "items" in schema:
        lean["items"] = _lean(schema["items"], shared)
    if "properties" in schema:
        lean["properties"] = {name: _lean(each, shared) for name, each in schema["properties"].items()}
    return lean


@dataclass(frozen=True, kw_only=True)
class Tool:
    """The function's name and docstring are the tool's, and its second parameter gives the arguments."""

    run: Callable[[Context, Any], Page]
    title: str
    answer: Any
    permission: Permission  # To see and call it. The operation behind it may ask for more.
    effect: Literal["reads", "adds", "destroys"]
    repeatable: bool

    @property
    def name(self) -> str:
        return self.run.__name__

    @cached_property
    def arguments(self) -> type[Arguments]:
        _, given = inspect.signature(self.run).parameters.values()
        model: type[Arguments] = given.annotation
        return model

    @cached_property
    def listing(self) -> types.Tool:
        takes = self.arguments.model_json_schema(schema_generator=_Brief)
        gives, rest = (
            TypeAdapter(each).json_schema(mode="serialization", schema_generator=_Brief)
            for each in (self.answer, Rest)
        )
        return types.Tool(
            name=self.name,
            title=self.title,
            description=inspect.getdoc(self.run),
            input_schema=_lean(takes | {"description": None}, takes.get("$defs", {})),
            output_schema=gives
            | {"type": "object", "properties": gives.get("properties", {}) | rest["properties"]},
            annotations=types.ToolAnnotations(
                read_only_hint=self.effect == "reads",
                destructive_hint=self.effect == "destroys",
                idempotent_hint=self.repeatable,
                open_world_hint=False,
            ),
        )

    def read(self, given: dict[str, Any]) -> Arguments:
        known = [field.alias or name for name, field in self.arguments.model_fields.items()]
        if unknown := [name for name in given if name not in known]:
            raise BadData(f"{self.name} has no argument {unknown[0][:60]!r}: use {choices(known)}")
        try:
            return self.arguments.model_validate(given)
        except ValidationError as error:
            problems = [
                Problem(
                    column=".".join(map(str, each["loc"]))[:200] or "arguments",
                    reason=each["msg"].removeprefix("Value error, "),
                )
                for each in error.errors(include_input=False)[:20]
            ]
        raise BadData(f"`{problems[0].column}`: {problems[0].reason}", details=problems)


def tool(
    title: str,
    answer: Any,
    permission: Permission,
    *,
    effect: Literal["reads", "adds", "destroys"] = "reads",
    repeatable: bool = True,
) -> Callable[[Callable[[Context, Any], Page]], Tool]:
    return lambda run: Tool(
        run=run, title=title, answer=answer, permission=permission, effect=effect, repeatable=repeatable
    )
