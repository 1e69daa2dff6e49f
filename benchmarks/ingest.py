"""Time OTLP ingest, from the first send until all is queryable, against the plain walk of the same bodies."""

import argparse
import http.client
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import grpc
import seeded
from server_process import ServerProcess, serving

SIZE = 512
METHODS = {
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
}
# Sends one body. False means that the server asked for it again.
Send = Callable[[bytes], bool]


def over_http(server: ServerProcess, signal: str, headers: dict[str, str]) -> Send:
    local = threading.local()

    def send(body: bytes) -> bool:
        if not hasattr(local, "connection"):
            local.connection = http.client.HTTPConnection(urlsplit(server.otlp_http_url).netloc)
        local.connection.request(
            "POST", f"/v1/{signal}", body, {"content-type": "application/x-protobuf", **headers}
        )
        answer = local.connection.getresponse()
        if (content := answer.read()) and answer.status != 503:
            raise SystemExit(f"the server answered {answer.status}: {content!r}")
        return bool(answer.status == 200)

    return send


def over_grpc(server: ServerProcess, signal: str, headers: dict[str, str]) -> Send:
    export = grpc.insecure_channel(server.otlp_grpc_target).unary_unary(METHODS[signal])

    def send(body: bytes) -> bool:
        try:
            if content := export(body, metadata=tuple(headers.items()), timeout=10):
                raise SystemExit(f"the server answered {content!r}")
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
            return False
        return True

    return send


def send_all(send: Send, bodies: list[bytes], senders: int) -> int:
    """Return how many times the server pushed back."""

    def deliver(body: bytes) -> int:
        retries = 0
        while not send(body):
            retries += 1
            time.sleep(2)  # As the server's answer asks.
        return retries

    with ThreadPoolExecutor(senders) as pool:
        return sum(pool.map(deliver, bodies))


def wait_until_queryable(server: ServerProcess, headers: dict[str, str]) -> None:
    """Batches are stored in order, so all earlier ones are queryable once a one-row upload is."""
    run = {"agent": "marker", "version": "1", "set": "marker", "format": "csv"}
    answer = server.api.post(
        "/evals/results", params=run, headers=headers, content="case_id,name,score\nc,n,1"
    )
    ingest_id = answer.raise_for_status().json()["ingest_id"]
    while server.get(f"/ingests/{ingest_id}", headers)["status"] == "pending":
        time.sleep(0.05)


def check_stored(server: ServerProcess, headers: dict[str, str], signal: str, requests: int) -> None:
    if signal == "logs":
        stored = sum(
            run["results"]
            for run in server.get("/evals/runs", headers, agent="support-triage", limit=500)["runs"]
        )
        wanted = requests * SIZE
    else:
        traces = [seeded.span_trace_id(request * SIZE).hex() for request in range(requests)]
        stored = sum(server.get(f"/traces/{trace}", headers)["total_spans"] for trace in traces)
        wanted = 4 * requests
    if stored != wanted:
        raise SystemExit(f"found {stored:,} records where {wanted:,} were sent")


def cpu_rate(work: Callable[[bytes, str], object], bodies: list[bytes], signal: str) -> float:
    started = time.process_time()
    for body in bodies:
        work(body, signal)
    return len(bodies) * SIZE / (time.process_time() - started)


def main() -> None:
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
        send = (over_http if options.transport == "http" else over_grpc)(server, signal, headers)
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
    print(f"  until queryable  {rate:>10,.0f} a second: {rate / walk:.2f}x the plain walk")
    print(f"  until answered   {records / acknowledged:>10,.0f} a second, with {retries} retries")
    print(f"  server process   {records / cpu:>10,.0f} a CPU second, {server.peak_bytes >> 20:,} MiB at peak")


if __name__ == "__main__":
    main()
