"""Users' regular expressions and globs, on RE2, which never backtracks."""

import re
from contextlib import suppress
from typing import Any

import re2

from signaldb_core.limits import MAX_VALUE_BYTES
from signaldb_core.text import cut
from signaldb_ingest.processors.ottl import globs
from signaldb_ingest.processors.ottl.runtime import Budget
from signaldb_ingest.processors.ottl.syntax import BadStatement, Node

MAX_PATTERN_BYTES = 1 << 20  # Once compiled.

Pattern = Any
# Text, and the numbers of the groups that go between.
Template = list[bytes | int]

_REFERENCE = re.compile(r"\$(?:(\$)|([0-9]+)|\{(\w+)\})", re.ASCII)


def regex(text: str, at: Node, max_bytes: int = MAX_PATTERN_BYTES) -> Pattern:
    options = re2.Options()
    options.log_errors, options.max_mem = False, max_bytes
    try:
        return re2.compile(text.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")[:200]
        raise BadStatement(
            f"bad pattern: {reason}. Patterns are RE2, which has no lookaround or backreferences", at
        ) from None


def glob(text: str, at: Node) -> Pattern:
    """The whole value must match, under either reading of brackets: a match only ever removes a value."""
    readings = {globs.as_plain_regex(text)}
    with suppress(globs.BadGlob):
        readings.add(globs.as_regex(text))
    return regex(rf"(?s)\A(?:{'|'.join(readings)})\z", at, 2 * MAX_PATTERN_BYTES)


def template(text: str, pattern: Pattern, at: Node) -> Template:
    names = {name.decode(): number for name, number in pattern.groupindex.items()}
    parts: Template = []
    position = 0
    for found in _REFERENCE.finditer(text):
        parts.append(text[position : found.start()].encode())
        position, group = found.end(), found[2] or found[3]
        if found[1]:
            parts.append(b"$")
        elif group in names or (group.isdigit() and int(group) <= pattern.groups):
            parts.append(names.get(group) or int(group))
        else:
            raise BadStatement(f"the pattern has no group {found[0][:40]}; for a dollar sign, write $$", at)
    return [*parts, text[position:].encode()]


def substitute(pattern: Pattern, parts: Template, text: str, budget: Budget) -> str:
    data, result, kept, position = text.encode(), bytearray(), 0, 0
    matched = False
    while position <= len(data) and (match := pattern.search(data, position)):
        budget.step()
        start, end = match.span()
        # As in Go, an empty match straight after another match does not count.
        if end > kept or not matched:
            result += data[kept:start]
            for part in parts:
                result += part if isinstance(part, bytes) else match[part] or b""
                if len(result) > MAX_VALUE_BYTES + 4:
                    return cut(result.decode(errors="replace"))
        kept, matched, position = end, True, end + (start == end)
        while start == end and position < len(data) and data[position] & 0xC0 == 0x80:
            position += 1  # On to the next whole character.
    return cut((result + data[kept:]).decode(errors="replace")) if matched else text
