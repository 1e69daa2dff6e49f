"""`doctor` against a real server. Every endpoint that it tries is one of the test's own."""

import json
import os

import pytest

from signaldb_cli.doctor import otlp as probes
from support import otlp
from support.mock_server import MockServer, Reply


@pytest.fixture
def http(tenant):
    return tenant.server.otlp_http_url


@pytest.fixture
def grpc(tenant):
    return f"http://{tenant.server.otlp_grpc_target}"


@pytest.fixture
def doctor(cli, monkeypatch, http, grpc):
    for name in list(os.environ):
        if name.startswith("OTEL_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    monkeypatch.setattr(probes, "USUAL_PORTS", {"http": port(http), "grpc": port(grpc)})

    def call(*args):
        ended = cli("doctor", "--json", *args)
        checkup = json.loads(ended.out)
        assert ended.code == (0 if checkup["ok"] else 2)
        return {each["check"]: f"{each['status']}: {each['message']}" for each in checkup["findings"]}

    return call


def port(url):
    return int(url.rpartition(":")[2])


def test_a_sound_setup_passes_and_the_checks_store_nothing(doctor, tenant):
    found = doctor()
    assert [check for check, said in found.items() if not said.startswith("ok")] == ["received"]
    assert {"api", "key", "scopes", "otlp http", "otlp grpc"} <= found.keys()
    assert doctor() == found
    tenant.upload("r", [{"case_id": "c", "name": "n", "score": 1}])
    assert doctor()["received"].startswith("ok")


def test_a_store_that_cannot_commit_is_a_problem_with_its_cause(doctor, tenant, monkeypatch):
    assert "store" not in doctor()
    monkeypatch.setattr(tenant.server.writer, "trouble", lambda _: "the store's disk is full")
    assert doctor()["store"].startswith(
        "problem: acknowledged results wait in the log, as the store's disk is"
    )


def test_records_that_an_exporter_lost_quietly_are_shown_with_the_reason(doctor, cli, tenant):
    export = otlp.logs(*[otlp.result({otlp.CASE: "c" * 300})] * 3)
    assert otlp.post(tenant.server, export.SerializeToString(), tenant.headers).status_code == 200
    tenant.settle()
    [rejection] = tenant.get("/ingest-health")["rejections"]
    assert doctor()["rejections"].startswith("warning: 3 ")
    shown = cli("doctor").words
    assert f"{rejection['reason']} (3) logs" in shown
    assert rejection["detail"] in shown


def test_a_bad_url_or_key_is_named_first(doctor, http, monkeypatch):
    assert doctor("--url", http).keys() == {"api"}
    assert doctor("--api-key", "sk-unknown")["key"] == "problem: the API key is unknown or was revoked"
    assert doctor("--dataset-id", "nowhere")["key"].startswith("problem")
    monkeypatch.delenv("SIGNALDB_API_KEY")
    found = doctor()
    assert (found["api"][:2], "SIGNALDB_API_KEY" in found["key"]) == ("ok", True)


def test_missing_scopes_are_named_and_leave_no_rejection(doctor, tenant):
    found = doctor("--api-key", tenant.new_key("evals:read"))
    assert "send results over OTLP (logs:write)" in found["scopes"]
    assert "otlp http" not in found
    assert doctor("--api-key", tenant.new_key("traces:write"))["otlp http"].endswith("traces accepts exports")
    assert doctor()["rejections"] == "ok: none lately"


def test_an_endpoint_on_the_wrong_port_is_a_problem(doctor, tenant, http, grpc):
    swapped = doctor("--otlp-http", grpc, "--otlp-grpc", http)
    assert "is this the gRPC port" in swapped["otlp http"]
    assert swapped["otlp grpc"].startswith("problem")
    assert "is this the API's port" in doctor("--otlp-http", tenant.server.api_url)["otlp http"]
    assert f"write {grpc}" in doctor("--otlp-grpc", grpc.removeprefix("http://"))["otlp grpc"]


def test_the_exporters_settings_are_tried_as_an_exporter_would(doctor, tenant, http, grpc, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http)
    assert "OTEL_EXPORTER_OTLP_HEADERS" in doctor()["logs exporter"]
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20sk-revoked")
    assert doctor()["logs exporter"].startswith("problem")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{tenant.key}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", grpc)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc")
    found = doctor()
    assert (found["logs exporter"][:2], found["traces exporter"][:2]) == ("ok", "ok")
    assert tenant.http.post(f"/tenants/{tenant.id}/datasets", json={"name": "ci"}).status_code == 201
    assert "sends to the dataset default" in doctor("--dataset-id", "ci")["logs exporter"]
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", http)  # This one needs its path.
    assert "is the path wrong" in doctor()["logs exporter"]


def test_the_key_goes_to_no_collector_that_was_not_named_for_it(doctor, monkeypatch):
    with MockServer(Reply(body={})) as collector:
        monkeypatch.setattr(probes, "USUAL_PORTS", {"http": port(collector.url)})
        assert "another program" in doctor()["otlp http"]
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        assert doctor()["logs exporter"].startswith("ok")
    assert [seen.headers.get("authorization") for seen in collector.seen] == [None] * 3
