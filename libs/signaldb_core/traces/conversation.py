"""A trial with several turns, as the messages of the user and the agent."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import orjson

from signaldb_core import semconv
from signaldb_core.models.cases import Span, Turn
from signaldb_core.text import clean

MAX_TURNS = 500

_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant", "model": "assistant"}


def conversation(spans: Sequence[Span], given: str | None, answer: str | None) -> list[Turn]:
    """From the agent's spans, else from the input and output. Empty unless the user spoke more than once."""
    for turns in (_of_spans(spans), _continued(_turns(given), _turns(answer) or _reply(answer))):
        if sum(turn.role == "user" for turn in turns) > 1:
            return turns[:MAX_TURNS]
    return []


def first_difference(before: Sequence[Turn], after: Sequence[Turn]) -> int | None:
    """Where two conversations part, from 0. One that ends early parts there."""
    pairs = enumerate(zip_longest(before, after)) if before and after else ()
    return next((at for at, (old, new) in pairs if old != new), None)


def _of_spans(spans: Sequence[Span]) -> list[Turn]:
    """The outermost agent spans are one exchange each. Else the last model call holds all that was said."""
    told = sorted(
        (each for each in spans if semconv.INPUT_MESSAGES in each.attributes), key=lambda s: s.start_ns
    )
    agents = [each for each in told if each.operation == "invoke_agent"]
    top = min((each.depth for each in agents), default=0)
    turns: list[Turn] = []
    for span in [each for each in agents if each.depth == top] or told[-1:]:
        for key, role in ((semconv.INPUT_MESSAGES, "user"), (semconv.OUTPUT_MESSAGES, "assistant")):
            value = span.attributes.get(key)
            is_plain = isinstance(value, str) and value.strip() and _messages(value) is None
            turns = _continued(turns, [Turn(role=role, text=value)] if is_plain else _turns(value))
    return turns


def _continued(so_far: list[Turn], more: list[Turn]) -> list[Turn]:
    """`more` may start by repeating the end of what was said, as a history that is sent again does."""
    so_far, more = so_far[:MAX_TURNS], more[:MAX_TURNS]
    sizes = range(min(len(so_far), len(more)), 0, -1)
    return so_far + more[next((size for size in sizes if so_far[-size:] == more[:size]), 0) :]


def _reply(answer: str | None) -> list[Turn]:
    return [Turn(role="assistant", text=answer)] if answer else []


def _messages(value: Any) -> list[dict[str, Any]] | None:
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(orjson.JSONDecodeError):
            value = orjson.loads(value)
    found = (
        [each for each in value if isinstance(each, dict) and "role" in each]
        if isinstance(value, list)
        else []
    )
    return found or None


def _turns(value: Any) -> list[Turn]:
    """System prompts, tool calls and their results are no turns."""
    return [
        Turn.model_validate({"role": role, "text": clean(text)})
        for message in _messages(value) or ()
        if (role := _ROLES.get(str(message["role"]).lower())) and (text := "\n".join(_texts(message)))
    ]


def _texts(message: dict[str, Any]) -> Iterator[str]:
    content = message.get("parts") or message.get("content")
    for part in content if isinstance(content, list) else [content]:
        text = part
        if isinstance(part, dict) and part.get("type", "text") == "text":
            text = part.get("content") or part.get("text")
        if isinstance(text, str) and text.strip():
            yield text
