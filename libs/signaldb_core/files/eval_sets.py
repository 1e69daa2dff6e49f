"""Eval sets as files: JSONL with one case on each line, or a whole set as JSON or YAML."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from pathlib import PurePath
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData, Invalid, Problem, SignalDBError
from signaldb_core.files import json_text
from signaldb_core.files.content import Content
from signaldb_core.files.options import LOCAL_LIMITS, ReadOptions, format_of_name
from signaldb_core.files.problems import MAX_LISTED, in_brief, quoted
from signaldb_core.models.eval_sets import MAX_CASES, CaseSource, EvalCase
from signaldb_core.text import clean

_Model = TypeVar("_Model", bound=BaseModel)

_CASE_FIELDS = ", ".join(field.name for field in fields(Case))
_UNQUOTED = re.compile(r"(true|false|-?(0|[1-9][0-9]{0,17})(\.(0|[0-9]*[1-9]))?)\Z")
_ANY_JSON = ("input", "expected", "reference", "metadata")
# Each value may become a problem, which takes far more memory.
_MAX_VALUES = 500_000
_LIMITS = replace(LOCAL_LIMITS, json_values=_MAX_VALUES)
_MAX_PROBLEMS = 100_000


def read_cases(data: bytes, *, encoding: str | None = None) -> list[EvalCase]:
    """Read JSONL. Any bad line refuses the file: `BadData` if some line is not JSON, else `Invalid`."""
    cases, problems = list[EvalCase](), list[Problem]()
    lines: dict[str, int] = {}
    kind: type[SignalDBError] = Invalid
    text = Content(data, ReadOptions(encoding=encoding), _LIMITS).json_lines
    for count, (line, row) in enumerate(json_text.objects(text, _LIMITS), 1):
        if len(problems) > _MAX_PROBLEMS:
            break
        if count > MAX_CASES:
            problems.append(Problem(row=line, reason=f"a set holds at most {MAX_CASES:,} cases"))
            break
        if isinstance(row, Problem):
            problems.append(row)
            kind = BadData
            continue
        try:
            case = EvalCase.model_validate({"source": CaseSource(kind="upload")} | _as_typed(row))
        except ValidationError as error:
            problems += _problems(error, line, f"a case has only {_CASE_FIELDS}")
            continue
        if (first := lines.setdefault(case.id, line)) != line:
            problems.append(
                Problem(row=line, column="id", reason=f"{quoted(case.id)} is also on line {first}")
            )
        cases.append(case)
    if problems:
        raise _refusal(kind, problems)
    if not cases:
        raise Invalid("invalid cases file: it holds no case")
    return cases


def write_cases(cases: Iterable[EvalCase]) -> Iterator[bytes]:
    """JSONL that `read_cases` reads back as the same cases."""
    for case in cases:
        yield case.model_dump_json().encode() + b"\n"


def read_set_file(data: bytes, file_name: str, *, encoding: str | None = None) -> dict[str, Any]:
    """The fields that a JSONL, JSON or YAML file gives of a set, for `checked`. A list is its `cases`."""
    content = Content(data, ReadOptions(encoding=encoding), _LIMITS)
    extension, hint = PurePath(file_name).suffix.lower(), format_of_name(file_name)
    if extension in (".csv", ".tsv", ".xlsx"):
        table = "a workbook" if extension == ".xlsx" else "CSV"
        raise BadData(
            f"a set is read from JSONL, JSON or YAML, not {table}: write one case on each line, as JSON"
        )
    if content.first_object.keys() & {"id", "input"} or (
        hint == "jsonl" and "cases" not in content.first_object
    ):
        return {"cases": read_cases(data, encoding=encoding)}
    is_json = extension == ".json" or (extension not in (".yaml", ".yml") and content.starts_with(b"{", b"["))
    try:
        document = parse_document(content.text, is_json=is_json, loader=_SetLoader)
    except json_text.BadJson as error:
        raise _refusal(BadData, [Problem(row=error.line, reason=str(error))]) from None
    if isinstance(document, list):
        document = {"cases": document}
    if not isinstance(document, dict):
        raise Invalid("invalid cases file: it must hold `cases`, or be a list of cases")
    if isinstance(cases := document.get("cases"), list):
        document["cases"] = [
            _as_typed(case, is_yaml=not is_json) if isinstance(case, dict) else case for case in cases
        ]
    return {name: _outermost(value) for name, value in document.items() if value is not None}


def parse_document(text: bytes, *, is_json: bool, loader: "type[_TextLoader] | None" = None) -> object:
    """Raises `BadJson` for faulty YAML too."""
    try:
        return json_text.parse(text) if is_json else yaml.load(text, loader or _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise json_text.BadJson(f"not valid YAML: {error.problem}", line) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise json_text.BadJson(f"not valid YAML: {str(error).splitlines()[0]}") from None


def checked(model: type[_Model], given: object) -> _Model:
    """As `model_validate`, with an error fit to show."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise _refusal(Invalid, list(_problems(error, None, "there is no such field")), "") from None


