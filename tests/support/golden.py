"""Makes what this version stores, for every later one to open: `python -m support.golden NAME` in tests/.

Run it when a stored format changes. The folders of released versions are never made again.
"""

import json
import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx

from signaldb_client import Client
from signaldb_core.errors import NotFound
from signaldb_core.models.eval_sets import EvalCase, EvalSetSpec
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.processors import ProcessorSpec, Redact
from signaldb_server.commands.backups import restore
from support import golden_team, otlp, postgres, queries
from support.servers import ServerProcess

GOLDEN = Path(__file__).parents[1] / "compatibility" / "golden"
ALL_TIME = {"from": "0", "to": "2262-01-01T00:00:00Z"}
ADMIN_KEY = "admin"
UPLOAD = """\
case_id,name,score,label,explanation,trial,latency_ms,tokens_in,tokens_out,cost_usd,category,task_error
refund,Correctness,1,pass,Größe 日本 🙂,1,120.5,100,20,0.002,money,
refund,Correctness,0,fail,"two
lines",2,99,90,10,0.001,money,
cancel,Toxicity,0.25,,,1,,,,,account,
invoice,,,,,1,,,,,money,the agent crashed
"""
# These tell the time of asking, and the version of the price list.
FLEETING = {"window", "cost_source", "last_used_at"}


def send(otlp_url, key, name, part):
    for request in json.loads((otlp.SAMPLES / name / "requests.json").read_text())[part]:
        headers = {"authorization": f"Bearer {key}", "content-type": request["headers"]["content-type"]}
        body = (otlp.SAMPLES / name / request["file"]).read_bytes()
        httpx.post(otlp_url + request["path"], content=body, headers=headers, verify=False).raise_for_status()


def ask(api_url, key, question):
    method, path, given = question
    sent = {"params" if method == "GET" else "json": given}
    headers = {"authorization": f"Bearer {key}"}
    answer = httpx.request(method, f"{api_url}/api/v1{path}", headers=headers, verify=False, **sent)
    assert answer.status_code == 200, (question, answer.text)
    return answer.json()


def close_runs(api_url, key):
    """So that their status does not depend on when they are read."""
    with Client(api_url, key) as client:
        with suppress(NotFound):
            client.close_run("run-candidate")  # Unlike a list, this waits for the log.
        for run in client.runs(start="0").runs:
            client.close_run(run.run_id)


def _fill(server):
    otlp_url, key = server.addresses["OTLP/HTTP"], server.key
    with Client(server.addresses["API"], key) as client:
        cases = [
            EvalCase(id=name, input=name, expected_tools=["lookup_order"]) for name in ("refund", "cancel")
        ]
        client.create_eval_set(EvalSetSpec(name="triage-6", agent="support-triage", cases=cases))
        client.append_eval_cases("triage-6", [EvalCase(id="invoice", input="Größe?", tags=["money"])])
        client.set_evaluator_settings("Toxicity", EvaluatorSettings(direction="lower", pass_threshold=0.3))
        for run_id in ("uploaded", "deleted"):
            client.upload(
                UPLOAD.encode(), format="csv", agent="triage", version="1", set="few", run_id=run_id
            )
        client.delete_run("deleted")
        client.pin_run("uploaded")
        send(otlp_url, key, "otel-python-http", "baseline")
        client.close_run("run-baseline")
    # Nothing waits for these, so they are still only in the log when the server is killed.
    for part in ("candidate", "edge"):
        send(otlp_url, key, "otel-python-http", part)
    production = otlp.logs(otlp.result({"gen_ai.agent.name": "triage"}), otlp.log({"n": 1}, body="plain"))
    headers = {"authorization": f"Bearer {key}"} | otlp.PROTOBUF
    httpx.post(
        f"{otlp_url}/v1/logs", content=production.SerializeToString(), headers=headers
    ).raise_for_status()
    # Last, since with a processor no export is logged as plain rows.
    with Client(server.addresses["API"], key) as client:
        client.create_processor(ProcessorSpec(name="secrets", redact=Redact(fields=["phone"])))


def _questions(client):
    runs = [run.run_id for run in client.runs(start="0").runs]
    assert {"uploaded", "run-baseline", "run-candidate"} <= set(runs)
    sides = {"baseline": "run-baseline", "candidate": "run-candidate"}
    yield "GET", "/evals/compare", sides | {"tools": True}
    yield "GET", "/evals/case", {"run": "run-candidate", "baseline": "run-baseline", "case": "refund"}
    yield "GET", "/evals/runs", ALL_TIME
    yield "GET", "/evals/evaluator", {"name": "Toxicity"}
    yield from (("GET", "/evals/cases", {"run": run}) for run in runs)
    for path in ("/whoami", "/processors", "/eval-sets/triage-6", "/eval-sets/triage-6/versions"):
        yield "GET", path, {}
    for source in ("logs", "traces"):
        yield "POST", "/query", queries.table(source=source, range=ALL_TIME)


def _lasting(answer):
    if isinstance(answer, dict) and "monitors" in answer:  # Their figures rest on recent hours.
        kept = ("id", "agent", "evaluator", "settings")
        return {"monitors": [{name: each[name] for name in kept} for each in answer["monitors"]]}
    if isinstance(answer, dict):
        return {name: _lasting(value) for name, value in answer.items() if name not in FLEETING}
    return [_lasting(each) for each in answer] if isinstance(answer, list) else answer


def _record(api_url, key, questions, file):
    close_runs(api_url, key)
    answers = [[asked, _lasting(ask(api_url, key, asked))] for asked in questions]
    lines = ",\n".join(json.dumps(pair, ensure_ascii=False) for pair in answers)
    file.write_text(f'{{"key": "{key}", "answers": [\n{lines}\n]}}\n')


def _dump(folder):
    with postgres.Cluster() as cluster:
        restore(folder / "backup.zip", database_url=cluster.url)
        command = [cluster.binaries / "pg_dump", "--no-owner", "--inserts", cluster.url]
        lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines(keepends=True)
    # Without psql's own commands, any client can load it.
    plain = b"".join(line for line in lines if not line.startswith((b"\\restrict", b"\\unrestrict")))
    (folder / "postgres.sql.xz").write_bytes(lzma.compress(plain))


def make(folder, scratch):
    settings = {"data_dir": scratch / "data", "admin_key": ADMIN_KEY, "writer__commit_interval": "1h"}
    with ServerProcess(scratch / "log", **settings) as server:
        team_key = golden_team.fill(server.start(), ADMIN_KEY)
        _fill(server)
        server.kill()
        with tarfile.open(folder / "data.tar.xz", "w:xz") as archive:
            archive.add(scratch / "data", "data")
        killed_ns, api_url = time.time_ns(), server.start().addresses["API"]
        with Client(api_url, server.key) as client:
            _record(api_url, server.key, _questions(client), folder / "answers.json")
        _record(api_url, team_key, golden_team.questions(ALL_TIME, killed_ns), folder / "team.json")
        with Client(api_url, ADMIN_KEY) as admin, (folder / "backup.zip").open("wb") as file:
            admin.backup(file)
    _dump(folder)


if __name__ == "__main__":
    (GOLDEN / sys.argv[1]).mkdir(parents=True)
    try:
        with tempfile.TemporaryDirectory() as name:
            make(GOLDEN / sys.argv[1], Path(name))
    except BaseException:
        shutil.rmtree(GOLDEN / sys.argv[1])
        raise
