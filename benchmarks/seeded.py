"""Seeded OTLP exports that look like a real harness's, and the plain walk that they are measured against."""

import hashlib
import json
import random
import time
from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

EVALUATORS = ("Correctness", "Tone", "ToolTrajectory", "Groundedness", "Safety")
CASES_PER_RUN = 10_000
TOOLS = ("lookup_order", "update_order", "issue_refund", "search_help")

_VOCABULARY = (
    "the agent customer order refund answer policy tool asked gave missed correct polite invoice shipping "
    "address because but although first then never cites explains confirms skips wrong right amount date "
    "account plan cancel warranty escalates apologises repeats source claim supported größe 日本"
)
_MARK = bytes.fromhex("fa17c3e9d05b")  # Ends each trace id, so that `copy_of` finds it.
_WORDS = _VOCABULARY.split()
_FIELDS = {str: "string_value", int: "int_value", float: "double_value"}


def _set(record: Any, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        held = record.attributes.add(key=key).value
        if isinstance(value, list):
            held.array_value.values.add(string_value=value[0])
        else:
            setattr(held, _FIELDS[type(value)], value)


def _prose(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_WORDS, k=words))


def _messages(rng: random.Random, role: str) -> str:
    """About 1 KB."""
    parts = [{"type": "text", "content": _prose(rng, 140)}]
    return json.dumps([{"role": role, "parts": parts}], ensure_ascii=False)


def _resource(holder: Any) -> Any:
    _set(holder.resource, {"service.name": "support-triage", "telemetry.sdk.language": "python"})
    return holder


def trace_of(case: int, seed: int = 0) -> bytes:
    """The trace of a case, counted across runs. Its results and its four spans share it."""
    return hashlib.blake2b(f"{seed}/{case}".encode(), digest_size=16 - len(_MARK)).digest() + _MARK


def run_id(run: int, seed: int = 0) -> str:
    return f"run-{seed:04}-{run}"


def copy_of(body: bytes, number: int) -> bytes:
    """An export of seed 0 with run and trace ids of its own, made far faster than a new one."""
    body = body.replace(run_id(0)[:-1].encode(), run_id(0, number)[:-1].encode())
    return body.replace(_MARK, hashlib.blake2b(str(number).encode(), digest_size=len(_MARK)).digest())


def result_exports(
    requests: int, size: int = 512, seed: int = 0, cases: int = CASES_PER_RUN
) -> Iterator[bytes]:
    """Results of ten attributes each, in runs of so many cases by five evaluators."""
    rng, now, trace_id = random.Random(seed), time.time_ns(), b""
    for request in range(requests):
        export = ExportLogsServiceRequest()
        scope = _resource(export.resource_logs.add()).scope_logs.add(scope={"name": "harness"})
        for number in range(request * size, (request + 1) * size):
            case, evaluator = divmod(number, len(EVALUATORS))
            trace_id, score = trace_id if evaluator else trace_of(case, seed), rng.betavariate(5, 2)
            run, case = divmod(case, cases)
            record = scope.log_records.add(
                observed_time_unix_nano=now + number,
                event_name="gen_ai.evaluation.result",
                trace_id=trace_id,
                span_id=trace_id[:8],
                flags=1,
            )
            attributes = {
                "gen_ai.evaluation.name": EVALUATORS[evaluator],
                "gen_ai.evaluation.score.value": score,
                "gen_ai.evaluation.score.label": "pass" if score >= 0.5 else "fail",
                "gen_ai.evaluation.explanation": _prose(rng, rng.randint(5, 35)),
                "gen_ai.agent.name": "support-triage",
                "gen_ai.agent.version": f"1.{run}.0",
                "signaldb.eval.run_id": run_id(run, seed),
                "signaldb.eval.set": "triage-golden",
                "signaldb.eval.case_id": f"case-{case:05}",
                "signaldb.eval.evaluator": f"{EVALUATORS[evaluator].lower()}@2.1.0",
            }
            _set(record, attributes)
        yield export.SerializeToString()


def span_exports(
    requests: int, size: int = 512, seed: int = 0, cases: int = CASES_PER_RUN
) -> Iterator[bytes]:
    """Traces of four spans: an agent and a chat span with 2 KB of messages each, and two tool calls."""
    rng, now = random.Random(seed), time.time_ns()
    for request in range(requests):
        export = ExportTraceServiceRequest()
        scope = _resource(export.resource_spans.add()).scope_spans.add(scope={"name": "agent"})
        for number in range(request * size, (request + 1) * size):
            step, trace_id = number % 4, trace_of(number // 4, seed)
            operation = ("invoke_agent", "chat", "execute_tool", "execute_tool")[step]
            attributes: dict[str, Any] = {"gen_ai.operation.name": operation}
            if operation == "execute_tool":
                attributes |= {
                    "gen_ai.tool.name": rng.choice(TOOLS),
                    "gen_ai.tool.call.id": f"call-{number}",
                    "gen_ai.tool.call.arguments": json.dumps({"order": rng.randrange(10**6)}),
                    "gen_ai.tool.call.result": _prose(rng, 20),
                }
            else:
                attributes |= {
                    "gen_ai.agent.name": "support-triage",
                    "gen_ai.provider.name": "openai",
                    "gen_ai.request.model": "gpt-4o-mini",
                    "gen_ai.request.temperature": 0.2,
                    "gen_ai.response.finish_reasons": ["stop"],
                    "gen_ai.usage.input_tokens": rng.randint(100, 2000),
                    "gen_ai.usage.output_tokens": rng.randint(20, 400),
                    "gen_ai.input.messages": _messages(random.Random(number // 4 % cases), "user"),
                    "gen_ai.output.messages": _messages(rng, "assistant"),
                }
            span = scope.spans.add(
                trace_id=trace_id,
                span_id=rng.randbytes(8) if step else trace_id[:8],
                parent_span_id=trace_id[:8] if step else b"",
                name=operation,
                kind=1,
                start_time_unix_nano=now + number,
                end_time_unix_nano=now + number + rng.randrange(10**9),
            )
            _set(span, attributes)
        yield export.SerializeToString()


def parse(body: bytes, signal: str) -> list[Any]:
    """Bare protobuf parsing: each scope's records, untouched."""
    if signal == "logs":
        return [
            s.log_records
            for r in ExportLogsServiceRequest.FromString(body).resource_logs
            for s in r.scope_logs
        ]
    return [s.spans for r in ExportTraceServiceRequest.FromString(body).resource_spans for s in r.scope_spans]


def plain_walk(body: bytes, signal: str) -> list[dict[str, Any]]:
    """The yardstick: parse an export and loop over it into dicts, checking and storing nothing."""
    rows = []
    for records in parse(body, signal):
        for record in records:
            row = {"trace_id": record.trace_id.hex(), "span_id": record.span_id.hex()}
            row["time"] = record.observed_time_unix_nano if signal == "logs" else record.start_time_unix_nano
            for pair in record.attributes:
                value = pair.value
                row[pair.key] = getattr(value, value.WhichOneof("value"))
            rows.append(row)
    return rows
