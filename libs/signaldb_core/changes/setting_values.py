"""Which prompts, tools and sampling settings each case of a run met, as its spans record them."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core import semconv
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_core.text import clean, excerpt

# Characters that are kept of one text, and of all of a run's texts for one setting.
MAX_TEXT, MAX_TEXTS = 100_000, 200_000

PROMPT, TOOLS = "system_prompt", "tool_definitions"
# A span's attributes, as JSON, hold one of these if they hold either. Messages may be JSON within a string.
TEXT_MARKS = (
    *(f'"{key}":' for key in (semconv.SYSTEM_INSTRUCTIONS, semconv.TOOL_DEFINITIONS)),
    *(f'"{role}{end}' for role in ("system", "developer") for end in ('"', '\\"')),
)
NUMBER_MARKS = {name: f'"{key}":' for name, key in semconv.SAMPLING.items()}
_NUMBER = r'^"[^"]*":\s*"?\s*(?P<number>[-+.0-9][-+.0-9eE]*)'


class Values(NamedTuple):
    """Columns, for one setting: this case met the value with this digest. `texts` spells some digests."""

    case: Ints
    digest: Ints
    texts: Mapping[int, str]

    def where(self, chosen: arrays.Flags) -> "Values":
        return Values(self.case[chosen], self.digest[chosen], self.texts)


NO_VALUES = Values(np.zeros(0, np.int64), np.zeros(0, np.int64), {})


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentSettings:
    """How the agent was set up in one run. A prompt may be filled in for each case, so values go by case."""

    models: Sequence[str] = ()
    providers: Sequence[str] = ()
    called: Ints = field(default_factory=lambda: NO_VALUES.case)  # The cases in which it called a model.
    values: Mapping[str, Values] = field(default_factory=dict)

    def renumbered(self, place: Ints) -> Self:
        """`place` has each case's new number, or -1 to leave it out."""
        called = place[self.called]
        moved = {name: own._replace(case=place[own.case]) for name, own in self.values.items()}
        values = {name: own.where(own.case >= 0) for name, own in moved.items()}
        return replace(self, called=called[called >= 0], values=values)


class ValueReader:
    """Gathers one run's values from its model calls, in any order and in bounded memory."""

    def __init__(self) -> None:
        self._met: defaultdict[str, list[tuple[Ints, Ints]]] = defaultdict(list)
        # By setting and digest: the first case that met it, and its text.
        self._texts: defaultdict[str, dict[int, tuple[int, str]]] = defaultdict(dict)

    def read(self, spans: pa.Table, case: Ints) -> None:
        """`case` is each span's, or -1 to pass over it.

        The spans have `attributes` if those hold one of `TEXT_MARKS`, and a column for each of `NUMBER_MARKS`
        with the attributes from that mark on.
        """
        spans, case = spans.filter(case >= 0), case[case >= 0]
        for name in NUMBER_MARKS:
            written = pc.struct_field(pc.extract_regex(spans[name], _NUMBER), "number")
            numbers, number = arrays.encode(pa.table({name: written}), name)
            self._add(name, case, [_number(each) for each in numbers], number)
        has_texts = arrays.present(spans, "attributes")
        found = [texts_in(orjson.loads(each)) for each in spans["attributes"].drop_null().to_pylist()]
        for name in (PROMPT, TOOLS):
            column = pa.table({name: pa.array([each.get(name) for each in found], pa.string())})
            self._add(name, case[has_texts], *arrays.encode(column, name))

    def values(self) -> dict[str, Values]:
        found = {}
        for name, parts in self._met.items():
            case, digest = np.unique(np.hstack([np.vstack(part) for part in parts]), axis=1)
            found[name] = Values(case, digest, {key: text for key, (_, text) in self._texts[name].items()})
        return found

    def _add(self, name: str, case: Ints, texts: Sequence[str], text: Ints) -> None:
        has_one = np.array([*map(bool, texts), False])[text]
        if not has_one.any():
            return
        text, case = np.divmod(
            np.unique(text[has_one] * (width := int(case.max()) + 1) + case[has_one]), width
        )
        digests = np.array(list(map(_digest, texts)), np.int64)
        self._met[name].append((case, digests[text]))
        known = self._texts[name]
        used, first = np.unique(text, return_index=True)
        for at, earliest in zip(used.tolist(), case[first].tolist(), strict=True):
            own = earliest, excerpt(texts[at], MAX_TEXT)
            known[int(digests[at])] = min(own, known.get(int(digests[at]), own))
        # Those of the first cases stay, so that two runs keep the texts of the same ones.
        room, self._texts[name] = MAX_TEXTS - MAX_TEXT, {}
        for digest, own in sorted(known.items(), key=lambda each: each[1]):
            if room >= 0:
                self._texts[name][digest] = own
            room -= len(own[1])


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def texts_in(attributes: Mapping[str, Any]) -> dict[str, str]:
    """The prompt and the tools among the attributes of a model call's or an agent's span."""
    found = {PROMPT: _system_prompt(attributes), TOOLS: _tools(attributes.get(semconv.TOOL_DEFINITIONS))}
    return {name: clean(text) for name, text in found.items() if text}


def _number(written: str) -> str:
    """Seven digits, so that 0.7 is itself after a sender has held it in 32 bits."""
    with suppress(ValueError):
        return f"{float(written):.7g}"
    return ""


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return value


def _words(content: Any) -> list[str]:
    """Of plain text, or of a list of parts."""
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("content") or part.get("text") if isinstance(part, dict) else part for part in parts)
    return [text for text in texts if isinstance(text, str)]


def _system_prompt(attributes: Mapping[str, Any]) -> str:
    given = attributes.get(semconv.SYSTEM_INSTRUCTIONS)
    words = _words(_parsed(given)) or _words(given)
    if not words and isinstance(messages := _parsed(attributes.get(semconv.INPUT_MESSAGES)), list):
        for message in messages:
            if isinstance(message, dict) and message.get("role") in ("system", "developer"):
                words += _words(message.get("parts") or message.get("content"))
    return "\n".join(words).strip()


def _tools(value: Any) -> str:
    """A line for each, whatever the order of the tools and of their keys."""
    tools = _parsed(value)
    if not isinstance(tools, list):
        return tools if isinstance(tools, str) else ""
    lines = []
    for tool in map(_parsed, tools):
        inner = tool.get("function", tool) if isinstance(tool, dict) else None
        name = inner.get("name") if isinstance(inner, dict) else None
        with suppress(orjson.JSONEncodeError):  # Nested too deeply.
            text = orjson.dumps(inner or tool, option=orjson.OPT_SORT_KEYS).decode()
            lines.append(f"{name}: {text}" if isinstance(name, str) else text)
    return "\n".join(sorted(lines))
