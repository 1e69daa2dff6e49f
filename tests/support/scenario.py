"""Two small runs with traces, whose figures can be worked out by eye."""

import json
import time
from hashlib import sha256

from signaldb_core.times import HOUR

MILLISECOND = 10**6


def trace_id(run_id, case_id):
    return sha256(f"{run_id}/{case_id}".encode()).hexdigest()[:32]


def span_id(number):
    return f"{number:016x}"


def _messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def agent_spans(trace, start_ns, tools, *, latency_ms=100, question="?", answer="!"):
    """An agent span that repeats its one chat span's 120 tokens, and a span for each tool."""
    tokens = {"tokens_in": 100, "tokens_out": 20}
    messages = {
        "gen_ai.input.messages": _messages("user", question),
        "gen_ai.output.messages": _messages("assistant", answer),
    }
    children = [
        {"operation": "chat", **tokens},
        *({"operation": "execute_tool", "tool_name": t} for t in tools),
    ]
    root = {"operation": "invoke_agent", "attributes": json.dumps(messages), **tokens}
    return [
        {
            "trace_id": trace,
            "span_id": span_id(n),
            "parent_span_id": span_id(1) if n > 1 else None,
            "name": span["operation"],
            "start_ns": start_ns + n,
            "end_ns": start_ns + n + (latency_ms if n == 1 else 1) * MILLISECOND,
            **span,
        }
        for n, span in enumerate([root, *children], 1)
    ]


def put_run(tenant, run_id, cases, *, hours_ago=1, agent="triage", version="1", set="golden", **batch):
    """`cases` maps each case id to (its Correctness result, its tool calls)."""
    start_ns = time.time_ns() - hours_ago * HOUR
    identity = {"run_id": run_id, "agent": agent, "version": version, "set": set, "name": "Correctness"}
    results, spans = [], []
    for case_id, (result, tools) in cases.items():
        trace = trace_id(run_id, case_id)
        link = {"case_id": case_id, "trace_id": trace, "span_id": span_id(1), "time_ns": start_ns}
        results.append(identity | link | result)
        spans += agent_spans(trace, start_ns, tools, question=f"about {case_id}", answer=f"from {run_id}")
    tenant.put(results, spans=spans, **batch)


def put_both(tenant):
    """`refund` regresses, `invoice` improves, `shipping` goes unjudged and `warranty` is missing."""
    good, bad = {"score": 1.0}, {"score": 0.0, "explanation": "skipped the policy"}
    put_run(
        tenant,
        "old",
        {
            "refund": (good, ["lookup", "policy", "refund"]),
            "invoice": (bad, []),
            "shipping": (good, []),
            "warranty": (good, []),
            "a/b ü": (good, []),
        },
        hours_ago=2,
    )
    put_run(
        tenant,
        "new",
        {
            "refund": (bad, ["lookup", "refund", "refund"]),
            "invoice": (good, []),
            "shipping": ({"error": "timeout"}, []),
            "a/b ü": (good, []),
        },
        version="2",
    )
