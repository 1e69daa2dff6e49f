"""Turns a statement's tree into Python functions, refusing all that can be known to be wrong."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

from signaldb_ingest.limits import MAX_DEPTH
from signaldb_ingest.processors.ottl import paths, patterns
from signaldb_ingest.processors.ottl.functions import CONDITIONS, CONVERTERS, EDITORS, FOR_NIL, OttlFunction
from signaldb_ingest.processors.ottl.runtime import Getter, Missing, StatementFailure, Subject
from signaldb_ingest.processors.ottl.syntax import BadStatement, Node, parse, unknown, unquote
from signaldb_ingest.processors.ottl.values import compare, depth

_MAX_LIST_CHARACTERS = 4 << 20
_MAPS = "attributes, resource.attributes or instrumentation_scope.attributes"


@dataclass(frozen=True, slots=True)
class Statement:
    """`applies` and `edit` may raise `StatementFailure`, having changed nothing.

    After that, `fail_safe` sees to it that no value which the statement might have changed stays as it was
    sent. It says whether it had any to remove.
    """

    applies: Getter
    edit: Callable[[Subject], object]
    fail_safe: Callable[[Subject], bool]
    edits_origin: bool


def compile_statement(text: str, signal: str) -> Statement:
    """Raises `BadStatement`."""
    call, *condition = parse(text).children
    editor, arguments = _Compiler(signal, in_condition=False).call(call, EDITORS, "editor")
    target: paths.Path = arguments[0]

    def edit_anyway(subject: Subject) -> bool:
        # The editors other than `set` only take away, and only their conditions can fail.
        before = copy(target.get(subject))
        editor(subject, *arguments)
        return bool(target.get(subject) != before)

    return Statement(
        applies=_Compiler(signal, in_condition=True).condition(condition[0]) if condition else lambda _: True,
        edit=lambda subject: editor(subject, *arguments),
        fail_safe=target.clear if call.children[0] == "set" else edit_anyway,
        edits_origin=target.in_origin,
    )


class _Compiler:
    def __init__(self, signal: str, *, in_condition: bool) -> None:
        self._signal, self._in_condition = signal, in_condition

    def call(self, node: Node, choices: dict[str, OttlFunction], what: str) -> tuple[Any, list[Any]]:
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
        if kind == "text":
            return [text.encode()]
        if kind in ("regex", "glob"):
            return (patterns.regex if kind == "regex" else patterns.glob)(text, node)
        return text

    def _value(self, node: Node, *, whole_map: bool = False) -> Getter:
        if node.data == "call":
            convert, (first, *rest) = self.call(node, CONVERTERS, "converter")
            name = str(node.children[0])

            def converted(subject: Subject) -> Any:
                subject.budget.step()
                if (value := first(subject)) is not None:
                    return convert(value, *rest)
                if name in FOR_NIL or self._in_condition:
                    return FOR_NIL.get(name)
                raise Missing(f"{name} was given nil")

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

        def listed(subject: Subject) -> list[Any]:
            values, size = [], 0
            for item in items:
                values.append(item(subject))
                if (size := size + len(str(values[-1]))) > _MAX_LIST_CHARACTERS:
                    raise StatementFailure(f"a list may hold {_MAX_LIST_CHARACTERS >> 20} MiB")
            if depth(values) > MAX_DEPTH:
                raise StatementFailure(f"a list may be nested {MAX_DEPTH} deep")
            return values

        return listed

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
        first, second = self._value(left), self._value(right)
        return lambda subject: compare(first(subject), sign, second(subject))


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
