"""`upload_eval_results`."""

import base64
import json
from pathlib import Path

import pytest

from signaldb_core.errors import Unavailable
from signaldb_core.files.options import FORMATS, MAX_FILE_BYTES
from support.files import xlsx
from support.mcp_clients import over_http, over_stdio

RUN = {"agent": "triage", "version": "2", "set": "golden"}
CSV = "case_id,name,score\r\ngröße,Tone,1\r\nb,Tone,0\r\n"
SAMPLES = Path(__file__).parents[1] / "samples/files"
FILES = {
    "inspect": "inspect/baseline.eval",
    "promptfoo": "promptfoo/candidate.json",
    "junit": "pytest/candidate.xml",
    "beetle": "beetle/candidate/report.json",
    "evalbeacon": "evalbeacon/synthetic-candidate.json",
    "pydantic-evals": "pydantic-evals/candidate.json",
    "strands": "strands-evals/candidate.json",
    "deepeval": "../faults/deepeval-run.json",
    "lm-eval": "../faults/lmeval-filters-base.jsonl",
    "ragas": "../faults/wide-empty-cells.csv",
    "swe-bench": "swe-bench/report.json",
}


def encoded(data):
    return {"content": base64.encodebytes(data).decode(), "content_encoding": "base64"}


@pytest.mark.lengthy
def test_every_harness_file_gives_the_figures_that_the_api_gives(tenant, agent):
    assert {"csv", "jsonl", "xlsx", *FILES} == set(FORMATS)
    for format, name in FILES.items():
        data = (SAMPLES / name).read_bytes()
        content = encoded(data) if name.endswith(".eval") else {"content": data.decode()}
        exact = tenant.http.post("/evals/results", params=RUN | {"dry_run": True}, content=data).json()
        assert agent.call("upload_eval_results", **RUN, **content, dry_run=True) == exact
        stored = agent.call("upload_eval_results", **RUN, **content, format=format)
        assert (exact["format"], stored["evaluators"]) == (format, exact["evaluators"])
    assert tenant.get("/evals/runs")["total_runs"] == len(FILES)


@pytest.mark.lengthy
def test_a_table_is_read_however_it_is_sent_and_a_retry_stores_nothing_twice(tenant, agent):
    for content in [
        {"content": "\ufeff" + CSV},
        {"content": '{"case_id":"größe","name":"Tone","score":1}\n{"case_id":"b","name":"Tone","score":0}'},
        encoded(xlsx(["case_id", "name", "score"], ["größe", "Tone", 1], ["b", "Tone", 0])),
        {"content": "id;Tone\ngröße;1\nb;0", "case_column": "id", "score_columns": ["Tone"]},
        encoded(CSV.encode("cp1252")) | {"encoding": "cp1252"},
    ]:
        run_id = agent.call("upload_eval_results", **RUN, **content)["run_id"]
        assert agent.call("upload_eval_results", **RUN, **content, run_id=run_id)["queryable"]
        cases = tenant.get("/evals/cases", run=run_id)["cases"]
        assert {case["case_id"]: case["verdict"] for case in cases} == {"größe": "pass", "b": "fail"}
        assert tenant.get("/evals/run", id=run_id)["results"] == 2


def test_a_leaderboard_file_is_stored_only_with_all_its_ids(agent):
    content = json.dumps({"resolved": ["a"], "no_generation": [], "no_logs": []})
    assert "full list of ids" in agent.refusal("upload_eval_results", **RUN, content=content)["error"]
    stored = agent.call("upload_eval_results", **RUN, content=content, instance_ids=list("abcd"))
    assert stored["evaluators"][0]["pass_rate"] == 0.25


def test_a_bad_upload_names_its_cause_and_stores_nothing(tenant, agent):
    refusal = agent.refusal("upload_eval_results", **RUN, content=CSV + "c,Tone,high\r\n")
    assert (refusal["details"][0]["row"], refusal["details"][0]["column"]) == (4, "score")
    for arguments, said in [
        ({"content": CSV}, "agent"),
        (RUN | {"content": CSV, "format": "xls"}, "'promptfoo'"),
        (RUN | {"content": CSV, "content_encoding": "base64"}, "not base64"),
        (RUN | {"content": CSV, "encoding": "cp1252"}, "text already"),
    ]:
        assert said in agent.refusal("upload_eval_results", **arguments)["error"]
    assert tenant.get("/evals/runs")["total_runs"] == 0


def test_a_failure_says_that_a_retry_is_safe(tenant, agent, monkeypatch):
    def refuse(batch):
        raise Unavailable("no writer")

    with monkeypatch.context() as patched:
        patched.setattr(tenant.server.writer, "submit", refuse)
        refusal = agent.refusal("upload_eval_results", **RUN, content=CSV)
    assert refusal["errorType"] == "unavailable" and "safe to send the same" in refusal["error"]


def test_a_crash_tells_the_caller_nothing_of_its_cause(tenant, agent, monkeypatch, caplog):
    monkeypatch.setattr(tenant.server.writer, "submit", lambda batch: {}["inner detail"])
    refusal = agent.refusal("upload_eval_results", **RUN, content=CSV)
    assert refusal["errorType"] == "internal" and "inner detail" not in str(refusal)
    assert "an MCP tool failed" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("connect", [over_http, over_stdio])
def test_a_file_of_32_mib_fits_and_one_byte_more_does_not(tenant, connect):
    row = {"name": "Tone", "score": 1, "explanation": '"é,{[' * 38}
    lines = [json.dumps(row | {"case_id": f"{n:05}"}, ensure_ascii=False) + "\n" for n in range(100_000)]
    content = "".join(lines)
    content += "\n" * (MAX_FILE_BYTES - len(content.encode()))
    assert len(content.encode()) == MAX_FILE_BYTES
    with connect(tenant.server.api_url, tenant.key) as agent:
        assert agent.call("upload_eval_results", **RUN, content=content)["rows"] == 100_000
        refusal = agent.refusal("upload_eval_results", **RUN, content=content + "\n")
    assert refusal["errorType"] == "payload_too_large" and "32 MiB" in refusal["error"]
