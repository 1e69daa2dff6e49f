"""Separate roles on one Postgres, talking over real gRPC. Each is a `Server` in this process."""

import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, closing

import grpc
import httpx
import psycopg
import pytest

from signaldb_core.errors import Unavailable
from signaldb_ingest.pipeline import for_writer
from signaldb_server import process
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store.accounts import authenticator
from signaldb_writer.remote import cluster, peers, protocol
from signaldb_writer.remote.cluster import Cluster
from signaldb_writer.remote.protocol import Membership
from support import postgres
from support.batches import new_caller
from support.servers import ANY_PORTS, CLUSTER_KEY, call, eventually, export, post, stored_cases
from support.writers import batch_of, commits_failing, leave_in_log


@pytest.fixture
def engine():
    return "postgres"


@pytest.fixture
def dataset_key(store):
    return new_caller(store)[1].dataset_key


@pytest.fixture
def stack(database_url):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack, tmp_path, database_url):
    def run(name, *roles, writers=(), **settings):
        shared = {"database_url": database_url, "cluster_key": CLUSTER_KEY, "writer_urls": urls_of(writers)}
        settings = Settings(
            data_dir=tmp_path / name, roles=roles or ["writer"], **ANY_PORTS | shared | settings
        )
        return stack.enter_context(Server(settings))

    return run


@pytest.fixture
def connect(stack, store):
    def run(urls, *, trusted=None, **membership):
        membership = Membership(**{"cluster_key": CLUSTER_KEY, "store_id": store.uuid} | membership)
        made = Cluster(store=store, local=None, urls=urls, membership=membership, trusted=trusted)
        return stack.enter_context(closing(made))

    return run


@pytest.fixture
def dns(monkeypatch):
    """What the name `writers.test` leads to: a list of writers that a test may change."""
    real, writers = socket.getaddrinfo, []

    def getaddrinfo(host, port, *arguments, **options):
        if host != "writers.test":
            return real(host, port, *arguments, **options)
        if not writers:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [real(*writer.addresses["writer"].split(":"), **options)[0] for writer in writers]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(peers, "_RESOLVE_SECONDS", 0.02)
    return writers


def urls_of(writers):
    return [f"grpc://{writer.addresses['writer']}" for writer in writers]


def positions(store):
    return sorted(store.commits.position(wal_id).sequence for wal_id in store.commits.open_wals())


@pytest.mark.lengthy
def test_one_name_spreads_batches_over_writers_that_come_and_go(start, connect, dns, store, dataset_key):
    client = connect(["grpc://writers.test:4319"])
    with pytest.raises(Unavailable, match="no writer"):
        client.submit(for_writer(batch_of(dataset_key, "refused"))).result()
    dns += [start(name, writer={"commit_interval": "1h"}) for name in "ab"]
    eventually(lambda: not client.submit(for_writer(batch_of(dataset_key, "0"))).exception())
    for case_id in "12345":
        client.submit(for_writer(batch_of(dataset_key, case_id))).result()
    assert client.wait_until_stored(30, dataset_key)
    assert positions(store) == [3, 3]

    dns[0].__exit__()
    for case_id in "6789":
        client.submit(for_writer(batch_of(dataset_key, case_id))).result()
    assert client.wait_until_stored(30)  # It drained, so it is not waited for.
    assert stored_cases(store, dataset_key, "run") == list("0123456789")


@pytest.mark.lengthy
def test_a_writer_that_hangs_or_is_full_is_passed_over(start, connect, store, dataset_key, monkeypatch):
    monkeypatch.setattr(cluster, "SUBMIT_SECONDS", 0.5)
    full, well = start("full", writer={"min_free_disk_bytes": "1EB"}), start("well")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = connect([f"grpc://127.0.0.1:{silent.getsockname()[1]}", *urls_of([full, well])])
        for case_id in "abc":
            client.submit(for_writer(batch_of(dataset_key, case_id))).result()
        assert client.wait_until_stored(30)
    assert stored_cases(store, dataset_key, "run") == list("abc")


