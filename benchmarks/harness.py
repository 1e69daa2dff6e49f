"""The harness's own cost with a task that does nothing: beside beetle-evals, with tracing, and at scale.

    python -m venv /tmp/beetle && /tmp/beetle/bin/pip install beetle-evals
    python benchmarks/harness.py --beetle-python /tmp/beetle/bin/python

Each measurement has a process of its own, and times making the cases and running them, after a warm-up.
Ours also redacts and writes its results file, and with tracing its spans. Beetle keeps results in memory,
and the SDK's spans are encoded and thrown away.
"""

import argparse
import gc
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from targets import Targets

TIMEOUT, CONCURRENCY = 30, 4
# Beetle looks at every open trial after each result, so it does best on a small run.
SIZES = (200, 2_000)
SCALED, MOST = 10_000, 100_000
RSS_BYTES = 1 if sys.platform == "darwin" else 1024


def task(case: object) -> str:
    return "ok"


def ours(cases: int, folder: Path, *, trace: bool = False) -> None:
    from signaldb_harness import Case, Contains, run

    suite = [Case(f"question {n}", id=f"case-{n}") for n in range(cases)]
    report = run(
        suite,
        task,
        [Contains("ok")],
        timeout=TIMEOUT,
        concurrency=CONCURRENCY,
        trace=trace,
        out=folder / "run.jsonl",
    )
    assert sum(trial.scores["must_contain"].passed is True for trial in report.trials) == cases


def traced(cases: int, folder: Path) -> None:
    ours(cases, folder, trace=True)


def beetle(cases: int, _: Path) -> None:
    from beetle import Case, run
    from beetle.evaluators import Contains

    suite = [Case(f"question {n}", id=f"case-{n}") for n in range(cases)]
    report = run(suite, task, [Contains("ok")], timeout=TIMEOUT, max_concurrency=CONCURRENCY)
    assert len(report.results) == cases and report.pass_rate == 1


def sdk(cases: int, _: Path) -> None:
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    encoded = []

    class Encoder(SpanExporter):
        def export(self, spans: Any) -> SpanExportResult:
            encode_spans(spans).SerializeToString()
            encoded.append(len(spans))
            return SpanExportResult.SUCCESS

    provider = TracerProvider(resource=Resource({"service.name": "task", "service.version": "dev"}))
    provider.add_span_processor(BatchSpanProcessor(Encoder(), max_queue_size=max(cases, 2048)))
    tracer = provider.get_tracer("benchmark")
    shared = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "task",
        "gen_ai.agent.version": "dev",
        "signaldb.eval.run_id": "0" * 36,
    }
    for n in range(cases):
        attributes = {**shared, "signaldb.eval.case_id": f"case-{n}", "signaldb.eval.trial": 0}
        with tracer.start_as_current_span("invoke_agent task", attributes=attributes):
            task(None)
    provider.shutdown()
    assert sum(encoded) == cases


def measure_here(name: str, cases: int, folder: Path) -> None:
    work = {"ours": ours, "traced": traced, "beetle": beetle, "sdk": sdk}[name]
    work(20, folder)
    gc.collect()  # Or the collection that the imports have made due may fall into a short run.
    wall, cpu = time.perf_counter(), time.process_time()
    work(cases, folder)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    if name == "traced":
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

        from signaldb_harness.tracing.span_files import requests_in

        requests = map(ExportTraceServiceRequest.FromString, requests_in(folder / "run.jsonl.spans"))
        assert sum(len(s.spans) for r in requests for of in r.resource_spans for s in of.scope_spans) == cases
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_BYTES
    print(json.dumps({"wall": wall, "cpu": cpu, "bytes": peak}))


def medians(runs: list[tuple[str, str, int]], folder: str, rounds: int) -> list[dict[str, float]]:
    """In turn within each round, so that a change in the machine's load hits all alike."""

    def measure(python: str, name: str, cases: int) -> Any:
        command = [python, __file__, "--measure", name, str(cases), folder]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    found = [[measure(*run) for run in runs] for _ in range(rounds)]
    middles = [
        {key: statistics.median(row[at][key] for row in found) for key in found[0][at]}
        for at in range(len(runs))
    ]
    for (_, name, cases), each in zip(runs, middles, strict=True):
        wall, cpu = (each[clock] / cases * 1e6 for clock in ("wall", "cpu"))
        print(f"{name}, {cases:,} trials: {wall:,.0f} µs a trial, {cpu:,.0f} µs of CPU", flush=True)
    return middles


def command_peak(folder: str) -> int:
    """The whole command: it also reads the cases, prints figures, and uploads to a real server."""
    from server_process import serving

    cases = Path(folder, "cases.jsonl")
    rows = ({"id": f"case-{n}", "input": f"question {n}", "expected": "ok"} for n in range(MOST))
    cases.write_text("\n".join(map(json.dumps, rows)))
    with serving() as server:
        key = server.new_tenant()["authorization"].removeprefix("Bearer ")
        command = [
            sys.executable,
            "-m",
            "signaldb_cli",
            "evals",
            "run",
            str(cases),
            "--task",
            f"{__file__}:task",
        ]
        command += [
            "--timeout",
            str(TIMEOUT),
            "--concurrency",
            str(CONCURRENCY),
            "--out",
            f"{folder}/cli.jsonl",
        ]
        command += ["--url", str(server.api.base_url), "--otlp-url", server.otlp_http_url]
        env = {name: value for name, value in os.environ.items() if not name.startswith("SIGNALDB_")}
        process = subprocess.Popen(command, env=env | {"SIGNALDB_API_KEY": key}, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0 and not Path(folder, "cli.jsonl.spans").exists()
    return usage.ru_maxrss * RSS_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--beetle-python", metavar="FILE", help="An interpreter that has beetle-evals.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="cpu suits a busy machine.")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure_here(args.measure[0], int(args.measure[1]), Path(args.measure[2]))
        return 0
    if not args.beetle_python:
        parser.error("--beetle-python is required")
    from server_process import scratch_folder

    targets, python, clock = Targets(), sys.executable, args.clock
    with scratch_folder() as folder:
        for cases in SIZES:
            own, peer = medians(
                [(python, "ours", cases), (args.beetle_python, "beetle", cases)], folder, args.rounds
            )
            targets.at_most("time against beetle-evals", own[clock] / peer[clock], 1)
        runs = [(python, name, SCALED) for name in ("ours", "traced", "sdk")]
        runs += [(python, name, MOST) for name in ("ours", "traced")]
        off, on, plain, most_off, most_on = medians(runs, folder, args.rounds)
        targets.at_most("what tracing adds, against the SDK", (on[clock] - off[clock]) / plain[clock], 1.5)
        targets.at_most("ten times the cases", most_off[clock] / off[clock], 12)
        targets.at_most("ten times the cases, traced", most_on[clock] / on[clock], 12)
        targets.memory(f"{MOST:,} trials", int(most_off["bytes"]), 500)
        targets.memory(f"{MOST:,} trials, traced", int(most_on["bytes"]), 500)
        targets.memory(f"{MOST:,} trials by `evals run`, traced and stored", command_peak(folder), 500)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