class _TextLoader(yaml.SafeLoader):
    """Every value is text, so `no`, `007` and `1.10` stay as they were written."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [resolver for resolver in resolvers if resolver[0].endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """A forgotten `-` repeats a case's keys, and PyYAML would silently drop the case before it."""
        mapping, seen = super().compose_mapping_node(anchor), set()
        for key, _ in mapping.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    twice = f"{quoted(key.value)} is given twice"
                    raise yaml.MarkedYAMLError(problem=twice, problem_mark=key.start_mark)
                seen.add(key.value)
        return mapping


class _Unquoted(str):
    """In YAML, what JSON would read as a number, true or false, and write the same again."""


class _SetLoader(_TextLoader):
    """Marks those, which are text as a case's own fields, and typed within its objects and lists."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Each alias counts in full, since a few lines of them could stand for more than fits in memory."""
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        sizes: dict[int, int] = self.__dict__.setdefault("_sizes", {})
        if isinstance(node, yaml.CollectionNode) and not is_alias:
            is_mapping = isinstance(node, yaml.MappingNode)
            children = [each for pair in node.value for each in pair] if is_mapping else node.value
            # A collection that has no size yet is one that this node is within.
            sizes[id(node)] = 1 + sum(
                1 + len(child.value) // 256
                if isinstance(child, yaml.ScalarNode)
                else sizes.get(id(child), _MAX_VALUES)
                for child in children
            )
            if sizes[id(node)] > _MAX_VALUES:
                problem = f"it holds over {_MAX_VALUES:,} values"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return node


_SetLoader.add_implicit_resolver("!unquoted", _UNQUOTED, list("tf-0123456789"))
_SetLoader.add_constructor(
    "!unquoted", lambda _, node: _Unquoted(node.value) if _UNQUOTED.match(str(node.value)) else node.value
)


def _as_typed(case: dict[str, Any], *, is_yaml: bool = False) -> dict[str, Any]:
    """Data frames write null for an empty cell."""
    given = {name: value for name, value in case.items() if value is not None}
    if not is_yaml:
        return given
    return {
        name: _within(json_text.shallow(value))
        if name in _ANY_JSON and not isinstance(value, str)
        else _outermost(value)
        for name, value in given.items()
    }


def _outermost(value: Any) -> Any:
    return str(value) if isinstance(value, _Unquoted) else value


def _within(value: Any) -> Any:
    if isinstance(value, dict):
        return {_outermost(key): _within(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_within, value))
    return json.loads(value) if isinstance(value, _Unquoted) else value


def _problems(error: ValidationError, line: int | None, unknown: str) -> Iterator[Problem]:
    for fault in error.errors(include_url=False, include_input=False):
        reasons = {"missing": "required", "extra_forbidden": unknown}
        yield Problem(
            row=line,
            column=clean(".".join(map(str, fault["loc"]))[:200]) or None,
            reason=reasons.get(fault["type"], fault["msg"].removeprefix("Value error, ")),
        )


def _refusal(
    kind: type[SignalDBError], problems: list[Problem], lead: str = "invalid cases file: "
) -> SignalDBError:
    return kind(lead + in_brief(problems, len(problems), "line"), details=problems[:MAX_LISTED])
