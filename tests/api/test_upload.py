"""The upload endpoint, on a real server."""

import dataclasses
import http.client
import json
import uuid
from concurrent.futures import Future, ThreadPoolExecutor

import httpx
import pytest

from signaldb_core.errors import RateLimited, TimedOut, Unavailable
from signaldb_core.files.options import MAX_FILE_BYTES
from signaldb_ingest.rate_limiter import RateLimiter
from signaldb_query.operations.context import Context, Service
from signaldb_query.operations.runs import uploads
from support.files import FAULTS, jsonl, sample, xlsx

RUN = {"agent": "triage", "version": "1", "set": "golden"}
TRACE = "ab" * 16
CSV = f"""case_id,name,score,label,error,trace_id,task_error
a,Tone,1,,,{TRACE},
b,Tone,0.2,,,,
c,Tone,,,Timeout,,
a,Safe,,unsafe,,,
d,,,,,,crashed
""".encode()
BOTH_ENGINES = pytest.mark.parametrize("engine", ["duckdb", "postgres"])


@pytest.fixture
def engine():
    return "duckdb"


def post(tenant, content=CSV, content_type="text/csv", headers=(), **params):
    params = {name: value for name, value in (RUN | params).items() if value is not None}
    headers = {"Content-Type": content_type, **dict(headers)}
    return tenant.http.post("/evals/results", params=params, content=content, headers=headers)


def stored(tenant):
    return {run["run_id"]: run["results"] for run in tenant.get("/evals/runs")["runs"]}


@BOTH_ENGINES
def test_an_upload_answers_with_its_summary_and_is_queryable(tenant):
    answer = post(tenant, agent=" tri/age ", run_id=" ")
    body = answer.json()
    assert (answer.status_code, uuid.UUID(body["run_id"]).version, body["agent"]) == (201, 4, "tri/age")
    counts = [body[key] for key in ("rows", "cases", "span_linked", "run_level", "task_errors", "queryable")]
    assert counts == [5, 4, 1, 4, 1, True]
    keys = ("name", "results", "errors", "mean", "pass_rate", "scored", "judged")
    assert [[each[key] for key in keys] for each in body["evaluators"]] == [
        ["Safe", 1, 0, None, 0, 0, 1],
        ["Tone", 3, 1, 0.6, 0.5, 2, 2],
    ]
    assert body["_links"] == {
        "query": {"href": "/api/v1/query", "method": "POST"},
        "runs": {"href": "/evals/runs"},
    }
    run = tenant.get("/evals/run", id=body["run_id"])
    assert all(
        ours.items() >= theirs.items()
        for ours, theirs in zip(body["evaluators"], run["evaluators"], strict=True)
    )
    assert tenant.get(f"/ingests/{body['ingest_id']}")["status"] == "stored"


def test_rows_become_log_records_in_file_order(tenant):
    post(tenant, run_id="r")
    rows = [json.loads(line) for line in tenant.http.get("/evals/run/export?id=r").text.splitlines()]
    assert [(row["case_id"], row["time_ns"] - row["arrived_ns"]) for row in rows] == list(
        zip("abcad", range(5), strict=True)
    )
    assert (
        rows[0].items()
        >= {"severity_number": 9, "severity_text": "INFO", "scope_name": "signaldb.evals.upload"}.items()
    )
    assert rows[0]["resource_attributes"] == {"service.name": "triage", "service.version": "1"}


@BOTH_ENGINES
def test_a_retry_is_stored_once_and_another_file_is_added(tenant):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: post(tenant, run_id="r"), range(4)))
    answers.append(post(tenant, content_type="text/plain; charset=utf-8", run_id="r", format="csv"))
    assert {(answer.status_code, answer.text) for answer in answers} == {(201, answers[0].text)}
    assert stored(tenant) == {"r": 4}
    more = post(tenant, b"case_id,name,score\ne,Tone,1\ne,Tone,1\n", run_id="r", version="2").json()
    assert (more["rows"], stored(tenant)) == (2, {"r": 6})
    assert "keeps its own version" in more["warnings"][0]


