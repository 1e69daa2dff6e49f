"""The time, tokens and cost of an Inspect sample's agent. The sample's own totals include its graders."""

import math
from typing import Any

from signaldb_core.files.harnesses.shapes import Entries, Items, Shape, dig, shaped
from signaldb_core.files.harnesses.trials import FileTrial
from signaldb_core.records import arrays
from signaldb_core.traces import prices


class _Usage(Shape):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    input_tokens_cache_read: int | None = None
    input_tokens_cache_write: int | None = None
    total_cost: float | None = None

    @property
    def tokens_in(self) -> int:
        cached = (self.input_tokens_cache_read or 0) + (self.input_tokens_cache_write or 0)
        # Older logs count cached tokens within the input, which leaves no room for them in the total.
        within = self.total_tokens and self.total_tokens < self.input_tokens + cached + self.output_tokens
        return self.input_tokens + (0 if within and cached <= self.input_tokens else cached)

    @property
    def tokens_out(self) -> int:
        """Some models' thinking shows only in the total."""
        return max(self.output_tokens, self.total_tokens - self.tokens_in)


class Timed(Shape):
    """The fields of a sample that tell what it used."""

    events: Items[Any] = []
    model_usage: Entries[_Usage] = {}
    total_time: float | None = None
    working_time: float | None = None  # Without the waits for a connection or a rate limit.


def scoring_start(events: list[Any]) -> int | None:
    """The position of the event at which the agent's work ended and the scorers' began."""
    for kind in ("scorers", "scorer"):  # Older logs have no span around all of them.
        for position, event in enumerate(events):
            if dig(event, "event") in ("span_begin", "step") and dig(event, "type") == kind:
                return position
    return None


def add_usage(trial: FileTrial, sample: Timed) -> None:
    start = scoring_start(sample.events)
    calls = _model_calls(sample.events[:start])
    # An answer from Inspect's own cache takes no time, and is in no total.
    replayed = any(dig(call, "cache") == "read" for call in calls)
    if replayed or (start is not None and _model_calls(sample.events[start:])):
        stated = [(dig(call, "model"), dig(call, "output", "usage")) for call in calls]
        usage = [
            (model, shaped(_Usage, each, "an Inspect model's usage"))
            for model, each in stated
            if each is not None
        ]
    else:
        usage = list(sample.model_usage.items())
    if usage:
        trial.tokens_in = sum(each.tokens_in for _, each in usage)
        trial.tokens_out = sum(each.tokens_out for _, each in usage)
        trial.cost_usd = arrays.known(sum(_cost(str(model), each) for model, each in usage))
    seconds = sample.total_time if sample.working_time is None else sample.working_time
    if seconds is not None and not replayed:
        answered = None if start is None else dig(sample.events[start], "working_start")
        if isinstance(answered, float) and 0 <= answered < seconds:  # Not so if it was scored afterwards.
            seconds = answered
        trial.latency_ms = round(seconds * 1000, 6)


def _cost(model: str, usage: _Usage) -> float:
    """Inspect states a cost only if it was given prices. Without one, a lost prompt cache would not show."""
    if usage.total_cost is not None:
        return usage.total_cost
    provider, _, name = model.partition("/")
    if not name or provider == "mockllm":
        return math.nan
    cached = usage.input_tokens_cache_read, usage.input_tokens_cache_write
    cost = prices.of_call(provider, name, usage.tokens_in, usage.tokens_out, *cached)
    return math.nan if cost is None else cost


def _model_calls(events: list[Any]) -> list[Any]:
    return [event for event in events if dig(event, "event") == "model"]
