"""Every call, against the real server."""

import io
import json
from pathlib import Path

import pytest

from signaldb_client import Client
from signaldb_core.errors import BadData, Conflict, Forbidden, NotFound, Unauthorized
from signaldb_core.models.evaluators import EvaluatorSettings
from support.tenant import ADMIN_KEY


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture
def client(tenant):
    with Client(tenant.server.api_url, tenant.key) as made:
        yield made


def send(client, run_id, scores, version="1", **more):
    rows = [json.dumps({"case_id": case, "name": "a/b", "score": score}) for case, score in scores.items()]
    content = "\n".join(rows).encode()
    return client.upload(
        content, format="jsonl", agent="bot", version=version, set="s", run_id=run_id, **more
    )


@pytest.mark.lengthy
def test_two_uploads_can_be_listed_compared_and_opened(client):
    odd = "../a b&c=d#é"
    first = send(client, "before", {odd: 1, "same": 1})
    send(client, odd, {odd: 0, "same": 1}, version="2")

    assert client.ingest(first.ingest_id).status == "stored"
    assert client.ingest_health().rejections == []
    assert [run.run_id for run in client.runs(agent="bot", start="now-1h").runs] == [odd, "before"]
    assert client.run("latest:2", agent="bot", set="s").run_id == odd
    assert [case.case_id for case in client.compare("latest:1", odd, tools=True).regressions] == [odd]
    assert [row.case_id for row in client.cases(odd, baseline="before", only="unchanged").cases] == ["same"]
    case = client.case(odd, odd, baseline="before")
    assert (case.baseline.cells["a/b"].mean, case.candidate.cells["a/b"].mean) == (1, 0)
    assert [(agent.name, agent.runs) for agent in client.agents().agents] == [("bot", 2)]
    with pytest.raises(NotFound):
        client.trace("ab" * 16)


def test_a_run_whose_id_looks_like_a_reference_is_the_one_acted_on(client):
    send(client, "latest:1", {"c": 0}, version="0")
    send(client, "other", {"c": 1})
    assert client.close_run("latest:1").status != "running"
    assert client.pin_run("latest:1").pinned
    assert not client.unpin_run("latest:1").pinned
    exported = io.BytesIO()
    client.export_run("latest:1", exported)
    assert json.loads(exported.getvalue())["score"] == 0
    client.delete_run("latest:1")
    assert [run.run_id for run in client.runs().runs] == ["other"]


def test_transfers_report_their_progress(client):
    up, down, exported = [], [], io.BytesIO()
    send(client, "r", {f"case-{n}": 1 for n in range(8000)}, progress=lambda *step: up.append(step))
    client.export_run("r", exported, format="csv", progress=lambda done, _: down.append(done))
    assert len(up) > 1 and up[-1][0] == up[-1][1]
    assert down[-1] == exported.tell()


def test_a_rejected_file_comes_with_each_problem(client):
    with pytest.raises(BadData) as caught:
        send(client, None, {"a": "high", "b": 1, "": 1})
    assert [(problem.row, problem.column) for problem in caught.value.details] == [
        (1, "score"),
        (3, "case_id"),
    ]


def test_settings_change_how_stored_runs_are_read(client):
    send(client, "r", {"c": 0.2})
    lower = EvaluatorSettings(direction="lower", scale=(0, 1))
    assert client.set_evaluator_settings("a/b", lower) == client.evaluator_settings("a/b") == lower
    assert [(found.name, found.pass_rate) for found in client.evaluators().evaluators] == [("a/b", 1)]


def test_a_tenant_from_creation_to_deletion(service):
    admin = Client(service.api_url, ADMIN_KEY)
    admin.create_tenant("sdk", name="SDK", default_dataset="main")
    with pytest.raises(Conflict):
        admin.create_tenant("sdk", name="Again")
    admin.change_tenant("sdk", retention_days=30, records_per_second=5)
    admin.change_tenant("sdk", records_per_second=None)
    assert (admin.tenant("sdk").retention_days, admin.tenant("sdk").records_per_second) == (30, None)
    admin.create_dataset("sdk", "staging")

    key = admin.create_api_key("sdk", scopes=["evals:read"], dataset_ids=["staging"])
    user = Client(service.api_url, key.key, tenant_id="sdk", dataset_id="staging")
    assert (user.whoami().tenant.name, user.whoami().dataset) == ("SDK", "staging")
    with pytest.raises(Forbidden):
        send(user, "r", {"c": 1})
    assert admin.change_api_key("sdk", key.id, dataset_ids=None).scopes == ["evals:read"]
    assert [(listed.dataset_ids, listed.key) for listed in admin.api_keys("sdk").api_keys] == [(None, None)]
    admin.revoke_api_key("sdk", key.id)
    with pytest.raises(Unauthorized):
        user.whoami()

    admin.delete_dataset("sdk", "staging")
    assert [dataset.id for dataset in admin.datasets("sdk").datasets] == ["main"]
    admin.delete_tenant("sdk")
    assert "sdk" not in [found.id for found in admin.tenants().tenants]


def test_the_example_in_the_docs_runs(client, tenant, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "python-client.md").read_text(encoding="utf-8")
    tenant.upload("old", [{"case_id": "c", "name": "Tone", "score": 1}], version="v1")
    (tmp_path / "results.jsonl").write_text('{"case_id": "c", "name": "Tone", "score": 0}')
    monkeypatch.chdir(tmp_path)
    for name, value in tenant.env.items():
        monkeypatch.setenv(name, value)
    exec(page.split("```")[1].removeprefix("python"), {})
    assert capsys.readouterr().out == "c ['Tone']\n"
