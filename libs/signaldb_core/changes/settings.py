"""How the agent was set up in one run, as its spans record it, and what differs between two runs."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson
from pydantic import BaseModel

from signaldb_core import semconv
from signaldb_core.changes.quoting import quoted, redacted
from signaldb_core.models.changes import SettingChange
from signaldb_core.text import clean, excerpt
from signaldb_core.traces.trajectory import align

# Characters that are kept of one text, and of all of a run's texts for one setting.
MAX_TEXT, MAX_TEXTS = 100_000, 200_000
MAX_DIFF_LINES = 40

_PROMPT, _TOOLS = "system_prompt", "tool_definitions"
_SHOWN, _SHOWN_OF_LINE, _ALIGNED_LINES = 300, 400, 1000
_LINE_ENDS = re.compile(r"\n|(?<=[.!?])\s+|(?<=。)")


class AgentSettings(BaseModel):
    """A prompt may be filled in for each case, so it is kept by case, as a digest that `texts` may spell."""

    models: list[str] = []
    providers: list[str] = []
    by_case: dict[str, dict[str, list[str]]] = {}  # By case and setting, the digests of its values.
    texts: dict[str, dict[str, str]] = {}  # By setting and digest.

    def add(self, case_id: str, values: Mapping[str, str]) -> None:
        """Take in what `values_in` found in one of the case's spans."""
        own = self.by_case.setdefault(case_id, {})
        for name, text in values.items():
            digest = hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
            if digest not in own.setdefault(name, []):
                own[name].append(digest)
            texts = self.texts.setdefault(name, {})
            if sum(map(len, texts.values())) <= MAX_TEXTS - MAX_TEXT:
                texts[digest] = excerpt(text, MAX_TEXT)


def values_in(attributes: Mapping[str, Any]) -> dict[str, str]:
    """The settings among the attributes of a model call's or an agent's span."""
    found = {name: _number(attributes.get(key)) for name, key in semconv.SAMPLING.items()}
    found |= {_PROMPT: _system_prompt(attributes), _TOOLS: _tools(attributes.get(semconv.TOOL_DEFINITIONS))}
    return {name: clean(text) for name, text in found.items() if text}


def _number(value: Any) -> str:
    """Seven digits, so that 0.7 is itself after a sender has held it in 32 bits."""
    with suppress(TypeError, ValueError, OverflowError):
        return f"{float(value):.7g}"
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


def differences(before: AgentSettings, after: AgentSettings) -> Iterator[SettingChange]:
    """Both must name a case by the same id."""
    for name, old, new in (
        ("model", before.models, after.models),
        ("provider", before.providers, after.providers),
    ):
        if old != new:
            yield of_values(name, old, new)
    shared = [case_id for case_id in after.by_case if case_id in before.by_case]
    for name in (*semconv.SAMPLING, _PROMPT, _TOOLS) if before.by_case and after.by_case else ():
        samples = [
            [side.by_case[case_id].get(name, []) for case_id in shared or side.by_case]
            for side in (before, after)
        ]
        texts = before.texts.get(name, {}) | after.texts.get(name, {})
        if change := _difference(name, samples[0], samples[1], texts, same_cases=bool(shared)):
            yield change


def of_values(name: str, before: Sequence[str], after: Sequence[str]) -> SettingChange:
    old, new = (excerpt(", ".join(values), _SHOWN) or None for values in (before, after))
    return SettingChange(name=name, baseline=old, candidate=new)


def _difference(
    name: str, before: list[list[str]], after: list[list[str]], texts: Mapping[str, str], *, same_cases: bool
) -> SettingChange | None:
    old, new = (Counter(digest for own in side for digest in own) for side in (before, after))
    gone, came = (
        [digest for digest, _ in ours.most_common() if digest not in theirs]
        for ours, theirs in ((old, new), (new, old))
    )
    # A value that only a few cases have may be that of a step which the other run happened not to take.
    is_common = any(
        2 * sum(not set(only).isdisjoint(own) for own in side) > len(side)
        if same_cases
        else any(2 * counts[digest] > len(side) for digest in only)
        for only, side, counts in ((gone, before, old), (came, after, new))
    )
    if not (is_common or (same_cases and gone and came)):
        return None
    if name in semconv.SAMPLING:
        return of_values(name, *(sorted(texts[digest] for digest in side) for side in (old, new)))
    # Ties go by the order of the cases, so a prompt that is filled in is compared within one case.
    then, now = (
        next((texts[digest] for digest in (*only, *side) if digest in texts), "")
        for only, side in ((gone, old), (came, new))
    )
    shown = (_tool_names(text) if name == _TOOLS else text for text in (then, now))
    baseline, candidate = (quoted(text, _SHOWN) or None for text in shown)
    return SettingChange(name=name, baseline=baseline, candidate=candidate, diff=_diff(name, then, now))


def _tool_names(text: str) -> str:
    return ", ".join(line.partition(": ")[0] for line in text.splitlines())


def _diff(name: str, before: str, after: str) -> list[str]:
    split = str.splitlines if name == _TOOLS else _LINE_ENDS.split
    old, new = ([line.strip() for line in split(redacted(text)) if line.strip()] for text in (before, after))
    if max(len(old), len(new)) > _ALIGNED_LINES:  # Aligning takes time by the square of the length.
        both = set(old) & set(new)
        old, new = ([line for line in side if line not in both][:_ALIGNED_LINES] for side in (old, new))
    edits = [(edit, line) for edit, line in align(old, new) if edit != "same"]
    lines = []
    for edit, line in edits[:MAX_DIFF_LINES]:
        others = [other for kind, other in edits[:MAX_DIFF_LINES] if kind != edit]
        lines.append(f"{'-' if edit == 'removed' else '+'} {_where_it_differs(line, others)}")
    rest = len(edits) - len(lines)
    return lines + [f"… and {rest:,} more"] * bool(rest)


def _where_it_differs(line: str, others: Sequence[str]) -> str:
    """A long line from a little before it parts from the most like of the others, in whole words."""
    start = 0
    if len(line) > _SHOWN_OF_LINE:
        same = max((_common_start(line, other) for other in others), default=0)
        start = max(line.rfind(mark, 0, max(same - _SHOWN_OF_LINE // 4, 0)) for mark in ' "') + 1
    return "…" * bool(start) + excerpt(line[start:], _SHOWN_OF_LINE)


def _common_start(left: str, right: str) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(left), len(right)))
