"""Which attribute fills which column, and how its value is read."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from signaldb_core.pass_rule import FAIL_LABELS, PASS_LABELS
from signaldb_core.text import cut

RESULT_EVENT = "gen_ai.evaluation.result"
EVENT_NAME_KEY = "event.name"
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
    except (TypeError, ValueError):
        return None
    return read if math.isfinite(read) else None


def amount(value: Any) -> float | None:
    read = None if isinstance(value, bool) else number(value)
    return read if read is not None and 0 <= read <= MAX_COUNT else None


def count(value: Any) -> int | None:
    read = amount(value)
    return int(read) if read is not None and read.is_integer() else None


def verdict(value: Any) -> str | None:
    word = text(value).lower()
    return "pass" if word in PASS_LABELS else "fail" if word in FAIL_LABELS else None


def failure(value: Any) -> str | None:
    said = text(value)
    return None if said.lower() == "false" else said


def direction(value: Any) -> str | None:
    word = text(value).lower()
    return word if word in ("higher", "lower", "neutral") else None


class Column(NamedTuple):
    name: str
    read: Callable[[Any], Any]


SCORE_KEY = "gen_ai.evaluation.score.value"
NAME_KEY = "gen_ai.evaluation.name"

# A result that lacks one of these takes it from its span, if it is a span event, or from its resource.
INHERITED = {
    "signaldb.eval.run_id": Column("run_id", text),
    "gen_ai.agent.name": Column("agent", text),
    "gen_ai.agent.version": Column("version", text),
    "signaldb.eval.set": Column("set", text),
    "signaldb.eval.set_version": Column("set_version", text),
    "signaldb.eval.case_id": Column("case_id", text),
    "signaldb.eval.trial": Column("trial", count),
}
SERVICE = {"service.name": Column("agent", text), "service.version": Column("version", text)}

RESULT_COLUMNS = {
    **INHERITED,
    NAME_KEY: Column("name", text),
    SCORE_KEY: Column("score", number),
    "gen_ai.evaluation.score.label": Column("label", text),
    "gen_ai.evaluation.explanation": Column("explanation", text),
    "error.type": Column("error", failure),
    **{
        f"signaldb.eval.{name}": Column(name, read)
        for name, read in {
            "evaluator": text,
            "verdict": verdict,
            "direction": direction,
            "scale_min": number,
            "scale_max": number,
            "latency_ms": amount,
            "tokens_in": count,
            "tokens_out": count,
            "cost_usd": amount,
            "category": text,
            "input": text,
            "output": text,
            "task_error": failure,
        }.items()
    },
}

# Never cut: a result with one that is too long is refused.
IDENTITY = ("run_id", "agent", "version", "set", "set_version", "case_id", "name")

# Where two keys fill one column, the first wins.
SPAN_COLUMNS = {
    "gen_ai.operation.name": Column("operation", text),
    "gen_ai.tool.name": Column("tool_name", text),
    "gen_ai.provider.name": Column("provider", text),
    "gen_ai.system": Column("provider", text),
    "gen_ai.response.model": Column("model", text),
    "gen_ai.request.model": Column("model", text),
    "gen_ai.usage.input_tokens": Column("tokens_in", count),
    "gen_ai.usage.prompt_tokens": Column("tokens_in", count),
    "gen_ai.usage.output_tokens": Column("tokens_out", count),
    "gen_ai.usage.completion_tokens": Column("tokens_out", count),
    "signaldb.eval.cost_usd": Column("cost_usd", amount),
    "gen_ai.usage.cost": Column("cost_usd", amount),
}


def pick(attributes: dict[str, Any], columns: dict[str, Column]) -> dict[str, Any]:
    """Copy the usable values out of `attributes`, by column."""
    picked: dict[str, Any] = {}
    for key, (name, read) in columns.items():
        value = attributes.get(key)
        if value is not None and value != "" and name not in picked and (held := read(value)) is not None:
            picked[name] = held
    return picked
