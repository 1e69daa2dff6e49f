"""Time OTLP ingest, from the first send until all is queryable, against the plain walk of the same bodies."""

import argparse
import sys
import time
from collections.abc import Callable

import seeded
from senders import over_grpc, over_http, send_all, wait_until_queryable
from server_process import ServerProcess, serving
from targets import Targets

SIZE = 512
# Of the plain walk, on DuckDB and on Postgres.
TARGETS = {"logs": (1.5, 0.5), "traces": (0.35, 0.15)}


def check_stored(server: ServerProcess, headers: dict[str, str], signal: str, requests: int) -> None:
    if signal == "logs":
        stored = sum(
            run["results"]
            for run in server.get("/evals/runs", headers, agent="support-triage", limit=500)["runs"]
        )
        wanted = requests * SIZE
    else:
        traces = [seeded.trace_of(request * SIZE // 4).hex() for request in range(requests)]
        stored = sum(server.get(f"/traces/{trace}", headers)["total_spans"] for trace in traces)
        wanted = 4 * requests
    if stored != wanted:
        raise SystemExit(f"found {stored:,} records where {wanted:,} were sent")


def cpu_rate(work: Callable[[bytes, str], object], bodies: list[bytes], signal: str) -> float:
    started = time.process_time()
    for body in bodies:
        work(body, signal)
    return len(bodies) * SIZE / (time.process_time() - started)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transport", choices=["http", "grpc"], default="http")
    parser.add_argument("--spans", action="store_true", help="send agent spans instead of results")
    parser.add_argument("--requests", type=int, help=f"of {SIZE} records; default 1,000, or 300 of spans")
    parser.add_argument("--senders", type=int, default=4)
    parser.add_argument("--database-url", help="a Postgres database to use instead of DuckDB")
    options = parser.parse_args()
    signal, requests = (
        "traces" if options.spans else "logs",
        options.requests or (300 if options.spans else 1000),
    )

    bodies = list((seeded.span_exports if options.spans else seeded.result_exports)(requests, SIZE))
    walk, parse = (cpu_rate(work, bodies[:200], signal) for work in (seeded.plain_walk, seeded.parse))
    with serving(options.database_url) as server:
        headers = server.new_tenant()
        if options.transport == "http":
            send = over_http(server.otlp_http_url, signal, headers)
        else:
            send = over_grpc(server.otlp_grpc_target, signal, headers)
        started, cpu_before = time.perf_counter(), server.cpu_seconds()
        retries = send_all(send, bodies, options.senders)
        acknowledged = time.perf_counter() - started
        wait_until_queryable(server, headers)
        seconds, cpu = time.perf_counter() - started, server.cpu_seconds() - cpu_before
        check_stored(server, headers, signal, requests)

    records, kind = requests * SIZE, "spans" if options.spans else "results"
    rate = records / seconds
    print(
        f"{records:,} {kind} over {options.transport} into {'Postgres' if options.database_url else 'DuckDB'}"
    )
    print(f"  bare parsing     {parse:>10,.0f} a CPU second")
    print(f"  plain walk       {walk:>10,.0f} a CPU second")
    print(f"  until queryable  {rate:>10,.0f} a second, {rate / parse:.1%} of bare parsing")
    print(f"  until answered   {records / acknowledged:>10,.0f} a second, with {retries} retries")
    print(f"  server process   {records / cpu:>10,.0f} a CPU second")
    targets = Targets()
    targets.at_least("against the plain walk", rate / walk, TARGETS[signal][bool(options.database_url)])
    targets.memory("peak memory", server.peak_bytes, 1024)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
