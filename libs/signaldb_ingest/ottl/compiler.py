"""Turns a statement's tree into Python functions, refusing all that can be known to be wrong."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from signaldb_ingest import attributes as known
from signaldb_ingest.ottl import paths, patterns
from signaldb_ingest.ottl.functions import CONDITIONS, CONVERTERS, EDITORS, Function
from signaldb_ingest.ottl.runtime import Failure, Getter, Subject
from signaldb_ingest.ottl.syntax import BadStatement, Node, parse, unknown, unquote

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MAX_LIST_CHARACTERS = 4 << 20
_MAPS = "attributes, resource.attributes or instrumentation_scope.attributes"


@dataclass(frozen=True, slots=True)
class Statement:
    """Either function may raise `Failure`, having changed nothing."""

    applies: Getter
    edit: Callable[[Subject], object]
    edits_origin: bool


def compile_statement(text: str, signal: str) -> Statement:
    """Raises `BadStatement`."""
    call, *condition = parse(text).children
    compiler = _Compiler(signal)
    editor, arguments = compiler.call(call, EDITORS, "editor")
    return Statement(
        applies=compiler.condition(condition[0]) if condition else lambda _: True,
        edit=lambda subject: editor(subject, *arguments),
        edits_origin=arguments[0].in_origin,
    )


class _Compiler:
    def __init__(self, signal: str) -> None:
        self._signal = signal

    def call(self, node: Node, choices: dict[str, Function], what: str) -> tuple[Any, list[Any]]:
        name, *given = node.children
        if name not in choices:
            raise unknown(what, name, choices, node)
        kinds = choices[name].parameters.split()
        required = sum(not kind.endswith("?") for kind in kinds)
        if len(given) < required or (len(given) > len(kinds) and not kinds[-1].startswith("keys")):
            raise BadStatement(f"wrong number of arguments: write {name}({', '.join(kinds)})", node)
        arguments: list[Any] = []
        for index, (kind, each) in enumerate(zip(kinds, given, strict=False)):
            if kind.startswith("keys"):
                listed = (key.children if key.data == "list" else [key] for key in given[index:])
                arguments.append(frozenset(_string(key, "key") for keys in listed for key in keys))
            elif kind == "value":
                arguments.append(self._value(each, whole_map=name == "Len"))
            else:
                arguments.append(self._fixed(kind, each, arguments))
        return choices[name].run, arguments

    def _fixed(self, kind: str, node: Node, earlier: list[Any]) -> Any:
        """An argument that is the same for every record."""
        if kind in ("target", "map"):
            path = paths.resolve(node, self._signal) if node.data == "path" else None
            if path is None or path.is_map != (kind == "map"):
                wanted = _MAPS if kind == "map" else 'the path of one value, such as attributes["key"]'
                raise BadStatement(f"expected {wanted}", node)
            return path
        if kind == "count":
            if node.data != "number" or not node.children[0].isdigit():
                raise BadStatement("expected a whole number, 0 or more", node)
            return _number(node)
        text = _string(node, kind)
        if kind == "mode" and text not in ("key", "value"):
            raise unknown("mode", text, ('"key"', '"value"'), node)
        if kind == "replacement":
            return patterns.template(text, earlier[-1], node)
        if kind in ("regex", "glob"):
            return (patterns.regex if kind == "regex" else patterns.glob)(text, node)
        return text

    def _value(self, node: Node, *, whole_map: bool = False) -> Getter:
        if node.data == "call":
            convert, (first, *rest) = self.call(node, CONVERTERS, "converter")
            for_nil = False if node.children[0] in CONDITIONS else None

            def converted(subject: Subject) -> Any:
                subject.budget.step()
                return for_nil if (value := first(subject)) is None else convert(value, *rest)

            return converted
        if node.data == "list":
            return self._list(node)
        if node.data == "path" and not _is_constant(node):
            path = paths.resolve(node, self._signal)
            if path.is_map and not whole_map:
                raise BadStatement('expected one value, such as attributes["key"], not a whole map', node)
            return path.get
        if node.data == "path":
            constant = paths.CONSTANTS[node.children[0]]
        else:
            constant = _number(node) if node.data == "number" else unquote(node.children[0])
        return lambda _: constant

    def _list(self, node: Node) -> Getter:
        items = [self._value(item) for item in node.children]

        def flat(subject: Subject) -> list[Any]:
            values, size = [], 0
            for item in items:
                # A list or map within it becomes JSON text, so that statements cannot nest without end.
                values.append(known.text(value) if isinstance(value := item(subject), list | dict) else value)
                if (size := size + len(str(values[-1]))) > _MAX_LIST_CHARACTERS:
                    raise Failure(f"a list may hold {_MAX_LIST_CHARACTERS >> 20} MiB")
            return values

        return flat

    def condition(self, node: Node) -> Getter:
        if node.data in ("either", "both"):
            parts, combine = list(map(self.condition, node.children)), any if node.data == "either" else all
            return lambda subject: combine(part(subject) for part in parts)
        if node.data == "negation":
            inner = self.condition(node.children[0])
            return lambda subject: not inner(subject)
        if node.data == "comparison":
            return self._comparison(*node.children)
        value = self._value(node)
        name = node.children[0] if node.data in ("call", "path") else None
        if name not in (*CONDITIONS, "true", "false"):
            raise BadStatement("expected a condition: a comparison, IsMatch, IsString, true or false", node)
        return value

    def _comparison(self, left: Node, sign: str, right: Node) -> Getter:
        first, second, compare = self._value(left), self._value(right), _COMPARISONS[sign]
        equality = sign in ("==", "!=")
        if equality and any(side.data == "path" and side.children == ["nil"] for side in (left, right)):
            return lambda subject: compare(first(subject), second(subject))

        def holds(subject: Subject) -> bool:
            a, b = first(subject), second(subject)
            if a is None or b is None:
                return False
            if type(a) is not type(b) and not (type(a) in (int, float) and type(b) in (int, float)):
                return sign == "!="
            return (equality or not isinstance(a, list | dict)) and bool(compare(a, b))

        return holds


def _is_constant(node: Node) -> bool:
    return len(node.children) == 1 and node.children[0] in paths.CONSTANTS


def _string(node: Node, kind: str) -> str:
    if node.data != "string":
        raise BadStatement(f'expected the {kind} as a "string"', node)
    return unquote(node.children[0])


def _number(node: Node) -> int | float:
    text = node.children[0]
    number = int(text) if text.lstrip("+-").isdigit() else float(text)
    if not (-(2**63) <= number < 2**63 if isinstance(number, int) else math.isfinite(number)):
        raise BadStatement("the number does not fit 64 bits", node)
    return number
