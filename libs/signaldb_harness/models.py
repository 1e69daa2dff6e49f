"""Language models, as a judge or a task needs them."""

import threading
import time
from dataclasses import replace
from typing import Protocol

from signaldb_core.errors import BadData
from signaldb_harness.values import Output

# The counts of an `Output`, and the attribute that each has on a span.
TOKEN_ATTRIBUTES = {
    "tokens_in": "gen_ai.usage.input_tokens",
    "tokens_out": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
}


class Model(Protocol):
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
    import pyarrow as pa

    from signaldb_core import arrays, prices
    from signaldb_core.text import clean

    call = {name: int(getattr(output, name) or 0) for name in TOKEN_ATTRIBUTES}
    about = {"model": clean(str(output.model)), "start_ns": time.time_ns()}
    cost = prices.estimate(pa.Table.from_pylist([call | about]))[0]
    return replace(output, cost_usd=arrays.known(cost))
