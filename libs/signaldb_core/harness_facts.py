"""What more than one part of the program knows of a harness."""

import orjson

# Strands Evals puts these on other spans than its results, so they are read with the trace.
STRANDS_INPUT, STRANDS_OUTPUT = "gen_ai.evaluation.case.input", "gen_ai.evaluation.data.actual_output"

# promptfoo scores a crashed assertion as 0, and often only the start of the reason says so.
PROMPTFOO_CRASH_REASONS = (
    "Custom function threw error",
    "Python code execution failed",
    "Ruby code execution failed",
    "Webhook error",
    "API call error",
    "API error",
    "Could not extract JSON from",
)


def strands_text(value: object) -> str:
    """Strands writes every value as JSON, so plain text comes in quotes."""
    try:
        inner = orjson.loads(str(value))
    except orjson.JSONDecodeError:
        inner = None
    return inner if isinstance(inner, str) else str(value)
