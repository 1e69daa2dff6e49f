"""Language models, as a judge or a task needs them."""

import re
import threading
import time
from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from signaldb_core import semconv
from signaldb_core.errors import BadData
from signaldb_core.files.tables.cells import is_blank
from signaldb_core.records import arrays
from signaldb_core.text import clean
from signaldb_core.traces import prices
from signaldb_harness.values import Described, Output

# The counts of an `Output`, and the attribute that each has on a span.
TOKEN_ATTRIBUTES = {
    "tokens_in": semconv.INPUT_TOKENS,
    "tokens_out": semconv.OUTPUT_TOKENS,
    "cache_read_tokens": semconv.CACHE_READ_INPUT_TOKENS,
    "cache_write_tokens": semconv.CACHE_WRITE_INPUT_TOKENS,
}

_NORMAL_ENDS = frozenset(
    {"", "stop", "end", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"}
    | {"tool_call", "tool_calls", "tool_use", "function_call"}
)
_LENGTH_LIMITS = frozenset({"length", "max_tokens", "max_output_tokens", "model_length"})


class CutShort(Described):
    """A model's reply did not come to a normal end. `output` has what it used all the same."""

    def __init__(self, reason: str, output: Output | None = None) -> None:
        super().__init__(f"the model's reply was cut short ({reason})")
        self.output = output


def abnormal_end(finish_reason: object) -> str | None:
    """The reason, unless it is a normal end. Only a plain word is passed on: other text may quote a key."""
    word = str(finish_reason or "").strip().lower().removeprefix("finishreason.").replace("-", "_")
    if word in _NORMAL_ENDS:
        return None
    return word if re.fullmatch(r"[a-z_]{1,40}", word) else "for an unknown reason"


def no_answer(output: Output) -> CutShort | None:
    """Text that ran into a limit on its length is still an answer: that limit is the agent's own choice."""
    reason = abnormal_end(output.finish_reason)
    if reason is None or (reason in _LENGTH_LIMITS and not is_blank(output.value)):
        return None
    return CutShort(reason, output)


class Model(Protocol):
    """Any language model that a `Judge` can ask."""

    def complete(self, prompt: str, *, system: str | None = None) -> object:
        """Return the reply: text, or an `Output` that also has the usage. It may be a coroutine."""


class ScriptedModel:
    """Gives its replies in turn, and the last from then on. An exception among them is raised."""

    model = "scripted"

    def __init__(self, *replies: str | Output | Exception) -> None:
        if not replies:
            raise BadData("a scripted model needs at least one reply")
        self._replies, self._lock = replies, threading.Lock()
        self.calls: list[tuple[str, str | None]] = []  # Each prompt, with its system prompt.

    def complete(self, prompt: str, *, system: str | None = None) -> str | Output:
        with self._lock:
            reply = self._replies[min(len(self.calls), len(self._replies) - 1)]
            self.calls.append((prompt, system))
        if isinstance(reply, Exception):
            raise reply
        return reply


def priced(output: Output) -> Output:
    """Fill in the cost, as a server would for a span. Half of the usage gives no cost, not a low one."""
    if output.cost_usd is not None or not output.model or None in (output.tokens_in, output.tokens_out):
        return output
    call = {name: int(getattr(output, name) or 0) for name in TOKEN_ATTRIBUTES}
    about = {"model": clean(str(output.model)), "start_ns": time.time_ns()}
    cost = prices.estimate(pa.Table.from_pylist([call | about]))[0]
    return replace(output, cost_usd=arrays.known(cost))
