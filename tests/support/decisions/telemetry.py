"""A run as OpenTelemetry. Usage, input and output are only in spans, and only traces tell repeats apart."""

import json
import time

from support import otlp
from support.decisions.runs import CRASH, LATENCY_MS, MODEL, TOKENS_IN, TOKENS_OUT


def _messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def model_call(trial):
    """The attributes of a trial's `chat` span."""
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": MODEL,
        "gen_ai.usage.input_tokens": TOKENS_IN,
        "gen_ai.usage.cache_read.input_tokens": trial.cached_tokens,
        "gen_ai.usage.output_tokens": TOKENS_OUT,
        "gen_ai.output.messages": _messages("assistant", trial.answer),
        **({} if trial.stated_cost is None else {"gen_ai.usage.cost": trial.stated_cost}),
    }


def _results(trial):
    if trial.crashed:
        yield {otlp.CASE: trial.case, "signaldb.eval.task_error": CRASH}
    for name, score in trial.scores.items():
        outcome = {"error.type": "TimeoutError"} if score is None else {otlp.SCORE: score}
        yield {otlp.CASE: trial.case, otlp.NAME: name, **outcome}


def exports(run, *, as_events):
    spans, records, began = [], [], time.time_ns() - 600 * 10**9
    for index, trial in enumerate(run.trials):
        trace, agent, call = (run.random_id(size, index, part) for part, size in enumerate((16, 8, 8)))
        start = began + index * 10**6
        end = start + LATENCY_MS * 10**6
        shared = {"trace_id": trace, "start_time_unix_nano": start, "end_time_unix_nano": end}
        asked = {"gen_ai.operation.name": "invoke_agent"}
        asked["gen_ai.input.messages"] = _messages("user", trial.question)
        events = [otlp.event(each, time_unix_nano=end) for each in _results(trial) if as_events]
        status = {"code": 2, "message": CRASH} if trial.crashed else None
        spans.append(
            otlp.span(asked, name="invoke_agent", span_id=agent, events=events, status=status, **shared)
        )
        if not trial.crashed:
            spans.append(
                otlp.span(model_call(trial), name="chat", span_id=call, parent_span_id=agent, **shared)
            )
        link = {"trace_id": trace, "span_id": agent, "time_unix_nano": end}
        records += [otlp.log(each, event_name=otlp.EVENT, **link) for each in _results(trial)]
    resource = {"service.name": "triage", "service.version": run.name}
    resource |= {otlp.RUN: run.name, "signaldb.eval.set": "golden"}
    traces = otlp.traces(*spans, resource=resource)
    return [traces] if as_events else [otlp.logs(*records, resource=resource), traces]


def send(tenant, export, transport):
    """`transport` is `protobuf` or `json`, which go over HTTP, or `grpc`. Nothing may be rejected."""
    signal, server = otlp.signal_of(export), tenant.server
    if transport == "grpc":
        assert otlp.call(server, export.SerializeToString(), tenant.headers, signal) == b""
    elif transport == "json":
        answer = otlp.post(server, otlp.as_json(export), tenant.headers | otlp.JSON, signal)
        assert (answer.status_code, answer.json()) == (200, {})
    else:
        answer = otlp.post(server, export.SerializeToString(), tenant.headers, signal)
        assert (answer.status_code, answer.content) == (200, b"")