@pytest.mark.lengthy
def test_the_same_batches_sent_to_two_writers_at_once_are_stored_once(start, connect, store, dataset_key):
    writers = [start(name, writer={"commit_interval": "0s"}) for name in "ab"]
    first, second = (connect([url]) for url in urls_of(writers))
    batches = [batch_of(dataset_key, f"{n:02}") for n in range(40)]
    pairs = zip(batches, reversed(batches), strict=True)
    for future in [
        future for a, b in pairs for future in (first.submit(for_writer(a)), second.submit(for_writer(b)))
    ]:
        future.result()
    assert connect(urls_of(writers)).wait_until_stored(30)
    assert stored_cases(store, dataset_key, "run") == [f"{n:02}" for n in range(40)]


@pytest.mark.lengthy
def test_nothing_counts_as_stored_while_a_writer_with_batches_is_gone_even_from_dns(
    start, connect, dns, store, dataset_key, tmp_path
):
    leave_in_log(store, tmp_path / "crashed", [batch_of(dataset_key, "a")])
    dns.append(start("alive"))
    client = connect(["grpc://writers.test:4319"])
    assert not client.wait_until_stored(0.1)
    assert not dns[0].writer.wait_until_stored(0.1)
    dns.append(start("crashed"))
    assert client.wait_until_stored(30)
    assert stored_cases(store, dataset_key, "run") == ["a"]


def test_nothing_counts_as_stored_while_a_writer_cannot_commit(start, connect, dataset_key):
    writer = start("writer")
    client = connect(urls_of([writer]))
    with commits_failing(writer._own_store):
        client.submit(for_writer(batch_of(dataset_key, "a"))).result()
        assert not client.wait_until_stored(0.1, dataset_key)
    assert client.wait_until_stored(30, dataset_key)


def test_a_writer_logs_only_readable_batches_from_its_own_cluster(start, connect, store, dataset_key, caplog):
    writer = start("writer")
    for wrong, advice in [("cluster_key", "same cluster_key"), ("store_id", "same database_url")]:
        client = connect(urls_of([writer]), **{wrong: "something else"})
        assert isinstance(client.submit(for_writer(batch_of(dataset_key, "a"))).exception(), Unavailable)
        assert not client.wait_until_stored(0)
        assert any(advice in getattr(record, "reason", "") for record in caplog.records)
    headers = tuple(Membership(cluster_key=CLUSTER_KEY, store_id=store.uuid).headers.items())
    with grpc.insecure_channel(writer.addresses["writer"]) as channel:
        for message, metadata, code in [
            (b"", (), "UNAUTHENTICATED"),
            (b"", headers, "INVALID_ARGUMENT"),
            (b"\1\0\2\0\0\0{}", headers, "INVALID_ARGUMENT"),
            (b"\xff\0\2\0\0\0{}", headers, "FAILED_PRECONDITION"),
        ]:
            assert channel.unary_unary(protocol.SUBMIT).future(message, metadata=metadata).code().name == code
    assert writer.writer.wait_until_stored(30)
    assert positions(store) == [0]


@pytest.mark.lengthy
def test_a_batch_past_the_usual_grpc_limit_gets_through(start, connect, store, dataset_key):
    client = connect(urls_of([start("writer")]))
    client.submit(for_writer(batch_of(dataset_key, *"abcdef", output="x" * 1_000_000))).result()
    assert client.wait_until_stored(30)
    assert stored_cases(store, dataset_key, "run") == list("abcdef")


