"""Parsing JUnit XML within limits."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from signaldb_core.errors import Problem
from signaldb_core.files.content import Content
from signaldb_core.files.options import MIB
from signaldb_core.files.problems import invalid, refusal

_MAX_DEPTH = 100
_MAX_ATTRIBUTE_NAMES = 10_000
_ELEMENTS_PER_ROW = 10
_ATTRIBUTE = re.compile(rb"""=[\s\0]*["']""")
_TOTAL = re.compile(r" (fail|cancelled|suites) ([0-9]{1,9}) ")


class _Builder(ElementTree.TreeBuilder):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows, self._room, self._depth = rows, _ELEMENTS_PER_ROW * rows, 0
        self._names: set[str] = set()
        self._unfinished = 0
        self.totals: dict[str, int] = {}

    def expect(self, piece: bytes) -> None:
        """The parser shows an element only once it holds all its attributes, so count them on their way."""
        if self._unfinished > max(self._rows, MIB // 4):
            raise refusal("the XML holds too many attributes")
        self._unfinished += len(_ATTRIBUTE.findall(piece))

    def doctype(self, *_: object) -> None:
        raise refusal("XML with a DOCTYPE is not read, since its entities could expand without limit")

    def comment(self, text: str | None, /) -> Element:
        if total := _TOTAL.fullmatch(text or ""):
            self.totals[total[1]] = int(total[2])
        return super().comment(text)

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self._depth += 1
        self._room -= 1
        self._unfinished = 0
        self._names.update(attributes)
        if len(self._names) > _MAX_ATTRIBUTE_NAMES:
            raise refusal("the XML holds too many attributes")
        if self._depth > _MAX_DEPTH:
            raise refusal(f"the XML is nested more than {_MAX_DEPTH} levels deep")
        if self._room < 0:
            raise refusal("the XML holds too many elements")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag)


def parse(content: Content) -> tuple[Element, dict[str, int]]:
    """The root element, and the totals that Node's test runner writes as comments."""
    # XML names its own encoding, unless the user does.
    data, encoding = (content.text, "utf-8") if content.options.encoding else (content.data, None)
    builder = _Builder(content.limits.rows)
    parser = ElementTree.XMLParser(target=builder, encoding=encoding)
    data = data.lstrip()
    try:
        # The parser goes on through the piece that it was given, even after the builder has refused it.
        for start in range(0, len(data), MIB):
            builder.expect(piece := data[start : start + MIB])
            parser.feed(piece)
        root: Element = parser.close()
    except ElementTree.ParseError as error:
        reason = f"not valid XML, or truncated: {str(error).partition(':')[0]}"
        raise invalid([Problem(row=error.position[0], reason=reason)]) from None
    except (LookupError, ValueError):
        raise refusal("the XML names an encoding that its parser lacks: give it with --encoding") from None
    return root, builder.totals
