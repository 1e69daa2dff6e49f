"""Refuses what would run here and mean something else in the Collector.

This is checked when a processor is written. One that is already stored keeps running, with the meaning
that its author saw.
"""

import re

from signaldb_ingest.processors.ottl import globs
from signaldb_ingest.processors.ottl.syntax import BadStatement, Node, parse, unquote

# Go reads these escapes as one character each, where here they would reach a pattern as they are.
_ESCAPE = re.compile(r"\\([abfv]|x[0-9a-fA-F]{2}|[0-7]{3}|U[0-9a-fA-F]{8})|\\.", re.DOTALL)
# Go reads `$1x` as the group named `1x`.
_REFERENCE = re.compile(r"\$(?:\$|([0-9]*[^\W0-9]\w*|0[0-9]+|\{0[0-9]+\}))")


def refuse_differences(statement: str) -> None:
    """Raises `BadStatement`. The statement must compile."""
    for node in parse(statement).iter_subtrees_topdown():
        first, *rest = node.children or [None]
        if node.data == "call":
            _check_call(first, rest)
        elif node.data == "number" and re.fullmatch("[+-]?0[0-9]+", first):
            raise BadStatement("write the number without a leading zero", node)
        elif node.data in ("string", "path"):
            for token in [first] if node.data == "string" else rest:
                _check_string(token)


def _check_string(token: Node) -> None:
    for found in _ESCAPE.finditer(token):
        if found[1]:
            raise BadStatement(
                f"OTTL reads `{found[0]}` as one character: write `\\{found[0]}` in a pattern, "
                "or the character as `\\u` and four hex digits",
                token.start_pos + found.start(),
            )


def _check_call(name: str, given: list[Node]) -> None:
    if name == "set" and given[1].children == ["nil"]:
        raise BadStatement('setting nil would leave the value: use delete_key, or set ""', given[1])
    if name == "Substring" and int(given[2].children[0]) == 0:
        raise BadStatement("the length must be 1 or more", given[2])
    if name == "limit":
        keys = sum(len(each.children) if each.data == "list" else 1 for each in given[2:])
        if keys > int(given[1].children[0]):
            raise BadStatement("the limit is less than the number of keys to keep", given[1])
    if name in ("replace_match", "replace_all_matches"):
        try:
            globs.as_regex(unquote(given[1].children[0]))
        except globs.BadGlob as error:
            raise BadStatement(f"bad glob: {error}", given[1]) from None
    if name in ("replace_pattern", "replace_all_patterns"):
        for found in _REFERENCE.finditer(unquote(given[-1].children[0])):
            if found[1]:
                raise BadStatement(
                    f"OTTL reads all of `{found[0][:40]}` as a group's name: write a group like ${{1}} or "
                    "${name}, and a dollar sign as $$",
                    given[-1],
                )
