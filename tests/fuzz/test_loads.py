"""Requests that are built to cost much, each against a server process of its own."""

import gzip
import io
import re
import socket
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import httpx
import psutil
import pytest
import zstandard

from support.otlp import envelope, framed
from support.servers import ServerProcess, call, export, post

pytestmark = pytest.mark.slow

MIB = 1 << 20
MAX_MEMORY = 1280 * MIB
MAX_CPU_SECONDS = 10  # For one refusal. Unlike the clock, it does not depend on what else the machine runs.

UPLOAD = "/api/v1/evals/results?agent=a&version=1&set=s"
JSON_ROUTES = ["/api/v1/eval-sets", "/api/v1/query", "/api/v1/evals/gate", "/api/v1/processors:test", "/mcp"]
FILE_ROUTES = [UPLOAD, f"{UPLOAD}&format=jsonl", f"{UPLOAD}&format=csv", "/api/v1/eval-sets/s/cases/import"]
TABLE = b"case_id,name,score\nc,n,1\n"


class Server(ServerProcess):
    def watch(self):
        """Ends a server that is far over the cap, before it harms the machine."""
        with suppress(psutil.Error):
            while self.usage.memory_info().rss < 1.5 * MAX_MEMORY:
                time.sleep(0.02)
            self.usage.kill()

    def peak_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024

    def cpu_seconds(self):
        return sum(self.usage.cpu_times()[:2])

    def address_of(self, path):
        return self.addresses["OTLP/HTTP" if path.startswith("/v1/") else "API"]

    def send(self, path, body, **headers):
        headers = {"content-type": "application/json", "authorization": f"Bearer {self.key}", **headers}
        headers["accept"] = "application/json, text/event-stream"
        url = self.address_of(path) + path
        return httpx.post(url, content=body, headers=headers, timeout=900, verify=False)

    def export(self, body, **options):
        with grpc.insecure_channel(self.addresses["OTLP/gRPC"], **options) as channel:
            try:
                return call(channel, self.key, body)
            except grpc.RpcError as error:
                return error.code()

    def connect(self, path):
        address = urlsplit(self.address_of(path))
        return socket.create_connection((address.hostname, address.port), timeout=120)

    def refuses(self, path, body, **headers):
        before = self.cpu_seconds()
        answer = self.send(path, body, **headers)
        spent = self.cpu_seconds() - before
        print(path, answer.status_code, f"{spent:.1f} s, {self.peak_bytes() // MIB} MiB", answer.text[:120])
        refused = re.search(rb'"isError":true|"error":\{|rejectedLogRecords|too_', answer.content)
        assert answer.status_code in (400, 413, 415, 422) or (answer.status_code == 200 and refused), path
        assert len(answer.content) < MIB
        assert spent < MAX_CPU_SECONDS, path


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "log", data_dir=tmp_path / "data") as started:
        started.usage = psutil.Process(started.start().process.pid)
        threading.Thread(target=started.watch, daemon=True).start()
        assert started.send("/api/v1/eval-sets", b'{"name": "s", "agent": "a"}').status_code == 201
        yield started
        assert started.process.poll() is None, "the server died, or was far over the memory cap"
        print(f"peak memory: {started.peak_bytes() // MIB} MiB")
        assert started.peak_bytes() < MAX_MEMORY
        assert started.send(f"{UPLOAD}&format=csv", TABLE).status_code == 201
        assert post(started.addresses["OTLP/HTTP"], started.key, export("run", ["a"])).status_code == 200


def keys(count):
    return b",".join(b'"%x":1' % number for number in range(count))


