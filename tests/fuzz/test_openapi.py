"""Schemathesis on the OpenAPI document. SIGNALDB_TEST_FUZZ_SECONDS sets the length of each slow run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from signaldb_core.access import SCOPES
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from support import eval_sets
from support.scenario import put_both, trace_id
from support.servers import ANY_PORTS
from support.tenant import ADMIN_KEY

SECONDS = os.environ.get("SIGNALDB_TEST_FUZZ_SECONDS", "60")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
ADMIN_PATHS = "/(tenants|backup|whoami|audit)"


@pytest.fixture
def service(tmp_path, database_url):
    """Not the shared one, since the admin key deletes tenants."""
    settings = Settings(
        data_dir=tmp_path / "data", database_url=database_url, admin_key=ADMIN_KEY, **ANY_PORTS
    )
    with Server(settings) as server:
        yield server


def configuration(tenant):
    """Mixes the names of stored things into requests, most of which would otherwise end at a 404."""
    runs = ["old", "new", "latest:1", "@previous", "@pinned"]
    times = ["now", "now-7d", "now+1h", "0", "9223372036854775807", "0001-01-01T00:00:00+23:59"]
    known = {
        **dict.fromkeys(["query.run", "query.baseline", "query.candidate", "query.id"], runs),
        **dict.fromkeys(["body.baseline", "body.candidate"], runs),
        **dict.fromkeys(["query.from", "query.to"], times),
        "query.case": ["refund", "a/b ü"],
        "query.agent": ["triage"],
        "query.set": ["golden"],
        "query.name": ["Correctness"],
        "path.name": ["golden", "redact", "staging"],
        "path.tenant": [tenant.id],
        "path.trace_id": [trace_id("new", "refund")],
    }
    lines = [f"hooks = {json.dumps(str(Path(__file__).with_name('hooks.py')))}"]
    lines += ["[parameters]"]
    lines += (f'"{name}" = {{dictionary = "d{n}", probability = 0.85}}' for n, name in enumerate(known))
    lines += (f"[dictionaries.d{n}]\nvalues = {json.dumps(v)}" for n, v in enumerate(known.values()))
    return "\n".join(lines)


@pytest.fixture(autouse=True)
def stocked(tenant, tmp_path):
    put_both(tenant)
    eval_sets.create(tenant, [eval_sets.case("refund"), eval_sets.case("invoice")])
    tenant.http.post("/processors", json={"name": "redact", "redact": {}}).raise_for_status()
    tenant.server.store.accounts.create_dataset(tenant.id, "staging")
    (tmp_path / "openapi.json").write_bytes(tenant.http.get(f"{tenant.server.api_url}/openapi.json").content)
    (tmp_path / "schemathesis.toml").write_text(configuration(tenant))


def fuzz(tenant, folder, key, *flags):
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    command += ["openapi.json", f"--url={tenant.server.api_url}", f"--header=Authorization: Bearer {key}"]
    # Random ones would end nearly every request at a 403.
    command += [f"--header=X-Tenant-ID: {tenant.id}", "--header=X-Dataset-ID: default"]
    command += [f"--checks={CHECKS}", "--request-timeout=30", "--max-redirects=0", "--no-shrink"]
    command += ["--suppress-health-check=all", "--generation-with-security-parameters=false", *flags]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    print(run.stdout, run.stderr)
    assert run.returncode == 0


def runs_found():
    return sum(
        sample.value
        for metric in REGISTRY.collect()
        for sample in metric.samples
        if sample.name == "signaldb_api_request_seconds_count"
        and sample.labels["route"].endswith("/evals/run")
        and sample.labels["status"] == "200"
    )


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
def test_odd_requests_get_answers_that_fit_the_document(tenant, tmp_path):
    brief = ["--phases=fuzzing", "--max-examples=3", "--seed=1", "--mode=positive", "--include-method=GET"]
    before = runs_found()
    fuzz(tenant, tmp_path, tenant.key, *brief)
    assert runs_found() > before, "no request reached stored data"


@pytest.mark.slow
@pytest.mark.parametrize("holder", ["tenant", "admin"])
def test_every_answer_fits_the_document_and_none_is_a_failure(tenant, tmp_path, holder):
    if holder == "admin":
        key, routes = ADMIN_KEY, f"--include-path-regex={ADMIN_PATHS}"
    else:
        # With the right to manage keys, it would soon revoke its own.
        key, routes = tenant.new_key(*(set(SCOPES) - {"tenant:manage"})), "--include-path-regex=/"
    fuzz(tenant, tmp_path, key, routes, "--exclude-method=DELETE", f"--max-time={SECONDS}")
    # Last, since it leaves nothing to ask about.
    fuzz(tenant, tmp_path, key, "--include-method=DELETE", "--max-examples=20")
