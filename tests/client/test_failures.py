"""Retries, and answers that are not the API's."""

import io
import socket
import traceback
from types import SimpleNamespace

import pytest

from signaldb_client import Client, connection, retries
from signaldb_core import errors
from signaldb_core.errors import BadData, Problem, RateLimited, SignalDBError, TimedOut, Unavailable
from support.mock_server import HANG_UP, STAY_SILENT, MockServer, Reply, refusal

KEY = "sk-a-secret-for-the-tests"
TENANTS = Reply(body={"tenants": []})
DATASET = Reply(201, {"id": "d", "slug": "d", "is_default": False})
TABLE = b"case_id,name,score,explanation\nc,a,1," + b"x" * 600_000


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=waited.append))
    return waited


def upload(client, **more):
    return client.upload(TABLE, format="csv", agent="a", version="1", set="s", **more)


@pytest.mark.parametrize("failure", [Reply(429), Reply(502), Reply(503), Reply(504), HANG_UP])
def test_a_read_is_tried_four_times_with_growing_waits(failure, waits):
    with MockServer(failure, failure, failure, TENANTS) as server:
        assert Client(server.url, KEY).tenants().tenants == []
    assert all(0 <= wait <= most for wait, most in zip(waits, (0.25, 0.5, 1), strict=True))
    with MockServer(failure) as server, pytest.raises(SignalDBError):
        Client(server.url, KEY).tenants()
    assert len(server.seen) == 4


@pytest.mark.parametrize("failure", [Reply(502), Reply(503), Reply(504), HANG_UP])
def test_a_post_that_may_have_landed_is_not_repeated(failure):
    with MockServer(failure, DATASET) as server, pytest.raises((Unavailable, TimedOut)):
        Client(server.url, KEY).create_dataset("acme", "d")
    assert len(server.seen) == 1


def test_a_throttled_post_waits_as_long_as_it_is_told(waits):
    by_body = refusal(429, "rate_limited", retryAfterMs=1500)
    with MockServer(Reply(429, headers={"Retry-After": 10}), by_body, DATASET) as server:
        assert Client(server.url, KEY).create_dataset("acme", "d").id == "d"
    assert waits == [10, 1.5]


def test_a_tenant_over_its_share_keeps_trying_for_ten_minutes(waits, monkeypatch):
    monkeypatch.setattr(retries, "monotonic", lambda: sum(waits))
    throttled = Reply(429, headers={"Retry-After": 10})
    with MockServer(*[throttled] * 8, Reply(503), TENANTS) as server:
        assert Client(server.url, KEY).tenants().tenants == []
    waits.clear()
    with MockServer(throttled) as server, pytest.raises(RateLimited):
        Client(server.url, KEY).tenants()
    assert sum(waits) == 600


def test_a_demand_to_wait_over_ten_seconds_fails_at_once(waits):
    with MockServer(Reply(429, headers={"Retry-After": 11})) as server, pytest.raises(RateLimited) as caught:
        Client(server.url, KEY).tenants()
    assert (caught.value.retry_after, waits) == (11, [])


@pytest.mark.parametrize("value", ["-1", "nan", "soon", "9" * 400])
def test_a_senseless_retry_after_is_ignored(value, waits):
    with MockServer(Reply(503, headers={"Retry-After": value}), TENANTS) as server:
        Client(server.url, KEY).tenants()
    assert 0 <= waits[0] <= 0.25


@pytest.mark.parametrize(("status", "retry"), [(500, True), (400, True), (503, False), (429, False)])
def test_other_failures_and_all_with_retries_off_are_final(status, retry):
    with MockServer(Reply(status), TENANTS) as server, pytest.raises(SignalDBError):
        Client(server.url, KEY, retry=retry).tenants()
    assert len(server.seen) == 1


def test_an_upload_is_resent_whole_and_unchanged_and_the_error_says_that_is_safe():
    with MockServer(HANG_UP, Reply(504), Reply(503)) as server, pytest.raises(Unavailable) as caught:
        upload(Client(server.url, KEY))
    assert len(server.seen) == 4
    assert {(seen.path, seen.body) for seen in server.seen} == {(server.seen[0].path, TABLE)}
    assert str(caught.value).endswith("safe to send the same file again")


@pytest.mark.parametrize(
    "kind",
    [
        *(errors.BadData, errors.Unauthorized, errors.Forbidden, errors.NotFound, errors.Conflict),
        *(errors.TooLarge, errors.Invalid, errors.ResourceLimit, RateLimited, Unavailable, TimedOut),
        SignalDBError,
    ],
)
def test_the_servers_error_is_raised_with_its_details(kind):
    reply = refusal(
        kind.status, kind.error_type, "why", details=[{"row": 7, "column": "name", "reason": "r"}]
    )
    with MockServer(reply) as server, pytest.raises(SignalDBError) as caught:
        Client(server.url, KEY, retry=False).tenants()
    assert (type(caught.value), str(caught.value)) == (kind, "why")
    assert caught.value.details == (Problem(row=7, column="name", reason="r"),)


