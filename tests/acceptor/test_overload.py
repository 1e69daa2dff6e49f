"""Large, slow and unstorable requests, against an acceptor with a small limit and a writer that we steer."""

import gzip
import socket
import threading
import tracemalloc
import zlib
from concurrent.futures import Future
from contextlib import ExitStack
from urllib.parse import urlsplit

import grpc
import pytest
import zstandard
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from signaldb_acceptor import receiver
from signaldb_acceptor.grpc_transport import grpc_server
from signaldb_acceptor.http_transport import HttpApp
from signaldb_acceptor.receiver import Receiver
from signaldb_core.access import SCOPES, SERVER, DatasetKey, Principal
from signaldb_core.errors import Unavailable
from signaldb_ingest import admission
from signaldb_ingest.rate_limiter import RateLimiter
from signaldb_server.listeners import GrpcListener, HttpListener, take_port
from signaldb_server.settings import Settings
from support.otlp import METHODS, call, log, logs, post

LIMIT = 100_000
ONE, TWO = {"Authorization": "1"}, {"Authorization": "2"}
Code = grpc.StatusCode


def body_of(size):
    body = logs(log(body="x" * (size - 22))).SerializeToString()
    assert len(body) == size
    return body


class Harness:
    """Stands in for the writer and the authenticator. A key is its tenant's number."""

    def __init__(self):
        self.batches, self.outcome = [], None

    def submit(self, batch):
        future = Future()
        if isinstance(self.outcome, Exception):
            future.set_exception(self.outcome)
        elif self.outcome != "hang":
            self.batches += [batch] if any(batch.counts.values()) else []
            future.set_result(None)
        return future

    def authenticate(self, key, *_):
        dataset_key = DatasetKey(int(key), 1)
        return Principal(
            actor=SERVER, dataset_key=dataset_key, tenant_id=key, dataset_id="d", scopes=frozenset(SCOPES)
        )

    remembered = authenticate


@pytest.fixture(scope="module")
def running():
    harness, settings = Harness(), Settings(otlp_http_port=0, otlp_grpc_port=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(admission, "MIN_BUDGET_UNIT", 0)
        patch.setattr(admission, "ORDINARY_BODY_BYTES", LIMIT // 2)
        shared = Receiver(harness, harness, RateLimiter(), LIMIT)
        listeners = [
            HttpListener(HttpApp(shared), take_port(settings, "otlp_http"), settings, "otlp_http"),
            GrpcListener(grpc_server(shared), take_port(settings, "otlp_grpc"), settings, "otlp_grpc"),
        ]
        harness.otlp_http_url, harness.otlp_grpc_target = (listener.address for listener in listeners)
        yield harness
    for listener in listeners:
        listener.begin_stop()
        listener.wait_stopped()
    shared.admission.pool.close()


@pytest.fixture
def server(running):
    running.batches, running.outcome = [], None
    return running


def refusal(*args, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*args, **options)
    return raised.value


def start_post(server, length, sent):
    address = urlsplit(server.otlp_http_url)
    sender = socket.create_connection((address.hostname, address.port), timeout=30)
    head = f"POST /v1/logs HTTP/1.1\r\nHost: x\r\nAuthorization: 1\r\nContent-Length: {length}\r\n\r\n"
    sender.sendall(head.encode() + sent)
    return sender


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [("identity", bytes), ("identity", lambda body: iter([body])), ("gzip", gzip.compress),
     ("deflate", zlib.compress), ("zstd", zstandard.compress)],
)  # fmt: skip
def test_http_takes_the_limit_and_not_a_byte_more(server, encoding, pack):
    headers = ONE | {"Content-Encoding": encoding}
    assert post(server, pack(body_of(LIMIT)), headers).status_code == 200
    answer = post(server, pack(body_of(LIMIT + 1)), headers)
    status = Status.FromString(answer.content)
    assert (answer.status_code, len(status.details), len(server.batches)) == (413, 0, 1)
    assert "100,000 bytes" in status.message


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_grpc_takes_the_limit_and_not_a_byte_more(server, compression):
    call(server, body_of(LIMIT), ONE, compression=compression)
    error = refusal(server, body_of(LIMIT + 1), ONE, compression=compression)
    assert (error.code(), len(server.batches)) == (Code.RESOURCE_EXHAUSTED, 1)
    assert "google.rpc.retryinfo-bin" not in dict(error.trailing_metadata())


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "zstd"])
def test_a_bomb_is_refused_without_being_inflated(server, encoding):
    bomb = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}[encoding](
        bytes(48 << 20)
    )
    assert len(bomb) < LIMIT
    tracemalloc.start()
    try:
        assert post(server, bomb, ONE | {"Content-Encoding": encoding}).status_code == 413
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


def test_a_declared_size_is_refused_before_the_body_comes(server):
    with start_post(server, 10**12, b"") as sender:
        assert sender.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    "outcome", [Unavailable("the backlog is full"), OSError("secret path"), "hang"], ids=repr
)
def test_an_export_that_is_not_durable_is_never_acknowledged_and_can_be_retried(server, monkeypatch, outcome):
    monkeypatch.setattr(receiver, "WRITE_TIMEOUT", 0.05)
    server.outcome = outcome
    answer = post(server, body_of(20_000), ONE)
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
    assert b"secret" not in answer.content
    error = refusal(server, body_of(20_000), ONE)
    trailers, retry = dict(error.trailing_metadata()), RetryInfo()
    assert Status.FromString(trailers["grpc-status-details-bin"]).details[0].Unpack(retry)
    assert (error.code(), retry.retry_delay.seconds) == (Code.UNAVAILABLE, 2)
    assert trailers["google.rpc.retryinfo-bin"] == retry.SerializeToString()


def test_a_sender_that_stalls_is_cut_off(server, monkeypatch):
    monkeypatch.setattr(receiver, "BODY_TIMEOUT", 0.1)
    with start_post(server, 100, b"\x0a") as sender:
        assert sender.recv(100).startswith(b"HTTP/1.1 503")
    done = threading.Event()
    with grpc.insecure_channel(server.otlp_grpc_target) as channel, pytest.raises(grpc.RpcError) as raised:
        try:
            channel.stream_unary(METHODS["logs"])(iter(done.wait, True), metadata=[("authorization", "1")])
        finally:
            done.set()
    assert raised.value.code() == Code.CANCELLED


def test_one_tenants_unfinished_bodies_never_fill_the_server(server, monkeypatch):
    monkeypatch.setattr(admission, "TURN_TIMEOUT", 0.05)
    body = body_of(LIMIT)
    with ExitStack() as stack:
        stalled = [stack.enter_context(start_post(server, LIMIT, body[:-1])) for _ in range(3)]
        assert post(server, body, TWO).status_code == 200
        assert post(server, body, ONE).status_code == 503
        assert refusal(server, body, ONE).code() == Code.UNAVAILABLE
        call(server, body, TWO)
        for sender in stalled:
            sender.sendall(body[-1:])
            assert sender.recv(100).startswith(b"HTTP/1.1 200")
    assert post(server, body, ONE).status_code == 200