@pytest.mark.lengthy
def test_known_keys_are_acknowledged_while_postgres_is_down(start, stack, tmp_path):
    database = stack.enter_context(postgres.Cluster())
    http = stack.enter_context(httpx.Client(verify=False))
    writer = start("writer", database_url=database.url)
    acceptor, query = (
        start(r, r, writers=[writer], database_url=database.url) for r in ("acceptor", "query")
    )
    (key, caller), (unused_key, _) = new_caller(query.store), new_caller(query.store)
    assert post(acceptor.otlp_http_url, key, export("run", "a"), http).status_code == 200

    database.stop()
    assert post(acceptor.otlp_http_url, unused_key, export("run", "x"), http).status_code == 503
    assert post(acceptor.otlp_http_url, key, export("run", "b"), http).status_code == 200
    urls = [acceptor.otlp_http_url, writer.api_url, query.api_url]
    assert [http.get(f"{url}/readyz").status_code for url in urls] == [200, 200, 503]
    assert [http.get(f"{url}/healthz").status_code for url in urls] == [200, 200, 200]
    assert not query.writer.wait_until_stored(0.1)

    database.start()
    assert query.writer.wait_until_stored(30)
    assert stored_cases(query.store, caller.dataset_key, "run") == ["a", "b"]
    assert [path.name for path in tmp_path.iterdir()] == ["writer"]


@pytest.mark.lengthy
def test_known_keys_are_acknowledged_while_postgres_hangs(start, store, database_url, monkeypatch):
    monkeypatch.setattr(process, "_KEY_CHECK_SECONDS", 0.05)
    monkeypatch.setattr(authenticator, "FRESH_SECONDS", 0.5)
    monkeypatch.setattr(authenticator, "_SILENT_SECONDS", 0.1)
    server, (key, caller) = start("all", "acceptor", "writer"), new_caller(store)
    assert post(server.otlp_http_url, key, export("run", "a")).status_code == 200
    with psycopg.connect(database_url) as holder:
        holder.execute("LOCK TABLE api_keys")  # As when its host vanishes: no answer, and no error.
        time.sleep(1.5)
        assert post(server.otlp_http_url, key, export("run", "b")).status_code == 200
        holder.execute("DELETE FROM api_keys")
    eventually(lambda: post(server.otlp_http_url, key, b"").status_code == 401)
    assert server.writer.wait_until_stored(30)
    assert stored_cases(store, caller.dataset_key, "run") == ["a", "b"]


@pytest.mark.lengthy
def test_every_listener_and_the_writer_client_speak_tls(start, connect, dns, store, tmp_path):
    cert, key_file = tmp_path / "cert.pem", tmp_path / "key.pem"
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=signaldb"),
            *("-addext", "subjectAltName=DNS:writers.test,DNS:localhost", "-out", cert, "-keyout", key_file),
        ],
        check=True,
        capture_output=True,
    )
    tls, (key, caller) = {"cert_file": cert, "key_file": key_file, "ca_file": cert}, new_caller(store)
    dns.append(start("writer", tls=tls | {"listeners": ["writer"]}))
    assert dns[0].api_url.startswith("http://")
    front = start("front", "acceptor", "query", writer_urls=["grpcs://writers.test:4319"], tls=tls)
    api, otlp_http, otlp_grpc = (
        front.addresses[name].replace("127.0.0.1", "localhost") for name in ("api", "otlp_http", "otlp_grpc")
    )
    with httpx.Client(verify=ssl.create_default_context(cafile=cert)) as http:
        assert api.startswith("https://")
        assert http.get(f"{api}/readyz").status_code == 200
        assert post(otlp_http, key, export("run", "a"), http).status_code == 200
        with pytest.raises(httpx.TransportError):
            post(otlp_http.replace("https", "http"), key, export("run", "plain"), http)
    with grpc.secure_channel(otlp_grpc, grpc.ssl_channel_credentials(cert.read_bytes())) as channel:
        call(channel, key, export("run", "b"))
    for client in (
        connect(["grpc://writers.test:4319"]),
        connect(["grpcs://writers.test:4319"]),
        connect([f"grpcs://{dns[0].addresses['writer']}"], trusted=cert.read_bytes()),  # Not its name.
    ):
        assert isinstance(
            client.submit(for_writer(batch_of(caller.dataset_key, "untrusted"))).exception(), Unavailable
        )
    assert front.writer.wait_until_stored(30)
    assert stored_cases(store, caller.dataset_key, "run") == ["a", "b"]
