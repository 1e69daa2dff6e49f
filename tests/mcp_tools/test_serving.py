"""Where the tools are served from: several processes, and a proxy that outlives its server."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from signaldb_cli.main import run
from signaldb_client import Client
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from support.batches import new_caller
from support.mcp_clients import over_http, over_stdio
from support.postgres import free_port
from support.servers import ANY_PORTS, CLUSTER_KEY

UPLOAD = {"agent": "triage", "version": "2", "set": "golden", "content": "case_id,name,score\na,Tone,1"}


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["postgres"])
def test_any_query_process_answers_any_request(tmp_path, database_url):
    with ExitStack() as stack:

        def start(role, **settings):
            shared = ANY_PORTS | {"database_url": database_url, "cluster_key": CLUSTER_KEY}
            return stack.enter_context(
                Server(Settings(data_dir=tmp_path, roles=[role], **shared, **settings))
            )

        writer = start("writer")
        one, other = (start("query", writer_urls=[f"grpc://{writer.addresses['writer']}"]) for _ in range(2))
        key, _ = new_caller(one.store)
        with over_http(one.api_url, key, mode="legacy") as agent:
            run_id = agent.call("upload_eval_results", **UPLOAD)["run_id"]
        # It has seen no handshake.
        with Client(other.api_url, key) as client:
            listed = client.mcp_request("tools/call", {"name": "list_eval_runs"})["structuredContent"]
        assert [run["run_id"] for run in listed["runs"]] == [run_id]


@pytest.mark.slow
def test_the_proxy_reports_an_outage_and_carries_on_after_it(tmp_path):
    settings = Settings(data_dir=tmp_path, **ANY_PORTS | {"port": free_port()})
    with ExitStack() as proxy:
        with Server(settings) as server:
            agent = proxy.enter_context(over_stdio(server.api_url, server.first_key, mode="legacy"))
            assert agent.call("list_eval_runs")["total_runs"] == 0
            assert "no tool 'compare'" in agent.refusal("compare")["error"]
        refusal = agent.refusal("upload_eval_results", **UPLOAD)
        assert refusal["errorType"] == "unavailable" and "cannot reach" in refusal["error"]
        run_id = refusal["error"].split("'")[-2]
        with Server(settings):
            assert agent.call("upload_eval_results", **UPLOAD, run_id=run_id)["run_id"] == run_id


def test_the_proxy_does_not_start_with_a_wrong_key(tenant, capsys):
    assert run(["mcp", "--url", tenant.server.api_url, "--api-key", "sk-guess"]) == 2
    out, err = capsys.readouterr()
    assert out == "" and "unknown or was revoked" in err


def test_neither_program_imports_the_sdk_to_start():
    code = "import sys, signaldb_query, signaldb_cli.main; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
