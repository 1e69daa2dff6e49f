"""A word is planted in each kind of data, and looked for in all that a key with one scope can get."""

import re

import httpx
import pytest

from signaldb_client import Client
from signaldb_core.access import MANAGE_SCOPE, READ_RESULTS, SCOPES, UPLOAD_SCOPE
from signaldb_core.models.accounts import NewApiKey
from signaldb_core.models.runs import Run
from signaldb_core.records.batch import Rejection
from signaldb_web.routes import _GET
from support.batches import make_batch
from support.mcp_calls import CALLS, CASES, PAYLOAD, SIDES
from support.mcp_clients import over_http
from support.queries import document
from support.scenario import put_both, trace_id
from support.visitor import Visitor

# Each word, and the scopes of which any one may see it.
READERS = {
    "Correctness": (*READ_RESULTS, UPLOAD_SCOPE, MANAGE_SCOPE),  # In a gate's answer, and in the audit log.
    "skipped the policy": (*READ_RESULTS, UPLOAD_SCOPE),
    "hush-label": READ_RESULTS,
    "hush-bad-score": READ_RESULTS,
    "hush-lost-run": READ_RESULTS,
    "about refund": ("traces:read",),
    "from new": ("traces:read",),
    "hush-log": ("logs:read",),
    "hush-long-log": ("logs:read",),
    "hush-description": ("evals:read",),
    "hush-input": ("evals:read",),
    "hush-reference": ("evals:read",),
    "hush-tool": ("evals:read",),
    "hush-tag": ("evals:read", UPLOAD_SCOPE),
    "hush-set-agent": ("evals:read",),
    "hush-processor": ("processors:read",),
    "hush-key": (MANAGE_SCOPE,),
    # These take two scopes.
    "hush-bad-span": (),
    "hush-database": (),
}
SET_ASIDE = "a" * 32
PARAMETERS = SIDES | {"id": "new", "run": "new", "case": "refund", "name": "Correctness", "format": "jsonl"}
BODIES = {
    "/evals/gate": [SIDES],
    "/query": [document(), document(source="traces")],
    "/processors:test": [{"signal": "logs", "payload": PAYLOAD}],
    "/eval-sets/{name}/cases": [{"cases": [{"id": "refund", "input": "?"}]}],
    "/eval-sets/from-regressions": [SIDES],
    "/eval-sets/{name}": [{"name": "golden", "agent": "triage", "cases": CASES}],
}


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture
def planted(tenant):
    put_both(tenant)
    tenant.put(logs=[{"body": "hush-log"}])
    for signal, reason, detail in [
        ("logs", "invalid_score", "hush-bad-score"),
        ("logs", "value_cut", "hush-long-log"),
        ("traces", "invalid_span_id", "hush-bad-span"),
    ]:
        tenant.put(signal=signal, rejections=(Rejection(reason=reason, detail=detail, count=1),))
    lost = make_batch(tenant.dataset_key, [{"run_id": "hush-lost-run"}], ingest_id=SET_ASIDE)
    tenant.server.store.commits.set_aside(lost, "hush-database", None)
    case = {"id": "refund", "input": "hush-input", "reference": "hush-reference"}
    stored = {"name": "golden", "agent": "hush-set-agent", "description": "hush-description"}
    for path, body in [
        ("/eval-sets", stored | {"cases": [case | {"expected_tools": ["hush-tool"], "tags": ["hush-tag"]}]}),
        ("/processors", {"name": "golden", "redact": {}, "description": "hush-processor"}),
    ]:
        tenant.http.post(path, json=body).raise_for_status()
    settings = {"pass_labels": ["hush-label"]}
    tenant.http.put("/evals/evaluator", params={"name": "Correctness"}, json=settings).raise_for_status()
    tenant.server.store.accounts.create_key(tenant.id, NewApiKey(name="hush-key", scopes=["logs:read"]))
    return tenant


def pages(tenant, key):
    visitor = Visitor(tenant.server.api_url)
    visitor.sign_in(key)
    for path in _GET:
        asked = PARAMETERS | ({"id": trace_id("new", "refund")} if path.endswith("trace") else {})
        yield path, visitor.http.get(re.sub("{.*}", "golden", path), params=asked).text
    visitor.http.close()


def tools(tenant, key):
    with over_http(tenant.server.api_url, key) as agent:
        for name, (arguments, _) in CALLS.items():
            if not name.startswith(("replace", "delete")):  # Their routes come last, and answer with more.
                yield name, agent.result(name, **arguments).content[0].text


def routes(tenant, key):
    in_path = {"tenant": tenant.id, "trace_id": trace_id("new", "refund"), "ingest_id": SET_ASIDE}
    headers = {"Authorization": f"Bearer {key}"}
    with httpx.Client(base_url=tenant.server.api_url, headers=headers, verify=False, timeout=60) as client:
        paths = client.get("/openapi.json").json()["paths"]
        # What destroys data comes after what could show it.
        for method in ("get", "post", "patch", "put", "delete"):
            for path in sorted((path for path in paths if method in paths[path]), reverse=True):
                url = re.sub(r"{(\w+)}", lambda name: in_path.get(name[1], "golden"), path)
                # A queue that is not found is named in the answer.
                asked = PARAMETERS | ({"name": "golden"} if "queue" in path else {})
                for body in BODIES.get(path.removeprefix("/api/v1"), [{}]):
                    yield f"{method} {path}", client.request(method, url, params=asked, json=body).text


@pytest.mark.lengthy
@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "scope",
    [*(each for each in SCOPES if each.startswith(("evals", "logs", "traces", "proc"))), MANAGE_SCOPE],
)
def test_a_key_sees_what_its_scope_allows_and_nothing_else(planted, scope):
    key = planted.new_key(scope)
    answers = [answer for walk in (pages, tools, routes) for answer in walk(planted, key)]
    seen = {(word, where) for where, text in answers for word in READERS if word in text}
    assert {(word, where) for word, where in seen if scope not in READERS[word]} == set()
    assert {word for word, _ in seen} == {word for word, scopes in READERS.items() if scope in scopes}


def test_making_cases_from_traces_shows_nothing_of_the_set(planted):
    with over_http(planted.server.api_url, planted.new_key("evals:write", "traces:read")) as agent:
        [warning] = agent.call("append_eval_cases_from_traces", name="golden")["warnings"]
    assert "no trace" in warning and "hush" not in warning


def test_one_who_may_read_logs_and_spans_sees_all_of_ingest_health(planted):
    with Client(planted.server.api_url, planted.new_key("logs:read", "traces:read")) as client:
        assert all(each.detail.startswith("hush") for each in client.ingest_health().rejections)
        assert (
            client.ingest_health().quarantined[0].reason == client.ingest(SET_ASIDE).reason == "hush-database"
        )


def test_a_key_that_only_writes_changes_a_run_without_learning_its_figures(planted):
    with Client(planted.server.api_url, planted.new_key("evals:write")) as client:
        answers = [client.close_run("new"), client.unpin_run("new"), client.pin_run("new")]
    assert [each.pinned for each in answers] == [False, False, True]
    for answer in answers:
        told = {name for name, value in answer if value}
        assert told - {"pinned"} == {"run_id", "status", "withheld"} and answer.status == "complete"
    stored = Run.model_validate(planted.get("/evals/run", id="new"))
    assert (stored.pinned, stored.status, stored.results) == (True, "partial", 4)
