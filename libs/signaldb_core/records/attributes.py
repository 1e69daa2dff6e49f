"""How an attribute's value is read, and which of a span's attributes are copied to columns."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import orjson

from signaldb_core import semconv
from signaldb_core.text import cut

# Counts past this are mistakes, and their sums would overflow.
MAX_COUNT = 10**12


def to_json(value: object) -> str:
    """Numbers keep their type, and NaN and infinity become null."""
    return orjson.dumps(value).decode()


# Each reader returns None for a value that its column cannot hold.


def text(value: Any) -> str:
    return value if isinstance(value, str) else cut(to_json(value))


def number(value: Any) -> float | None:
    try:
        # Python would also read `1_0` as ten.
        read = math.nan if isinstance(value, str) and "_" in value else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return read if math.isfinite(read) else None


def amount(value: Any) -> float | None:
    read = None if isinstance(value, bool) else number(value)
    return read if read is not None and 0 <= read <= MAX_COUNT else None


def count(value: Any) -> int | None:
    read = amount(value)
    return int(read) if read is not None and read.is_integer() else None


class Column(NamedTuple):
    """Where an attribute goes, and the reader of its value."""

    name: str
    read: Callable[[Any], Any]


# The semantic conventions' name comes first, then those of instrumentations that are older than it.
_TOKEN_DETAILS = {
    "cache_read_tokens": (
        semconv.CACHE_READ_INPUT_TOKENS,
        "gen_ai.usage.cache_read_input_tokens",  # OpenLLMetry, Strands.
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.cached_input_tokens",
        "gen_ai.usage.input_tokens.cached",  # Sentry.
        "gen_ai.usage.details.cache_read_tokens",  # Pydantic AI.
        "gen_ai.usage.details.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",  # OpenInference.
        "ai.usage.inputTokenDetails.cacheReadTokens",  # Vercel's AI SDK.
        "ai.usage.cachedInputTokens",
    ),
    "cache_write_tokens": (
        semconv.CACHE_WRITE_INPUT_TOKENS,
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "gen_ai.usage.input_tokens.cache_write",
        "gen_ai.usage.details.cache_write_tokens",
        "gen_ai.usage.details.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
    "cache_write_1h_tokens": ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens",),
    "total_tokens": (
        "gen_ai.usage.total_tokens",
        "llm.usage.total_tokens",
        "llm.token_count.total",
        "ai.usage.totalTokens",
    ),
}

# Where two keys fill one column, the first wins.
SPAN_COLUMNS = {
    semconv.OPERATION_NAME: Column("operation", text),
    semconv.TOOL_NAME: Column("tool_name", text),
    semconv.PROVIDER_NAME: Column("provider", text),
    "gen_ai.system": Column("provider", text),
    "gen_ai.response.model": Column("model", text),
    semconv.REQUEST_MODEL: Column("model", text),
    semconv.INPUT_TOKENS: Column("tokens_in", count),
    "gen_ai.usage.prompt_tokens": Column("tokens_in", count),
    semconv.OUTPUT_TOKENS: Column("tokens_out", count),
    "gen_ai.usage.completion_tokens": Column("tokens_out", count),
    "signaldb.eval.cost_usd": Column("cost_usd", amount),
    "gen_ai.usage.cost": Column("cost_usd", amount),
    **{key: Column(name, count) for name, keys in _TOKEN_DETAILS.items() for key in keys},
}


def pick(attributes: Mapping[str, Any], columns: dict[str, Column]) -> dict[str, Any]:
    """Copy the usable values out of `attributes`, by column."""
    picked: dict[str, Any] = {}
    for key, (name, read) in columns.items():
        value = attributes.get(key)
        if value is not None and value != "" and name not in picked and (held := read(value)) is not None:
            picked[name] = held
    return picked


def span_columns(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of `columns.SPAN_OUTLINES` that a span's attributes fill."""
    picked = pick(attributes, SPAN_COLUMNS)
    if "tokens_in" in picked:
        picked.setdefault("cache_read_tokens", 0)
    return picked
