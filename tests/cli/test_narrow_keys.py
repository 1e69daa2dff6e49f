"""Commands with a key that may write and not read."""

import os

import pytest

from support import otlp
from support.scenario import put_both


def test_a_run_can_be_closed_pinned_and_deleted_by_its_id(cli, tenant):
    put_both(tenant)
    key = ("--api-key", tenant.new_key("evals:write"))
    assert cli("evals", "close", "new", *key).words == "Closed new."
    assert cli("evals", "pin", "id:new", *key).words == "new is now @pinned for its agent and set."
    assert tenant.get("/evals/run", id="@pinned")["run_id"] == "new"
    refused = cli("evals", "pin", "latest:1", *key)
    assert refused.code == 2 and "evals:read" in refused.err
    assert "pinned baseline" in cli("evals", "delete", "new", "-y", *key).err
    assert cli("evals", "delete", "new", "-y", "--force", *key).words == "Deleted run new with its results."
    assert [run["run_id"] for run in tenant.get("/evals/runs")["runs"]] == ["old"]


def test_a_sender_learns_what_went_wrong_but_not_what_others_sent(cli, tenant, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)  # Or `doctor` would try those endpoints.
    failing = {"name": "p", "signal": "logs", "statements": ["set(body, Int(body))"]}
    export = otlp.logs(otlp.result({otlp.CASE: "hush" * 99}), otlp.log(body="hush")).SerializeToString()
    otlp.post(tenant.server, export, tenant.headers).raise_for_status()
    tenant.http.post("/processors", json=failing).raise_for_status()
    otlp.post(
        tenant.server, otlp.logs(otlp.log(body="x")).SerializeToString(), tenant.headers
    ).raise_for_status()
    shown = cli("doctor", "--api-key", tenant.new_key("evals:write")).words
    assert "identity_too_long (1)" in shown and "hush" not in shown
    assert "1 value removed as a statement failed" in shown and "statement 0 of the processor p" in shown


@pytest.mark.lengthy
def test_a_ci_key_uploads_and_gates_but_neither_pins_nor_deletes(cli, tenant, tmp_path):
    tenant.upload("main", [{"case_id": f"c{n}", "name": "E", "score": 1} for n in range(20)])
    tenant.http.put("/evals/run/pin", params={"id": "main"}).raise_for_status()
    key, file = ("--api-key", tenant.new_key("evals:upload")), tmp_path / "results.csv"
    for run_id, score, code in (("worse", 0, 1), ("same", 1, 0)):
        file.write_text("case_id,name,score\n" + "".join(f"c{n},E,{score}\n" for n in range(20)))
        run = ("--agent", "triage", "--set", "golden", "--version", run_id, "--run-id", run_id)
        assert cli("evals", "upload", file, *run, "--compare-to", "@pinned", "--gate", *key).code == code
        assert tenant.get("/evals/run/decisions", id=run_id)["decisions"]
    assert cli("evals", "close", "same", *key).code == cli("evals", "gate", "@pinned", "same", *key).code == 0
    for refused in (("gate", "@pinned", "same", "--pin-if-pass"), ("delete", "main", "--force", "-y")):
        assert "evals:write" in cli("evals", *refused, *key).err
    assert tenant.get("/evals/run", id="@pinned")["run_id"] == "main"