def repeated(item, start=b"[", end=b"]", size=31 * MIB):
    return start + (item + b",") * (size // (len(item) + 1)) + item + end


JSON_BODIES = {
    "deep arrays": lambda: b"[" * 200_000 + b"]" * 200_000,
    "deep, within what the parser takes": lambda: b'{"not":' * 800 + b"1" + b"}" * 800,
    "many arrays": lambda: repeated(b"[]"),
    "many arrays in UTF-16": lambda: (
        repeated(b"[]", '["•",'.encode(), size=15 * MIB).decode().encode("utf-16")
    ),
    "many texts": lambda: repeated(b'"ab"', b'{"cases":[', b"]}"),
    "many keys": lambda: b"{%s}" % keys(2_800_000),
    "many keys, within the limit": lambda: b"{%s}" % keys(490_000),
    "many bad cases": lambda: b'{"cases":[%s]}' % b",".join([b"{%s}" % keys(47)] * 10_000),
    "a long number": lambda: b"9" * 31 * MIB,
}


@pytest.mark.parametrize("body", JSON_BODIES)
def test_costly_json_is_refused_on_every_route(server, body):
    made = JSON_BODIES[body]()
    for path in (*JSON_ROUTES, *FILE_ROUTES):
        server.refuses(path, made)
    server.refuses(
        "/v1/logs", b'{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"attributes":[%s,1]}]}]}]}' % made
    )


def zipped(name, size):
    with zipfile.ZipFile(held := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, b" " * size)
    return held.getvalue()


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
FILES = {
    "a ZIP bomb": lambda: zipped("header.json", 512 * MIB),
    "an XML bomb": lambda: f'<!DOCTYPE t [<!ENTITY e0 "ha">{ENTITIES}]><testsuite name="&e12;"/>'.encode(),
    "deep XML": lambda: b"<testsuite>" + b"<a>" * 10 * MIB,
    "many XML attributes": lambda: b"<testsuite %s/>" % b" ".join(b'a%x=""' % n for n in range(2_700_000)),
    "many columns": lambda: b"case_id,name,score" + b",x" * 15 * MIB + b"\nc,n,1\n",
    "many cells": lambda: TABLE + b"x," * 15 * MIB,
    "many keys, within the limit": lambda: b"{%s}" % keys(1_990_000),
    "many bad cases": lambda: b"{%s}\n" % keys(400) * 10_000,
    "many lines": lambda: b"{}\n" * 10 * MIB,
}


@pytest.mark.parametrize("file", FILES)
def test_a_costly_file_is_refused(server, file):
    made = FILES[file]()
    for path in FILE_ROUTES:
        server.refuses(path, made)


def test_compression_bombs_are_refused_on_every_port(server):
    bombs = {"gzip": gzip.compress(bytes(64 * MIB)) * 64, "zstd": zstandard.compress(bytes(64 * MIB)) * 64}
    for encoding, bomb in bombs.items():
        for path in ("/v1/logs", *JSON_ROUTES, *FILE_ROUTES):
            server.refuses(path, bomb, **{"content-encoding": encoding})
    assert (
        server.export(bytes(128 * MIB), compression=grpc.Compression.Gzip)
        == grpc.StatusCode.RESOURCE_EXHAUSTED
    )


def test_costly_protobuf_is_refused_over_http_and_grpc(server):
    deep = b""
    for _ in range(5000):
        deep = framed(5, framed(1, deep))
    for body in (envelope(framed(5, deep)), envelope(framed(6, b"") * 30 * MIB), framed(1, b"") * 30 * MIB):
        before = server.cpu_seconds()
        answer = post(server.addresses["OTLP/HTTP"], server.key, body)
        # An answer of 200 has content only if it rejects records.
        assert answer.status_code in (200, 400, 413) and answer.content
        assert server.export(body) not in (
            b"",
            grpc.StatusCode.UNAVAILABLE,
            grpc.StatusCode.DEADLINE_EXCEEDED,
        )
        assert server.cpu_seconds() - before < MAX_CPU_SECONDS


@pytest.mark.parametrize("path", ["/v1/logs", UPLOAD, "/api/v1/eval-sets", "/mcp"])
@pytest.mark.parametrize("body", ["long", "many keys, within the limit", "many texts"])
def test_many_large_requests_at_once_are_answered_or_told_to_come_again(server, path, body):
    made = b'{"resourceLogs": "%s"}' % (b"a" * 31 * MIB) if body == "long" else JSON_BODIES[body]()

    def send(_):
        # In pieces, so that the test does not hold a copy for each sender.
        return server.send(path, (made[at : at + MIB] for at in range(0, len(made), MIB)))

    with ThreadPoolExecutor(64) as pool:
        for answer in pool.map(send, range(64)):
            assert answer.status_code in (200, 400, 413, 422) or answer.headers["retry-after"]


def test_many_large_calls_at_once_are_answered_or_told_to_come_again(server):
    body = b"\xff" * 24 * MIB
    with ThreadPoolExecutor(40) as pool:
        codes = set(pool.map(lambda _: server.export(body), range(40)))
    assert codes <= {grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNAVAILABLE}


@pytest.mark.parametrize("path", ["/v1/logs", UPLOAD])
@pytest.mark.parametrize(
    "start", ["", " HTTP/1.1\r\nX: ", " HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: "]
)
def test_an_endless_address_header_or_trailer_is_cut_off(server, path, start):
    with server.connect(path) as connection, pytest.raises(ConnectionError):
        connection.sendall(f"POST {path}{start}".encode())
        for _ in range(64):
            connection.sendall(b"a" * MIB)


def test_senders_that_stall_are_cut_off_and_hold_up_nobody(server):
    with ExitStack() as stack:
        stalled = []
        for path in ("/v1/logs", *JSON_ROUTES, *FILE_ROUTES, "/sign-in"):
            head = f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {server.key}\r\nContent-Length: 999\r\n"
            for sent in ("", head, f"{head}\r\n{{") * 10:
                stalled.append(stack.enter_context(server.connect(path)))
                stalled[-1].sendall(sent.encode())
        assert server.send(f"{UPLOAD}&format=csv", TABLE).status_code == 201
        assert server.export(export("run", ["b"])) == b""
        for connection in stalled:
            assert connection.recv(12) in (b"", b"HTTP/1.1 503")