def test_a_redirect_is_never_followed():
    with MockServer(TENANTS) as other, MockServer(Reply(307, headers={"Location": other.url})) as server:
        with pytest.raises(SignalDBError, match="redirects are not followed"):
            Client(server.url, KEY).tenants()
        assert other.seen == []


PAGE = Reply(body=b"<html>Sign in</html>", headers={"Content-Type": "text/html"})


@pytest.mark.parametrize(
    ("reply", "call", "cause"),
    [
        (PAGE, Client.tenants, "did not answer in JSON"),
        (PAGE, lambda client: client.delete_run("r"), "did not answer in JSON"),
        (PAGE, lambda client: client.export_run("r", io.BytesIO()), "did not answer in JSON"),
        (Reply(body={"tenants": 3}), Client.tenants, r"cannot read \(tenants"),
        (Reply(404, b"<html>"), Client.tenants, "404 Not Found; check that the URL"),
        (Reply(401, b"bad\nkey", {"Content-Type": "text/plain"}), Client.tenants, "Unauthorized: bad key"),
        (Reply(body=b"{}", headers={"Content-Encoding": "gzip"}), Client.tenants, "lost the connection"),
        (
            Reply(body=b"half", headers={"Content-Length": 99}),
            lambda client: client.export_run("r", io.BytesIO()),
            "lost the connection",
        ),
    ],
)
def test_a_broken_answer_is_named(reply, call, cause):
    with MockServer(reply) as server, pytest.raises(SignalDBError, match=cause):
        call(Client(server.url, KEY, retry=False))


def test_a_silent_server_times_out_once():
    with MockServer(STAY_SILENT) as server, pytest.raises(TimedOut, match=r"within 0\.2 seconds"):
        Client(server.url, KEY, timeout=0.2).tenants()


def test_an_unreachable_server_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(Unavailable, match=f"cannot reach {url}: Connection refused"):
            Client(url, KEY).tenants()


@pytest.mark.parametrize(
    "url",
    [
        *(
            "",
            "localhost:3000",
            "ftp://host",
            "http://",
            "http://host:port",
            "http://host:99999",
            "http://a b",
        ),
        *("http://[::1", "http://a..b", f"http://me:{KEY}@host", f"http://host?key={KEY}", KEY),
    ],
)
def test_a_bad_url_is_refused_before_anything_is_sent(url):
    with pytest.raises(BadData, match="URL") as caught:
        Client(url, KEY)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("odd", ["\n", " ", "\u200b", "é", "\0"])
def test_a_key_with_an_odd_character_is_refused_without_being_shown(odd):
    with pytest.raises(BadData, match="position 4") as caught:
        Client(api_key=f"sk-{odd}secret")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "reply",
    [
        refusal(401, "unauthorized", f"unknown key {KEY}", details=[{"reason": KEY}]),
        Reply(401, f"{'x' * 185} {KEY}".encode(), {"Content-Type": "text/plain"}),
        Reply(302, headers={"Location": f"/login?token={KEY}"}),
    ],
)
def test_a_key_that_the_server_echoes_stays_hidden(reply):
    with MockServer(reply) as server, pytest.raises(SignalDBError) as caught:
        Client(server.url, KEY).tenants()
    assert KEY[:12] not in "".join(traceback.format_exception(caught.value)) + repr(caught.value.details)


def test_settings_come_from_the_environment_as_people_paste_them(monkeypatch):
    with MockServer(Reply(503)) as server, MockServer(TENANTS) as proxy:
        variables = {"URL": f"{server.url}/evals-server/api/v1/ ", "API_KEY": f"{KEY}\n", "NO_RETRY": "1"}
        for name, value in (variables | {"TENANT_ID": " acme", "DATASET_ID": "unused"}).items():
            monkeypatch.setenv(f"SIGNALDB_{name}", value)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(Unavailable):
            Client.from_env(dataset_id="staging").tenants()
    [seen] = server.seen
    assert seen.path == "/evals-server/api/v1/tenants"
    sent = [seen.headers[name] for name in ("Authorization", "X-Tenant-ID", "X-Dataset-ID")]
    assert sent == [f"Bearer {KEY}", "acme", "staging"]


@pytest.mark.parametrize("name", ["..", "", "acme/datasets/other"])
def test_an_id_cannot_name_another_route(name):
    with MockServer(Reply(204)) as server, pytest.raises(BadData, match="not an id"):
        Client(server.url, KEY).delete_dataset("acme", name)
    assert server.seen == []
