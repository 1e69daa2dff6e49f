"""Seeded, untidy results and spans, for holding fast code equal to plain code."""

import json

from signaldb_core.records.columns import TASK_ERROR
from signaldb_core.scoring.trial_verdicts import WHOLE_TRIAL

NAMES = ("Correct", "Toxicity", "Tone")
# The last three are one id: composed, decomposed, and half of each.
CASES = ("a", "b", "c", "d", "e", "\u00e9\u00e9", "e\u0301e\u0301", "\u00e9e\u0301")
SETTINGS = (
    {},
    {"direction": "lower"},
    {"direction": "neutral"},
    {"pass_threshold": 0.8},
    {"scale": [0, 10]},
    {"pass_labels": ["warm"], "fail_labels": ["yes"]},
)


def trace_id(number):
    return f"{number + 1:032x}"


def results(chance, count, traces=range(12)):
    """Each call has oddities of its own, so that tidy runs come up as often as untidy ones."""
    crashes, numbered, traced, shared, labels, sent, whole, loose, inputs = (
        chance.random() < share for share in (0.4, 0.5, 0.7, 0.25, 0.6, 0.3, 0.1, 0.2, 0.4)
    )
    rows, shift = [], chance.choice([0, 0, 1])
    for _ in range(count):
        case = chance.randrange(len(CASES))
        row = {
            "case_id": CASES[case],
            "name": chance.choice(NAMES),
            "score": chance.choice([0, 0.3, 0.6, 1, 1, 7]),
        }
        optional = (
            (numbered, 1, {"trial": chance.randrange(2)}),
            (traced, 0.9, {"trace_id": trace_id(chance.choice(traces) if shared else traces[case])}),
            (traced, 0.9, {"span_id": f"{chance.randint(1, 3):016x}"}),
            (labels, 0.7, {"label": chance.choice(["pass", "fail", "yes", "no", "warm"])}),
            (labels, 0.2, {"score": None}),
            (sent, 0.3, {"direction": chance.choice(["higher", "lower", "neutral"])}),
            (sent, 0.3, {"scale_min": 0, "scale_max": chance.choice([1, 10])}),
            (whole, 0.8, {"verdict": chance.choice(["pass", "fail"])}),
            (whole, 0.3, {"evaluator": WHOLE_TRIAL}),
            (loose, 0.2, {chance.choice(["case_id", "name"]): None}),
            (inputs, 1, {"input": f"question {min(case, 5) + shift}"}),
            (True, 0.1, {"error": "timeout"}),
            (True, 0.2, {"latency_ms": chance.choice([5.0, 50.0]), "category": "billing"}),
            (crashes, 0.1, {"kind": TASK_ERROR, "task_error": "KeyError", "name": None, "score": None}),
            (crashes, 0.05, {"task_error": "KeyError"}),
        )
        for is_on, share, fields in optional:
            row |= fields if is_on and chance.random() < share else {}
        rows.append({"kind": 0} | row)
    return rows


def span(chance, trace, number):
    """The same trace and number give the same ids. Its time has nothing to do with its results'."""
    start = chance.choice([10**18, 15 * 10**17]) + chance.randrange(10**9)
    asked = [{"role": "user", "parts": [{"type": "text", "content": f"question {trace % 12}"}]}]
    return {
        "trace_id": trace_id(trace),
        "span_id": f"{number:016x}",
        "parent_span_id": f"{1:016x}" if number > 1 else None,
        "operation": ("invoke_agent", "chat", "execute_tool")[number - 1],
        "start_ns": start,
        "end_ns": start + chance.randrange(10**9),
        "tokens_in": chance.randrange(100),
        "cache_read_tokens": 0,
        "cost_usd": chance.random(),
        "attributes": json.dumps({"gen_ai.input.messages": asked} if number < 3 else {}),
    }