@BOTH_ENGINES
def test_a_rerun_under_the_same_run_id_is_warned_of_but_a_shard_is_not(tenant):
    def warnings(**fields):
        row = {"case_id": "a", "name": "Tone", "score": 1} | fields
        return tenant.upload("ci-412", [row]).get("warnings", [])

    shards = [{}, {"case_id": "b"}, {"name": "Correct"}, {"trial": 1}, {}]
    assert [warnings(**shard) for shard in shards] == [[]] * 5
    [warning] = warnings(score=0)
    assert "such as 'a', and now counts both" in warning


def test_a_deleted_run_can_be_uploaded_again(tenant):
    post(tenant, run_id="r")
    tenant.http.delete("/evals/run?id=r")
    assert post(tenant, run_id="r").json()["queryable"]
    assert stored(tenant) == {"r": 4}


def test_the_summary_follows_evaluator_settings(tenant):
    tenant.http.put("/evals/evaluator?name=Tone", json={"pass_threshold": 0.1})
    assert post(tenant).json()["evaluators"][1]["pass_rate"] == 1


def test_an_invalid_file_stores_nothing(tenant):
    answer = post(tenant, CSV + b"e,,1,,,,\n")
    assert (answer.status_code, stored(tenant)) == (400, {})
    assert answer.json() == {
        "status": "error",
        "errorType": "bad_data",
        "error": "invalid results file: row 7, `name`: required",
        "details": [{"row": 7, "column": "name", "reason": "required"}],
    }


def test_a_parameter_with_two_values_is_refused(tenant):
    for name in (
        "agent",
        "version",
        "set",
        "run_id",
        "format",
        "encoding",
        "case_column",
        "system",
        "dry_run",
    ):
        answer = post(tenant, **{name: ["1", "0"]})
        assert (answer.status_code, f"`{name}` takes one value" in answer.json()["error"]) == (400, True)
    assert stored(tenant) == {}
    assert post(tenant, version=["1", "1"]).status_code == 201


def test_workbooks_text_files_and_ragass_tables_need_no_parameters(tenant):
    leaderboard = {"resolved": ["a"], "no_logs": [], "instance_ids": ["a", "b"]}
    for content, content_type, mean in [
        (xlsx(["case_id", "name", "score"], ["a", "n", 0.5]), "application/octet-stream", 0.5),
        (b"case_id\tname\tscore\na\tn\t0.5\n", "text/plain", 0.5),
        (jsonl({"case_id": "a", "name": "n", "score": 0.5}), "text/plain", 0.5),
        ((FAULTS / "wide-no-id-column.csv").read_bytes(), "application/x-www-form-urlencoded", 0.75),
        ((FAULTS / "wide-nan.jsonl").read_bytes(), "application/json", 1),
        (jsonl(leaderboard), "application/json", 0.5),
    ]:
        answer = post(tenant, content, content_type)
        assert (answer.status_code, answer.json()["evaluators"][0]["mean"]) == (201, mean)


def test_faults_are_reported_in_the_specified_order(tenant):
    reader = {"Authorization": f"Bearer {tenant.new_key('evals:read')}"}
    request = {"content": b"\xff" * (MAX_FILE_BYTES + 1), "content_type": "image/png", "set": "Bad Set"}
    request |= {"headers": reader, "dry_run": "maybe"}
    for status, cause, repair in [
        (403, "evals:write", {"headers": {}}),
        (400, "dry_run", {"dry_run": None}),
        (413, "32 MiB", {"content": b"\xff"}),
        (400, "format", {"format": "xls"}),
        (400, "unknown format", {"format": "csv"}),
        (400, "set 'Bad Set'", {"set": "ok", "agent": " "}),
        (400, "agent must be", {"agent": "a", "run_id": "é" * 129}),
        (400, "run_id must be", {"run_id": None, "version": None}),
        (400, "does not name its version", {"version": "1"}),
        (400, "not valid UTF-8", {}),
    ]:
        answer = post(tenant, **request)
        assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
        assert "details" not in answer.json()
        request |= repair


def test_an_endless_body_is_refused_while_it_streams(tenant):
    url = httpx.URL(tenant.server.api_url)
    connection = http.client.HTTPConnection(url.host, url.port, timeout=20)
    connection.request(
        "POST", "/api/v1/evals/results", headers=tenant.headers | {"Transfer-Encoding": "chunked"}
    )
    for size in (MAX_FILE_BYTES, 1):
        connection.send(b"%x\r\n%b\r\n" % (size, b"x" * size))
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize(
    "content_type", ["application/x-ndjson", "Application/JSONL; x=y", "application/x-jsonlines"]
)
def test_the_content_type_names_the_format(tenant, content_type):
    assert post(tenant, jsonl({"case_id": "a", "name": "n", "score": 1}), content_type).status_code == 201


