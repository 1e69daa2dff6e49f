"""Small cases, tasks and readers for the harness's tests. Child processes import the tasks from here."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from signaldb_harness import Case, run, tool
from signaldb_harness.tracing.span_files import requests_in, spans_beside

EXAMPLES = Path(__file__).parents[2] / "examples" / "harness"


def numbered(count, **fields):
    return [Case(str(n), id=f"c{n}", **{"expected": str(n), **fields}) for n in range(count)]


def echo(case):
    return case.input


def score_of(evaluator, output, case=None):
    (score,) = run([case or Case("q")], lambda _: output, [evaluator]).trials[0].scores.values()
    return score


def write(name, *rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(name)


def rows_in(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def spans_of(report):
    requests = map(ExportTraceServiceRequest.FromString, requests_in(spans_beside(report.file)))
    return [span for r in requests for of in r.resource_spans for s in of.scope_spans for span in s.spans]


def eventually(holds, seconds=20):
    deadline = time.monotonic() + seconds
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@tool
def look_up(word):
    return word


def unruly(case):
    with trace.get_tracer("agent").start_as_current_span("think"):
        if case.input == "raise":
            raise KeyError("gone")
        if case.input == "die":
            os._exit(7)
    if case.input == "spin":
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        Path("pids").write_text(f"{os.getpid()} {helper.pid}")
        while True:
            time.sleep(0.01)
    return look_up(case.input)


def model_call(tokens_in, tokens_out=100, **more):
    usage = {"gen_ai.usage.input_tokens": tokens_in, "gen_ai.usage.output_tokens": tokens_out}
    about = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
    trace.get_tracer("agent").start_span("chat", attributes=about | usage | more).end()


def tool_span(name, **more):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **more}
    return trace.get_tracer("agent").start_as_current_span(f"execute_tool {name}", attributes=attributes)


def cached(case):
    model_call(10_000, **{"gen_ai.usage.cache_read.input_tokens": 9000})
    return case.input


def uncached(case):
    with ThreadPoolExecutor() as pool:
        pool.submit(model_call, 10_000)
    return case.input


def in_a_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()


def with_a_thread(case):
    model_call(1000)
    in_a_thread(lambda: (model_call(2000), look_up("lamp")))
    return case.input


def with_a_framework(case):
    with tool_span("search", **{"gen_ai.tool.call.arguments": '{"query": "lamp"}'}):
        model_call(1000)
    with tool_span("look_up"):
        look_up("wrapped")
    return look_up("bare")
