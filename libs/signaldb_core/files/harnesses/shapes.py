"""Checking that a harness's JSON has the shape that its reader expects."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from signaldb_core.errors import BadData, Problem
from signaldb_core.files import json_text
from signaldb_core.files.content import Content
from signaldb_core.files.problems import invalid, quoted, refusal

_T = TypeVar("_T")
# Stops at the first bad item: a million errors would take a long time to gather.
Items = Annotated[list[_T], Field(fail_fast=True)]
Entries = Annotated[dict[str, _T], Field(fail_fast=True)]


class Shape(BaseModel):
    """The fields that we read. Harnesses add others freely."""

    model_config = ConfigDict(defer_build=True)


class CamelShape(Shape):
    """For a harness that spells its keys `likeThis`."""

    model_config = ConfigDict(alias_generator=to_camel)


_S = TypeVar("_S", bound=Shape)


def shaped(shape: type[_S], value: object, what: str, line: int | None = None) -> _S:
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_input=False, include_context=False)[0]
        where = quoted(".".join(map(str, fault["loc"]))) if fault["loc"] else "its top level"
        why = "should be an object" if fault["type"] == "model_type" else fault["msg"].lower()
        raise invalid([Problem(row=line, reason=f"not {what}: {where}: {why}")]) from None


def shaped_lines(shape: type[_S], content: Content, what: str) -> Iterator[_S]:
    for line, row in json_text.objects(content.json_lines, content.limits):
        if isinstance(row, Problem):
            raise invalid([row])
        yield shaped(shape, row, what, line)


def dig(value: Any, *keys: str) -> Any:
    """Follow keys through objects whose shape is the user's own. None where they lead nowhere."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def require_version(found: object, known: int, what: str) -> None:
    """Call before `shaped`, since another version may have another shape. A minor version only adds."""
    if isinstance(found, int | float | str) and str(found).partition(".")[0] != str(known):
        raise refusal(f"it is {what} of version {quoted(found)}, and this program reads version {known}")


def choose_system(systems: Mapping[str, _T], wanted: str | None) -> tuple[str, _T]:
    """A run is one system's results, so a file that holds several needs a choice: by name or number."""
    names = list(systems)
    if not names:
        raise refusal("it holds no results")
    if wanted is None and len(names) == 1:
        wanted = names[0]
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    if wanted is not None and (name := wanted if wanted in systems else by_number.get(wanted)) is not None:
        return name, systems[name]
    choices = ", ".join(f"{number} {quoted(name)}" for number, name in list(by_number.items())[:20])
    fault = f"holds {len(names)} systems" if wanted is None else f"has no system {quoted(wanted)}"
    raise BadData(
        f"the file {fault}: choose one with --system, by name or number: {choices}",
        details=[Problem(column="system", reason=name) for name in names[:100]],
    )
