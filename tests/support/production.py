"""Production results and spans, to store with `Tenant.put`."""

import json
import time

from signaldb_core.times import HOUR

START = (time.time_ns() // HOUR - 30) * HOUR


def trace(number):
    return f"{number + 1:032x}"


def result(number, name="Tone", at=None, **fields):
    usual = {"agent": "shop", "version": "1", "time_ns": START + (number if at is None else at)}
    return usual | {"trace_id": trace(number), "name": name} | fields


def spans(number, question, answer):
    said = {
        f"gen_ai.{way}.messages": [{"role": role, "parts": [{"type": "text", "content": text}]}]
        for way, role, text in (("input", "user", question), ("output", "assistant", answer))
    }
    own = {"trace_id": trace(number), "start_ns": START, "end_ns": START}
    return [
        own | {"span_id": "1" * 16},
        own
        | {
            "span_id": "2" * 16,
            "parent_span_id": "1" * 16,
            "operation": "chat",
            "attributes": json.dumps(said),
        },
    ]
