"""Parses one statement into a tree."""

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from signaldb_core.text import clean

if TYPE_CHECKING:
    from lark import Lark

MAX_STATEMENT_CHARACTERS = 4096
MAX_NESTING = 32

Node = Any  # A Lark tree: `data` is its rule, and `children` its parts.

_GRAMMAR = r"""
start: call ("where" either)?
?either: both ("or" both)*
?both: condition ("and" condition)*
?condition: "not" condition -> negation
    | "(" either ")"
    | value COMPARISON value -> comparison
    | value
?value: call | path | list
    | STRING -> string
    | NUMBER -> number
call: NAME "(" (value ("," value)*)? ")"
path: NAME ("[" STRING "]")*
list: "[" (value ("," value)*)? "]"

NAME: /[A-Za-z_][A-Za-z0-9_.]*/
STRING: /"(?:[^"\\]|\\.)*"/s
NUMBER: /[+-]?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?/
COMPARISON: "==" | "!=" | "<=" | ">=" | "<" | ">"
%ignore /\s+/
"""
_TERMINALS = {
    "NAME": "a name",
    "STRING": 'a "string"',
    "NUMBER": "a number",
    "COMPARISON": "a comparison (== != < <= > >=)",
    "$END": "the end of the statement",
}
_ESCAPES = {"\\": "\\", '"': '"', "n": "\n", "r": "\r", "t": "\t"}


class BadStatement(Exception):
    """A statement that cannot be compiled, and the column of its fault."""

    def __init__(self, message: str, at: Node | int) -> None:
        super().__init__(clean(message))
        # Counted from 1, in characters from the statement's start.
        self.column: int = (at if isinstance(at, int) else at.meta.start_pos) + 1


def unknown(what: str, name: str, choices: Iterable[str], at: Node) -> BadStatement:
    return BadStatement(f"unknown {what} `{name[:80]}`: use one of {', '.join(choices)}", at)


@cache
def _parser() -> "Lark":
    from lark import Lark

    # The basic lexer reads whole words, so that `wherex` is not `where x`.
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", propagate_positions=True)


def parse(text: str) -> Node:
    from lark import Tree, UnexpectedCharacters, UnexpectedToken

    if len(text) > MAX_STATEMENT_CHARACTERS:
        raise BadStatement(
            f"a statement may have {MAX_STATEMENT_CHARACTERS:,} characters", MAX_STATEMENT_CHARACTERS
        )
    try:
        tree = _parser().parse(text)
    except UnexpectedCharacters as error:
        advice = {'"': "this string is never closed", "=": "to compare, write `==`"}.get(error.char)
        if error.char in "'`“”‘’":
            advice = 'strings take plain double quotes, like "this"'
        raise BadStatement(advice or f"unexpected {error.char!r}", error.pos_in_stream or 0) from None
    except UnexpectedToken as error:
        ended = error.token.type == "$END"
        found = "the statement ends too soon" if ended else f"unexpected `{error.token[:40]}`"
        expected = " or ".join(sorted(map(_describe, error.accepts or error.expected)))
        raise BadStatement(
            f"{found}: expected {expected}", len(text) if ended else error.token.start_pos or 0
        ) from None
    level: list[Node] = [tree]
    for _ in range(MAX_NESTING + 1):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
    if level:
        raise BadStatement(f"a statement may be nested {MAX_NESTING} deep", level[0])
    return tree


def _describe(terminal: str) -> str:
    return _TERMINALS.get(terminal) or f"`{_parser().get_terminal(terminal).pattern.value}`"


def unquote(token: str) -> str:
    r"""Other escapes stay as they are, so that a pattern's `\d` may be written with one backslash or two."""

    def unescape(found: re.Match[str]) -> str:
        return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _ESCAPES[found[1]]

    return clean(re.sub(r'\\([\\"nrt]|u[0-9a-fA-F]{4})', unescape, token[1:-1]))
