"""Which attribute fills which column, and how its value is read."""

from typing import Any

from signaldb_core.records.attributes import MAX_COUNT as MAX_COUNT
from signaldb_core.records.attributes import SPAN_COLUMNS as SPAN_COLUMNS
from signaldb_core.records.attributes import Column as Column
from signaldb_core.records.attributes import amount as amount
from signaldb_core.records.attributes import count as count
from signaldb_core.records.attributes import number as number
from signaldb_core.records.attributes import pick as pick
from signaldb_core.records.attributes import text as text
from signaldb_core.records.attributes import to_json as to_json
from signaldb_core.scoring.pass_rule import FAIL_LABELS, PASS_LABELS

RESULT_EVENT = "gen_ai.evaluation.result"
EVENT_NAME_KEY = "event.name"


# Each reader returns None for a value that its column cannot hold.


def verdict(value: Any) -> str | None:
    word = text(value).lower()
    return "pass" if word in PASS_LABELS else "fail" if word in FAIL_LABELS else None


def failure(value: Any) -> str | None:
    said = text(value)
    return None if said.lower() == "false" else said


def direction(value: Any) -> str | None:
    word = text(value).lower()
    return word if word in ("higher", "lower", "neutral") else None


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
            "judge_tokens": count,
            "judge_cost_usd": amount,
            "category": text,
            "tags": text,
            "input": text,
            "output": text,
            "task_error": failure,
        }.items()
    },
}

# Never cut: a result with one that is too long is refused.
IDENTITY = ("run_id", "agent", "version", "set", "set_version", "case_id", "name")
