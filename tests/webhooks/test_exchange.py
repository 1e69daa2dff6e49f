"""One POST, to receivers of our own that misbehave."""

import ssl
import subprocess
import threading
import time

import pytest

from signaldb_writer.webhooks.exchange import Network, NoAnswer, Poster
from support.programs import program
from support.webhooks import PUBLIC, Receiver


def post(stub, url, **options):
    return Poster(network=stub.network, **options).post(url, {}, b"{}")


def endless(start, piece, pause=0.0):
    def respond(handler):
        handler.wfile.write(start)
        while True:  # Until the sender hangs up.
            handler.wfile.write(piece)
            time.sleep(pause)

    return respond


def test_a_redirect_is_not_followed(stub, receiver):
    with Receiver() as other:
        moved = f"HTTP/1.1 307 Moved\r\nLocation: {stub.serve(other)}\r\n\r\n".encode()
        receiver.respond = lambda handler: handler.wfile.write(moved)
        assert post(stub, stub.serve(receiver) + "/a?b=c").status == 307
        assert ([each.path for each in receiver.requests], other.requests) == (["/a?b=c"], [])


def test_proxy_variables_are_not_heeded(stub, receiver, monkeypatch):
    with Receiver() as proxy:
        stub.serve(proxy)
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
        assert post(stub, stub.serve(receiver)).status == 204
        assert (stub.connections, proxy.requests) == ([(PUBLIC, receiver.port)], [])


@pytest.mark.parametrize(
    "respond",
    [endless(b"HTTP/1.1", b" ", 0.01), endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n", 0.01)],
    ids=["a byte at a time", "never done"],
)
def test_the_timeout_covers_the_whole_exchange(stub, receiver, respond):
    receiver.respond = respond
    with pytest.raises(NoAnswer, match=r"no answer within 0\.2 seconds"):
        post(stub, stub.serve(receiver), timeout=0.2)


def test_the_timeout_covers_the_lookup(stub):
    stub.names["slow.test"] = (answered := threading.Event()).wait
    with pytest.raises(NoAnswer, match="not resolved within"):
        post(stub, "http://slow.test", timeout=0.05)
    answered.set()
    with pytest.raises(NoAnswer, match="does not resolve"):
        post(stub, "http://unknown.test")


@pytest.mark.parametrize(
    "start", [b"\r\n", b"Content-Length: 99999999999\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n-5\r\n"]
)
def test_little_of_an_endless_body_is_read(stub, receiver, start):
    receiver.respond = endless(b"HTTP/1.1 500 Oops\r\nRetry-After: 7\r\n" + start, b"x" * 1000)
    answer = post(stub, stub.serve(receiver))
    assert (answer.status, answer.retry_after_seconds) == (500, 7) and len(answer.body) <= 256


@pytest.mark.parametrize(
    "respond", [endless(b"HTTP/1.1 200 OK\r\n", b"A: b\r\n"), endless(b"", b"SSH-2.0\r\n")]
)
def test_what_is_not_http_is_an_error_that_does_not_repeat_it(stub, receiver, respond):
    receiver.respond = respond
    with pytest.raises(NoAnswer, match=r"^its answer is not HTTP, or has too many headers$"):
        post(stub, stub.serve(receiver))


def test_the_other_family_is_tried_when_one_is_a_dead_end(stub, receiver):
    def connect(address, port, seconds):
        return stub.network.connect(address, port if address.version == 4 else 0, seconds)

    url = stub.serve(receiver)
    network = Network(lambda _: [*(f"2606:2800::{n}" for n in range(1, 9)), PUBLIC], connect)
    assert Poster(network=network).post(url, {}, b"{}").status == 204
    assert [address for address, _ in stub.connections] == ["2606:2800::1", PUBLIC]


def test_tls_is_verified_against_the_name_in_the_url(stub, tmp_path):
    command = [program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=signaldb"]
    command += ["-addext", f"subjectAltName=DNS:right.test,IP:{PUBLIC}", "-out", "crt", "-keyout", "key"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with Receiver(tls) as receiver:
        wrong, right = stub.serve(receiver, "https"), f"https://right.test:{receiver.port}"
        stub.names["right.test"] = [PUBLIC]
        with pytest.raises(NoAnswer, match="certificate was refused: Hostname mismatch"):
            post(stub, wrong, ca_file=tmp_path / "crt")
        with pytest.raises(NoAnswer, match=r"certificate was refused: self.signed"):
            post(stub, right)
        assert receiver.requests == []
        assert post(stub, right, ca_file=tmp_path / "crt").status == 204
        receiver.respond = endless(b"HTTP/1.1", b" ", 0.01)
        with pytest.raises(NoAnswer, match="no answer within"):
            post(stub, right, ca_file=tmp_path / "crt", timeout=0.3)