def test_a_wide_table_in_another_charset(tenant):
    table = "Frage;Größe;Ton\nq;0,5;1\n".encode("cp1252")
    answer = post(
        tenant, table, 'text/csv; charset="Windows-1252"', case_column="frage", score_column=["Größe", "Ton"]
    )
    assert [(each["name"], each["mean"]) for each in answer.json()["evaluators"]] == [
        ("Größe", 0.5),
        ("Ton", 1),
    ]


def test_a_harness_file_needs_no_parameters(tenant):
    unnamed = dict.fromkeys(RUN)
    body = post(
        tenant, sample("inspect/baseline.eval"), "application/x-www-form-urlencoded", **unnamed
    ).json()
    assert [body[name] for name in ("agent", "version", "set", "rows")] == [
        "triage_6",
        "1.8.0",
        "triage_6",
        36,
    ]
    assert post(tenant, sample("promptfoo/baseline.jsonl"), "application/x-ndjson").json()["version"] == "1"
    assert (
        "truncated"
        in post(tenant, sample("inspect/candidate.json")[:999], "application/json", **unnamed).json()["error"]
    )


def test_a_dry_run_stores_nothing_and_suggests_the_traced_version(tenant):
    span = {"trace_id": TRACE, "span_id": "cd" * 8, "operation": "invoke_agent", "origin": 0}
    origin = {"origin": 0, "resource_attributes": '{"service.name": "svc", "service.version": "9.1"}'}
    tenant.put(spans=[span | {"attributes": '{"gen_ai.agent.name": "traced"}'}], origins=[origin])
    answer = post(tenant, dry_run=True, agent=None, version=None)
    body = answer.json()
    assert (answer.status_code, stored(tenant)) == (200, {})
    assert [body[name] for name in (*RUN, "missing", "format")] == [
        "traced",
        "9.1",
        "golden",
        ["agent", "version"],
        "csv",
    ]
    assert body["columns"] == ["case_id", "name", "score", "label", "error", "trace_id", "task_error"]
    assert body["evaluators"] == post(tenant).json()["evaluators"]
    blind = {"Authorization": f"Bearer {tenant.new_key('evals:write')}"}
    assert post(tenant, dry_run=True, version=None, headers=blind).json()["version"] is None


class SlowWriter:
    """Answers as told, and never stores."""

    def __init__(self, answer):
        self.answer = answer

    def submit(self, batch):
        future = Future()
        self.answer(future)
        return future

    def wait_until_stored(self, timeout, dataset_key=None):
        return False


def context_with(tenant, answer, **limits):
    service = Service(
        store=tenant.server.store,
        writer=SlowWriter(answer),
        authenticator=None,
        limiter=RateLimiter(lambda: 0),
        admin_key=None,
    )
    return Context(service, dataclasses.replace(tenant.caller, **limits))


def test_an_upload_succeeds_only_once_it_is_durable(tenant, monkeypatch):
    request = uploads.UploadRequest(data=CSV, hint="csv", run_id="r", **RUN)
    assert not uploads.upload_results(
        context_with(tenant, lambda future: future.set_result(None)), request
    ).queryable
    with pytest.raises(Unavailable):
        uploads.upload_results(
            context_with(tenant, lambda future: future.set_exception(Unavailable("full"))), request
        )
    monkeypatch.setattr(uploads, "DURABLE_WITHIN_SECONDS", 0.01)
    with pytest.raises(TimedOut, match="the run 'r' may or may not"):
        uploads.upload_results(context_with(tenant, lambda future: None), request)


def test_rows_count_against_the_tenants_rate(tenant):
    context = context_with(tenant, lambda future: future.set_result(None), records_per_second=5)
    request = uploads.UploadRequest(data=CSV, hint="csv", **RUN)
    uploads.preview_upload(context, request)
    uploads.upload_results(context, request)
    with pytest.raises(RateLimited):
        uploads.upload_results(context, request)
