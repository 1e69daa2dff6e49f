"""Time one result a request from 32 senders, against a do-nothing endpoint on the same server stack."""

import argparse
import asyncio
import multiprocessing
import socket
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import seeded
import uvicorn
import uvloop
from senders import wait_until_queryable
from server_process import serving
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from targets import Targets, seconds

SENDERS = 32


async def _discard(request: Request) -> Response:
    await request.body()
    return Response()


def do_nothing(bound: socket.socket) -> None:
    app = Starlette(routes=[Route("/v1/logs", _discard, methods=["POST"])])
    uvicorn.Server(uvicorn.Config(app, log_level="error", server_header=False)).run([bound])


async def _sender(port: int, requests: Iterator[bytes]) -> None:
    # Bare sockets, since an HTTP client would cost more than the endpoint that it measures.
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for request in requests:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200") or b"content-length: 0\r\n" not in head:
            raise SystemExit(f"the server answered {head!r}")
    writer.close()


def send(port: int, headers: dict[str, str], bodies: list[bytes]) -> None:
    head = "POST /v1/logs HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/x-protobuf\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    requests = (b"%bcontent-length: %d\r\n\r\n%b" % (head.encode(), len(body), body) for body in bodies)

    async def everyone() -> None:
        await asyncio.gather(*(_sender(port, requests) for _ in range(SENDERS)))

    uvloop.run(everyone())


def idle_rate(bodies: list[bytes]) -> float:
    with socket.create_server(("127.0.0.1", 0)) as bound:
        process = multiprocessing.get_context("spawn").Process(target=do_nothing, args=(bound,))
        process.start()
        try:
            port, headers = bound.getsockname()[1], {"authorization": f"Bearer {'0' * 46}"}
            send(port, headers, bodies[:100])
            return len(bodies) / seconds(lambda: send(port, headers, bodies))
        finally:
            process.terminate()
            process.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=50_000)
    parser.add_argument("--database-url", help="a Postgres database to use instead of DuckDB")
    options = parser.parse_args()

    bodies = list(seeded.result_exports(options.requests, size=1))
    yardstick = idle_rate(bodies)
    with serving(options.database_url) as server:
        headers = server.new_tenant()
        started, cpu_before = time.perf_counter(), server.cpu_seconds()
        send(urlsplit(server.otlp_http_url).port or 0, headers, bodies)
        wait_until_queryable(server, headers)
        rate, cpu = len(bodies) / (time.perf_counter() - started), server.cpu_seconds() - cpu_before
        runs = server.get("/evals/runs", headers, agent="support-triage")["runs"]
        if (stored := sum(run["results"] for run in runs)) != len(bodies):
            raise SystemExit(f"found {stored:,} results where {len(bodies):,} were sent")

    print(f"{len(bodies):,} requests of one result, from {SENDERS} senders")
    print(f"  do-nothing endpoint {yardstick:>8,.0f} a second")
    print(f"  until queryable     {rate:>8,.0f} a second, {cpu / len(bodies) * 1e6:,.0f} µs of CPU each")
    targets = Targets()
    targets.at_least("against the do-nothing endpoint", rate / yardstick, 0.25)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
