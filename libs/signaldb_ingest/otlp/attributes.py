"""Which attribute fills which column, and how its value is read."""

from typing import Any

from signaldb_core import semconv
from signaldb_core.records.attributes import Column, amount, count, number, text
from signaldb_core.scoring.pass_rule import FAIL_LABELS, PASS_LABELS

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


# A result that lacks one of these takes it from its span, if it is a span event, or from its resource.
INHERITED = {
    semconv.EVAL_RUN_ID: Column("run_id", text),
    semconv.AGENT_NAME: Column("agent", text),
    semconv.AGENT_VERSION: Column("version", text),
    semconv.EVAL_SET: Column("set", text),
    semconv.EVAL_SET_VERSION: Column("set_version", text),
    semconv.EVAL_CASE_SUBSET: Column("case_subset", failure),  # `false` is a whole run.
    semconv.EVAL_CASE_ID: Column("case_id", text),
    semconv.EVAL_TRIAL: Column("trial", count),
}
SERVICE = {"service.name": Column("agent", text), "service.version": Column("version", text)}

RESULT_COLUMNS = {
    **INHERITED,
    semconv.EVALUATION_NAME: Column("name", text),
    semconv.SCORE_VALUE: Column("score", number),
    semconv.SCORE_LABEL: Column("label", text),
    semconv.EVALUATION_EXPLANATION: Column("explanation", text),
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
            "input_ref": text,
            "output_ref": text,
        }.items()
    },
}

# Never cut: a result with one that is too long is refused.
IDENTITY = ("run_id", "agent", "version", "set", "set_version", "case_subset", "case_id", "name")
