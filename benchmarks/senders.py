"""OTLP senders that cost little themselves, and retry as exporters do."""

import http.client
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from urllib.parse import urlsplit

import grpc
from server_process import ServerProcess

_T = TypeVar("_T")

METHODS = {
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
}
# Sends one body. False means that the server asked for it again.
Send = Callable[[bytes], bool]


def over_http(url: str, signal: str, headers: dict[str, str]) -> Send:
    local = threading.local()

    def send(body: bytes) -> bool:
        if not hasattr(local, "connection"):
            local.connection = http.client.HTTPConnection(urlsplit(url).netloc)
        local.connection.request(
            "POST", f"/v1/{signal}", body, {"content-type": "application/x-protobuf", **headers}
        )
        answer = local.connection.getresponse()
        if (content := answer.read()) and answer.status != 503:
            raise SystemExit(f"the server answered {answer.status}: {content!r}")
        return bool(answer.status == 200)

    return send


def over_grpc(target: str, signal: str, headers: dict[str, str]) -> Send:
    export = grpc.insecure_channel(target).unary_unary(METHODS[signal])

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


def send_all(send: Callable[[_T], bool], bodies: Iterable[_T], senders: int = 4) -> int:
    """Return how many times the server pushed back."""

    def deliver(body: _T) -> int:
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


def wait_until_idle(*servers: ServerProcess) -> float:
    """Until their jobs have caught up: each has used under a tenth of a core for four seconds.

    A server that waits for Postgres uses no CPU, and is busy too. Returns how long they were busy.
    """
    started = busy_until = time.monotonic()
    while time.monotonic() - busy_until < 4:
        before = [server.cpu_seconds() for server in servers]
        time.sleep(0.5)
        for server, used in zip(servers, before, strict=True):
            if server.cpu_seconds() - used > 0.05 or server.waits_for_postgres():
                busy_until = time.monotonic()
    return busy_until - started
