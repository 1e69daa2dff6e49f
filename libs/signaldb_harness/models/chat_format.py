"""The messages and replies of OpenAI's chat completions, however they are sent."""

import json
from typing import Any

import numpy as np

from signaldb_core.records.attributes import count
from signaldb_core.traces.tokens import COUNTS, reconciled
from signaldb_harness.models.base import TOKEN_ATTRIBUTES, abnormal_end
from signaldb_harness.values import Output, ToolCall, as_text

UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

# In a reply's `usage`, or its `prompt_tokens_details`. Gateways pass on their providers' names.
_USAGE_NAMES = {
    "tokens_in": ("prompt_tokens",),
    "tokens_out": ("completion_tokens",),
    "total_tokens": ("total_tokens",),
    "cache_read_tokens": ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
    "cache_write_tokens": ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens"),
}


def messages_of(given: object, system: str | None) -> list[Any]:
    """A list of chat messages is sent as it is, and any other input as the user's text."""
    messages: list[Any] = [{"role": "user", "content": as_text(given)}]
    if isinstance(given, list) and given and all(isinstance(m, dict) and "role" in m for m in given):
        messages = given
    return [{"role": "system", "content": system}, *messages] if system else messages


def read_reply(reply: Any, model: str) -> Output:
    """Raises one of `UNREADABLE` for what is no chat completion."""
    choice = reply["choices"][0]
    reason = choice.get("finish_reason") and str(choice["finish_reason"])
    cut = abnormal_end(reason)
    message = (choice.get("message") or {}) if cut else choice["message"]
    calls = [_tool_call(call["function"]) for call in message.get("tool_calls") or ()]
    content = message.get("content")
    content = (message.get("refusal") or ("" if calls or cut else None)) if content is None else content
    if not isinstance(content, str):
        raise TypeError
    used = _usage(reply.get("usage"))
    return Output(content, tool_calls=calls, model=model, finish_reason=cut or reason or None, **used)


def _usage(usage: Any) -> dict[str, Any]:
    """An `Output`'s counts, by the rules that hold for a span's."""
    usage = usage if isinstance(usage, dict) else {}
    details = usage.get("prompt_tokens_details")
    given = usage | details if isinstance(details, dict) else usage
    sent = {
        column: max((n for name in names if (n := count(given.get(name))) is not None), default=None)
        for column, names in _USAGE_NAMES.items()
    }
    if not any(sent.values()):  # Some local servers count nothing, and say 0.
        return {}
    tokens = reconciled({name: np.array([sent.get(name)], np.float64) for name in COUNTS})
    counts = (tokens.input[0], tokens.output[0], tokens.cache_read[0] or None, tokens.cache_write[0] or None)
    return {name: count(each) for name, each in zip(TOKEN_ATTRIBUTES, counts, strict=True)}


def _tool_call(function: Any) -> ToolCall:
    try:
        arguments = json.loads(function.get("arguments"))
    except (ValueError, TypeError):
        arguments = None
    return ToolCall(str(function["name"]), arguments if isinstance(arguments, dict) else {})


def has_address(part: object, key: str = "") -> bool:
    """Such as a message's `image_url`, which the model's server would open: a file, or any host."""
    if isinstance(part, dict):
        return any(has_address(value, str(name)) for name, value in part.items())
    if isinstance(part, list):
        return any(has_address(each, key) for each in part)
    return isinstance(part, str) and key.lower().endswith(("url", "uri")) and not part.startswith("data:")
