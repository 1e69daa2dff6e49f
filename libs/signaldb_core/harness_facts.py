"""What more than one part of the program knows of a harness."""

import re

import orjson

# The evaluator that holds a harness's verdict on a whole trial, where no check of its own does.
OVERALL = "overall"

# Starts the task error of what a harness set out to run and did not. Such a run is not whole.
NOT_RUN = "not run: "

# Strands Evals puts these on other spans than its results, so they are read with the trace.
STRANDS_INPUT, STRANDS_OUTPUT = "gen_ai.evaluation.case.input", "gen_ai.evaluation.data.actual_output"

# promptfoo scores whatever goes wrong in an assertion as 0, and often only the reason says what it was.
_GRADER_FAILED = (
    "API call error:",
    "API error:",
    "Assertion aggregation error:",
    "Could not extract JSON from",
    "Could not perform remote grading",
    "Embedding not found",
    "Error parsing output:",
    "Invalid regex pattern:",
    "Invalid similarity score:",
    "Model grader produced a malformed response",
    "Moderation API error:",
    "Rate limit exceeded",
    "Scoring function error:",
    "Search rubric evaluation failed:",
    "Unknown error fetching",
    "Webhook error:",
)
_SCRIPT_THREW = (
    "Custom function threw error",
    "Error running Python script",
    "Error running Ruby script",
    "Python code execution failed",
    "Ruby code execution failed",
)
# These may quote the answer, so the rest of their words say nothing.
_ANSWER_UNFIT = re.compile(
    r"valid JSON|in JSON at|Cannot read propert|Transform failed|\(<(?:unknown|string)>, line"
    r"|\b(?:Assertion|Attribute|Index|JSONDecode|Key|Parser|Validation|Value)Error\b"
)
_SCRIPT_BROKEN = re.compile(
    r"\b(?:Import|Indentation|Load|ModuleNotFound|Name|Syntax)Error\b"
    r"|is not defined|Cannot find (?:module|package)|must return a"
)
# Only what libraries write. A script's own message may speak of keys, quotas or time in the answer.
_CALL_FAILED = re.compile(
    r"error: (?:fetch failed|Connection error|(?:401|403|429|5\d\d) [A-Za-z])"
    r"|error: (?i:request|judge|grader|model) timed out"
    r"|\bE(?:CONN[A-Z]+|NOTFOUND|TIMEDOUT)\b|(?:API|Authentication|Connection|RateLimit|Server|Timeout)Error\b"
)
_REASON_READ = 4096  # Characters. A reason may hold a whole answer.


def promptfoo_judge_failed(reason: str) -> bool:
    """Whether a failed assertion's reason blames the assertion, and not the answer.

    A script that throws has failed the answer, as `JSON.parse(output)` does on an apology, unless the
    error shows that the script is broken or that a service it calls is down.
    """
    if not reason.startswith(_SCRIPT_THREW):
        return reason.startswith(_GRADER_FAILED)
    message, _, stack = reason[:_REASON_READ].partition("\n")
    if _ANSWER_UNFIT.search(message):
        return False
    uncompiled = "at new Function (" in stack
    return uncompiled or bool(_SCRIPT_BROKEN.search(message) or _CALL_FAILED.search(message))


def promptfoo_assertion_threw(stack: str) -> bool:
    """Whether an error that ended a test came from an assertion that could not run.

    promptfoo reports that as it does a provider's crash, so only the stack tells them apart.
    """
    stack = stack[:_REASON_READ]
    in_assertion = re.search(r"^ +at (?:async )?runAssertion", stack, re.MULTILINE)
    # It also throws to cut a test short at its first real failure.
    cut_short = ".addResult (" in stack
    return bool(in_assertion) and not cut_short and not _ANSWER_UNFIT.search(stack.partition("\n")[0])


def strands_text(value: object) -> str:
    """Strands writes every value as JSON, so plain text comes in quotes."""
    try:
        inner = orjson.loads(str(value))
    except orjson.JSONDecodeError:
        inner = None
    return inner if isinstance(inner, str) else str(value)
