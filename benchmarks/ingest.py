"""Time OTLP ingest, from the first send until all is queryable, against the plain walk of the same bodies."""

import argparse
import itertools
import math
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import seeded
from senders import over_grpc, over_http, send_all, wait_until_queryable
from server_process import ServerProcess, serving
from targets import Targets

SIZE = 512
FIRST_RESULTS = 150_000
# Of the plain walk, on DuckDB and on Postgres.
TARGETS = {"logs": (1.2, 0.5), "traces": (0.35, 0.15)}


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


def cpu_seconds(work: Callable[[bytes, str], object], bodies: list[bytes], signal: str) -> float:
    started = time.process_time()
    for body in bodies:
        work(body, signal)
    return time.process_time() - started


@dataclass(frozen=True)
class Timing:
    acknowledged: float
    queryable: float
    cpu: float
    retries: int


def timed_ingest(
    options: argparse.Namespace, signal: str, bodies: list[bytes], *, redact: bool = False
) -> tuple[Timing, int]:
    """On a server of its own. Also gives that server's peak memory."""
    with serving(options.database_url) as server:
        headers = server.new_tenant()
        if redact:
            processor = {"name": "redact", "redact": {"fields": ["phone"]}}
            server.api.post("/processors", json=processor, headers=headers).raise_for_status()
        if options.transport == "http":
            send = over_http(server.otlp_http_url, signal, headers)
        else:
            send = over_grpc(server.otlp_grpc_target, signal, headers)
        started, cpu_before = time.perf_counter(), server.cpu_seconds()
        retries = send_all(send, bodies, options.senders)
        acknowledged = time.perf_counter() - started
        wait_until_queryable(server, headers)
        timing = Timing(
            acknowledged, time.perf_counter() - started, server.cpu_seconds() - cpu_before, retries
        )
        check_stored(server, headers, signal, len(bodies))
        if options.redact:
            check_addresses(server, headers, signal, gone=redact)
    return timing, server.peak_bytes


def with_addresses(bodies: list[bytes], one_in: int) -> list[bytes]:
    """Swap a word for an e-mail address of its length, about once in so many records."""
    word, count = b" apologises ", itertools.count()
    every = max(1, round(bodies[0].count(word) * one_in / SIZE))

    def swap(_: re.Match[bytes]) -> bytes:
        return word if (number := next(count)) % every else b" %03x@ex.com " % (number % 4096)

    return [re.sub(word, swap, body) for body in bodies]


def check_addresses(server: ServerProcess, headers: dict[str, str], signal: str, *, gone: bool) -> None:
    field = "gen_ai.evaluation.explanation" if signal == "logs" else "gen_ai.input.messages"
    found = {}
    for text in ("@ex.com", "[REDACTED:email]"):
        pipeline = [{"where": {"field": field, "op": "contains", "value": text}}, {"limit": 1}]
        document = {"irVersion": 4, "from": signal, "range": {"from": "now-1d", "to": "now+1d"}}
        document |= {"result": "rows", "pipeline": pipeline}
        found[text] = bool(
            server.api.post("/query", json=document, headers=headers).raise_for_status().json().get("rows")
        )
    if list(found.values()) != [not gone, gone]:
        raise SystemExit(f"with redact {'on' if gone else 'off'}, the store holds {found}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transport", choices=["http", "grpc"], default="http")
    parser.add_argument("--spans", action="store_true", help="send agent spans instead of results")
    parser.add_argument("--requests", type=int, help=f"of {SIZE} records; default 2,000, or 600 of spans")
    parser.add_argument("--senders", type=int, default=4)
    parser.add_argument("--database-url", help="a Postgres database to use instead of DuckDB")
    parser.add_argument(
        "--redact",
        type=int,
        nargs="?",
        const=10,
        metavar="N",
        help="then send it all again with `redact` on; one record in N (default 10) holds an e-mail address",
    )
    options = parser.parse_args()
    signal, requests = (
        "traces" if options.spans else "logs",
        options.requests or (600 if options.spans else 2000),
    )

    bodies = list((seeded.span_exports if options.spans else seeded.result_exports)(requests, SIZE))
    if options.redact:
        bodies = with_addresses(bodies, options.redact)
    # Half of the walk comes before the run and half after, as a shared machine's speed drifts.
    walked = cpu_seconds(seeded.plain_walk, bodies[0::2], signal)
    plain, peak_bytes = timed_ingest(options, signal, bodies)
    walked += cpu_seconds(seeded.plain_walk, bodies[1::2], signal)

    records, kind = requests * SIZE, "spans" if options.spans else "results"
    rate, walk = records / plain.queryable, records / walked
    parse = records / cpu_seconds(seeded.parse, bodies, signal)
    print(
        f"{records:,} {kind} over {options.transport} into {'Postgres' if options.database_url else 'DuckDB'}"
    )
    print(f"  bare parsing     {parse:>10,.0f} a CPU second")
    print(f"  plain walk       {walk:>10,.0f} a CPU second")
    print(f"  until queryable  {rate:>10,.0f} a second, {rate / parse:.1%} of bare parsing")
    print(f"  until answered   {records / plain.acknowledged:>10,.0f} a second, with {plain.retries} retries")
    print(f"  server process   {records / plain.cpu:>10,.0f} a CPU second")
    targets = Targets()
    targets.at_least("against the plain walk", rate / walk, TARGETS[signal][bool(options.database_url)])
    targets.memory("peak memory", peak_bytes, 1024)
    if not (options.spans or options.redact or options.database_url):
        first = bodies[: math.ceil(FIRST_RESULTS / SIZE)]
        rate = len(first) * SIZE / timed_ingest(options, signal, first)[0].queryable
        targets.at_least(
            f"the first {len(first) * SIZE:,} after a start, against the plain walk", rate / walk, 1
        )
    if options.redact:
        redacted, peak_bytes = timed_ingest(options, signal, bodies, redact=True)
        print(f"  with redact      {records / redacted.queryable:>10,.0f} a second")
        share = plain.cpu / redacted.cpu
        print(f"  server process   {records / redacted.cpu:>10,.0f} a CPU second, {share:.2f}x")
        targets.at_least("with redact, against without", plain.queryable / redacted.queryable, 0.25)
        targets.memory("peak memory with redact", peak_bytes, 1024)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
