import json
import signal
from contextlib import closing

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store import Authenticator, Store
from support.disks import fail_next_sync
from support.servers import ANY_PORTS, ServerProcess, export, post, stored_cases


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture
def http():
    with httpx.Client(verify=False) as client:
        yield client


def test_every_http_port_answers_probes_and_metrics_without_a_key(service, http):
    for url in (service.api_url, service.otlp_http_url):
        assert http.get(f"{url}/healthz").json() == http.get(f"{url}/readyz").json() == {"status": "ok"}
        names = {family.name for family in text_string_to_metric_families(http.get(f"{url}/metrics").text)}
        wanted = "duplicate_batches wal_backlog_bytes wal_fsync_seconds commit_seconds quarantined_batches"
        assert {f"signaldb_{name}" for name in wanted.split()} <= names


def test_requests_are_timed_by_route_and_never_by_what_a_caller_wrote(tenant, http):
    tenant.http.get(f"/ingests/{'abcd' * 8}")
    tenant.http.get("/made-up-path")
    tenant.http.request("PROPFIND", "/whoami")
    text = http.get(f"{tenant.server.api_url}/metrics").text
    assert 'request_seconds_count{method="GET",route="/ingests/{ingest_id}",status="200"}' in text
    assert 'request_seconds_count{method="GET",route="other",status="404"}' in text
    assert not any(word in text for word in ("abcdabcd", "made-up-path", "PROPFIND"))


def test_a_failed_log_answers_503_and_asks_for_a_restart(tmp_path, monkeypatch, http):
    with Server(Settings(data_dir=tmp_path, **ANY_PORTS)) as server:
        assert post(server.otlp_http_url, server.first_key, export("run", "a"), http).status_code == 200
        fail_next_sync(monkeypatch)
        answer = post(server.otlp_http_url, server.first_key, export("run", "b"), http)
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "2")
        assert [http.get(f"{server.api_url}/{probe}").status_code for probe in ("healthz", "readyz")] == [
            503
        ] * 2


@pytest.mark.lengthy
def test_sigterm_stores_what_was_acknowledged_and_the_log_holds_no_key_or_payload(tmp_path, http):
    settings = {"data_dir": tmp_path / "data", "writer__commit_interval": "1h", "log_level": "debug"}
    with ServerProcess(tmp_path / "log", **settings) as server:
        url = server.start().addresses["OTLP/HTTP"]
        body = export("run", "ab", explanation="confidential")
        assert post(url, server.key, body, http).status_code == 200
        assert post(url, server.key, body[:-3], http).status_code == 400
        assert post(url, "confidential", body, http).status_code == 401
        assert server.stop(signal.SIGTERM) == 0
    with closing(Store.open(data_dir=tmp_path / "data")) as store:
        dataset_key = (
            Authenticator(store.accounts).authenticate(f"Bearer {server.key}", None, None).dataset_key
        )
        assert stored_cases(store, dataset_key, "run") == ["a", "b"]
    log = server.log_path.read_text()
    assert [json.loads(line)["message"] for line in log.splitlines()][-2:] == ["draining", "stopped"]
    assert server.key not in log
    assert "confidential" not in log
