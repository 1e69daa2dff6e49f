"""What processors do to exports and uploads."""

import gzip
import json
import traceback
from types import SimpleNamespace

import anyio
import httpx
import pytest
import sqlalchemy as sa

from signaldb_core.errors import Unavailable
from signaldb_core.models.processors import ProcessorSpec
from signaldb_ingest.codec import encode
from signaldb_ingest.otlp.export import read_export
from signaldb_ingest.processors.chain import Chain, Processing
from signaldb_ingest.processors.trial import try_out
from signaldb_query.app import create_app
from signaldb_query.operations import processors as operations
from signaldb_query.operations.context import Service
from signaldb_store import Authenticator, tables
from signaldb_store.accounts.authenticator import FRESH_SECONDS
from support import otlp
from support.otlp import CASE, EXPLANATION, NAME, RUN, SCORE

REDACT = {"name": "redact", "redact": {}}
ROWS = [{"case_id": "a", "name": "E", "score": 4, "explanation": "for ana@example.com"}]
ROWS += [{"case_id": "b", "name": "E", "score": 1}, {"case_id": "c", "task_error": "crashed"}]


@pytest.fixture
def engine():
    return "duckdb"


def of(signal, *statements, name="p", **fields):
    return {"name": name, "signal": signal, "statements": statements, **fields}


def chain(*specs):
    return Chain(map(ProcessorSpec.model_validate, specs))


def batch_of(body, *specs, signal=None):
    """A body that is not a message is JSON."""
    return read_export(
        body if signal else body.SerializeToString(),
        signal=signal or otlp.signal_of(body),
        is_json=bool(signal),
        dataset_key=otlp.read(b"").batch.dataset_key,
        arrived_ns=1,
        processing=Processing(chain(*specs)) if specs else None,
    ).batch


def create(tenant, *specs):
    for spec in specs:
        tenant.http.post("/processors", json=spec).raise_for_status()


def upload(tenant, rows=ROWS, **params):
    params |= {"agent": "a", "version": "1", "set": "s", "run_id": "r", "format": "jsonl"}
    return tenant.http.post("/evals/results", params=params, content="\n".join(map(json.dumps, rows)))


def test_order_is_tenant_then_dataset_by_priority_then_name_and_redact_last():
    def adds(name, **fields):
        return of("logs", f'set(body, Concat([body, "{name}"], ""))', name=name, **fields)

    specs = [adds("d", dataset="x", priority=1), adds("c"), adds("b"), adds("z", priority=5)]
    specs += [
        of("logs", 'set(body, Concat([body, "@example.com"], " a"))', dataset="x"),
        REDACT | {"priority": 0},
    ]
    batch = batch_of(otlp.logs(*[otlp.log(body=">")] * 40), *specs)
    assert set(batch.logs["body"].to_pylist()) == {">zbcd [REDACTED:email]"}


def test_a_span_events_result_is_drawn_after_trace_processors_and_then_meets_log_processors():
    event = otlp.event({NAME: "E", SCORE: 1.0, RUN: "r", CASE: "c", EXPLANATION: "why"})
    export = otlp.traces(otlp.span({"gen_ai.agent.name": "a"}, events=[event]), resource={"env": "ci"})
    seen = '[attributes["gen_ai.agent.name"], resource.attributes["env"]]'
    batch = batch_of(
        export,
        of("traces", 'set(attributes["gen_ai.agent.name"], "b")', 'set(resource.attributes["env"], "qa")'),
        of(
            "logs",
            f'set(attributes["{EXPLANATION}"], Concat({seen}, "/"))',
            'set(resource.attributes["env"], "log")',
            name="a",
        ),
    )
    [result], [span] = batch.results.to_pylist(), batch.spans.to_pylist()
    assert (result["agent"], result["explanation"]) == ("b", "b/qa")
    assert json.loads(span["events"])[0]["attributes"] == {
        NAME: "E",
        SCORE: 1.0,
        RUN: "r",
        CASE: "c",
        EXPLANATION: "b/qa",
    }
    origins = {row["origin"]: row["resource_attributes"] for row in batch.origins.to_pylist()}
    assert origins == {span["origin"]: '{"env":"qa"}', result["origin"]: '{"env":"log"}'}


def test_a_shared_resource_is_edited_once_for_each_record_and_never_logged_as_sent():
    export = otlp.logs(otlp.log(body="x"), otlp.log(body="y"), otlp.log(body="x"), resource={"u": "planted"})
    edit = 'set(resource.attributes["u"], Concat([Truncate(resource.attributes["u"], 2), body], ""))'
    batch = batch_of(export, of("logs", edit))
    origins = {
        row["origin"]: json.loads(row["resource_attributes"])["u"] for row in batch.origins.to_pylist()
    }
    assert [origins[n] for n in batch.logs["origin"].to_pylist()] == ["plx", "ply", "plx"]
    assert len(origins) == 2 and b"planted" not in encode(batch)


@pytest.mark.parametrize("name", ["pydantic-evals-offline", "strands-evals", "azure-ai-evaluation"])
def test_redact_alters_no_identity_or_verdict_whichever_fields_it_names(name):
    fields = [
        "name",
        "id",
        "value",
        "label",
        "score",
        "verdict",
        "type",
        "case_name",
        "assertions",
        "version",
    ]
    judged = (
        "run_id",
        "agent",
        "version",
        "set",
        "case_id",
        "name",
        "evaluator",
        "score",
        "label",
        "verdict",
    )
    seen = 0
    for path in sorted((otlp.SAMPLES / name).glob("baseline*.pb.gz")):
        body, signal = gzip.decompress(path.read_bytes()), "logs" if ".logs." in path.name else "traces"
        arguments = {
            "signal": signal,
            "is_json": False,
            "dataset_key": otlp.read(b"").batch.dataset_key,
            "arrived_ns": 1,
        }
        plain = read_export(body, **arguments).batch.results
        processing = Processing(chain({"name": "r", "redact": {"fields": fields}}))
        redacted = read_export(body, **arguments, processing=processing).batch.results
        kept = [column for column in (*judged, "error") if column in plain.column_names]
        assert redacted.select(kept) == plain.select(kept)
        seen += plain.num_rows
    assert seen


@pytest.mark.parametrize("signal", ["logs", "traces"])
def test_a_trial_shows_what_would_be_stored(signal):
    attributes = {
        "to": ["ana@example.com", 1, 0.5, True, {"password": "x"}],
        CASE: "bo@example.com",
        "n": "1",
    }
    span = otlp.span(attributes, name="ana@example.com", events=[otlp.event(attributes, name="e")], kind=2)
    log = otlp.log(attributes, body="123-45-6789", time_unix_nano=5, severity_number=9)
    export = (otlp.logs if signal == "logs" else otlp.traces)(
        log if signal == "logs" else span, resource=attributes
    )
    specs = [of(signal, 'set(attributes["n"], Int(attributes["n"]))', 'set(attributes["n"], Len(1))'), REDACT]
    shown = try_out(chain(*specs), signal, otlp.as_json(export))
    stored, again = batch_of(export, *specs), batch_of(json.dumps(shown.payload).encode(), signal=signal)
    assert (again.logs, again.spans) == (stored.logs, stored.spans) and again.origins == stored.origins
    assert [(s.processor, s.index, s.matched, s.errors) for s in shown.statements] == [
        ("p", 0, 1, 0),
        ("p", 1, 1, 1),
        ("redact", 0, 1, 0),
    ]


def test_an_upload_its_summary_and_its_dry_run_all_come_after_processors(tenant):
    passing = f'set(attributes["{SCORE}"], 0) where attributes["{SCORE}"] < 3'
    create(tenant, REDACT, of("logs", passing, 'set(attributes["gen_ai.agent.version"], "v1")'))
    tried, stored = upload(tenant, dry_run=True).json(), upload(tenant).json()
    run = tenant.get("/evals/run", id="r")
    for answer in (tried, stored, run):
        assert (answer["version"], answer["task_errors"]) == ("v1", 1)
        assert [(each["mean"], each["pass_rate"]) for each in answer["evaluators"]] == [(2, 0.5)]
    exported = tenant.http.get("/evals/run/export", params={"id": "r", "format": "jsonl"}).text
    assert "for [REDACTED:email]" in exported and "ana@" not in exported


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        (f'delete_key(attributes, "{NAME}")', f"removed a result's {NAME}"),
        (f'set(attributes["{RUN}"], attributes["{CASE}"])', "an upload is one run"),
        (
            'set(log.severity_text, Int(attributes["signaldb.eval.case_id"]))',
            "statement 0 of the processor p",
        ),
    ],
)
def test_an_upload_that_processors_refuse_or_break_is_422_and_stores_nothing(tenant, statement, cause):
    create(tenant, of("logs", statement, error_mode="propagate"))
    answer = upload(tenant)
    assert answer.status_code == 422 and cause in answer.json()["error"]
    assert tenant.get("/evals/runs")["runs"] == []


@pytest.mark.parametrize(
    ("mode", "status", "logged"), [("ignore", 200, 1), ("silent", 200, 0), ("propagate", 400, 0)]
)
def test_error_modes(tenant, caplog, mode, status, logged):
    create(
        tenant, of("logs", "set(body, Int(body))", f'set(attributes["{RUN}"], "went-on")', error_mode=mode)
    )
    for body in ("one", "two"):
        export = otlp.logs(otlp.result({otlp.CASE: body}, body=body)).SerializeToString()
        assert otlp.post(tenant.server, export, tenant.headers).status_code == status
    tenant.settle()
    assert [run["results"] for run in tenant.get("/evals/runs")["runs"]] == [2] * (status == 200)
    assert caplog.text.count("processor p failed on") == logged
    noted = [(each["reason"], each["count"]) for each in tenant.get("/ingest-health")["rejections"]]
    assert noted == ([("processor_failed", 2)] if status == 200 else [("bad_data", 1)])


@pytest.mark.parametrize(
    "statement",
    [
        'set(attributes["u"], Substring(attributes["u"], 0, 99))',
        'set(attributes["u"], Int(attributes["u"]))',
        'set(attributes["u"], SHA256(attributes["absent"]))',
        'set(attributes["u"], "x") where Double(attributes["u"]) > 1',
        'delete_key(attributes, "u") where Int("12.5") < 18',
        'replace_all_patterns(attributes, "value", "hush", "") where Len(1) > 0',
        'delete_key(attributes, "u") where resource.attributes["env"] != "dev" and Len(1) > 0',
    ],
)
def test_a_failed_statement_removes_what_it_might_have_changed_and_says_so(statement):
    in_resource = statement.replace("(attributes", "(resource.attributes")
    export = otlp.logs(otlp.log({"u": "hush"}), otlp.log({"kept": "open"}), resource={"u": "hush"})
    batch = batch_of(export, of("logs", statement, in_resource))
    assert b"hush" not in encode(batch) and b"open" in encode(batch)
    assert [(each.reason, each.count) for each in batch.rejections] == [
        ("processor_failed", n) for n in (2, 1)
    ]
    assert "statement 0 of the processor p" in batch.rejections[1].detail


def test_a_record_without_the_value_is_no_failure():
    hashing = of("logs", 'set(attributes["u"], SHA256(attributes["u"]))', error_mode="propagate")
    assert batch_of(otlp.logs(otlp.log()), hashing).rejections == ()


def test_a_failed_statement_turns_no_failure_into_a_pass(tenant):
    keys = (SCORE, "signaldb.eval.task_error", EXPLANATION)
    create(
        tenant,
        of("logs", *(f'set(attributes["{key}"], Substring(attributes["{key}"], 0, 99))' for key in keys)),
    )
    rows = [row | {"label": "pass"} if "name" in row else row for row in ROWS]
    assert "statement 0 of the processor p failed" in upload(tenant, rows).json()["warnings"][0]
    run = tenant.get("/evals/run", id="r")
    assert (run["errors"], run["task_errors"]) == (2, 1)
    exported = tenant.http.get("/evals/run/export", params={"id": "r", "format": "jsonl"}).text
    assert "processor_failed" in exported and "ana@" not in exported and "crashed" not in exported
    assert sum(each["count"] for each in tenant.get("/ingest-health")["rejections"]) == 4


def test_a_stored_statement_that_could_not_be_written_today_keeps_running(tenant):
    spec = of("logs", f'replace_pattern(attributes["{EXPLANATION}"], "\\bana\\b", "x")')
    assert tenant.http.post("/processors", json=spec).status_code == 422
    tenant.server.store.processors.create(tenant.dataset_key.tenant, ProcessorSpec.model_validate(spec))
    assert tenant.get("/processors/p")["status"] == "ok" and upload(tenant).status_code == 201
    assert "for x@" in tenant.http.get("/evals/run/export", params={"id": "r", "format": "jsonl"}).text


def test_a_change_that_an_outage_may_have_kept_from_acceptors_is_not_called_done(tenant, monkeypatch):
    def down(_):
        raise Unavailable("down")

    async def outage_begins(seconds):
        assert seconds == FRESH_SECONDS
        monkeypatch.setattr(tenant.server.store.processors, "of", down)

    server = tenant.server
    parts = {"store": server.store, "writer": server.writer, "limiter": None, "admin_key": None}
    app = create_app(
        Service(**parts, authenticator=Authenticator(server.store.accounts), is_one_of_many=True)
    )
    monkeypatch.setattr(operations, "anyio", SimpleNamespace(sleep=outage_begins))

    async def change():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=tenant.headers) as client:
            return await client.post("http://server/api/v1/processors", json=REDACT)

    answer = anyio.run(change)
    assert answer.status_code == 503 and "is saved, but" in answer.json()["error"]


def test_a_processor_that_cannot_be_read_stops_its_datasets_data(tenant):
    create(tenant, of("logs", "set(body, 1)"))
    with tenant.server.store.database.write() as connection:
        newer = sa.func.replace(tables.processors.c.spec, "set(", "from_a_newer_release(")
        mine = tables.processors.c.tenant == tenant.dataset_key.tenant
        connection.execute(tables.processors.update().where(mine).values(spec=newer))
    export = otlp.logs(otlp.result()).SerializeToString()
    headers = {"Authorization": f"Bearer {tenant.new_key('logs:write')}"}
    assert otlp.post(tenant.server, export, headers).status_code == upload(tenant).status_code == 503
    assert tenant.get("/processors/p")["status"] == "invalid"
    tenant.http.delete("/processors/p").raise_for_status()
    assert otlp.post(tenant.server, export, headers).status_code == 200


def test_in_an_outage_known_processors_apply_and_outdated_ones_refuse(tenant, monkeypatch):
    def down(_):
        raise Unavailable("down")

    accounts, now = tenant.server.store.accounts, [0]
    authenticator, credentials = Authenticator(accounts, lambda: now[0]), (f"Bearer {tenant.key}", None, None)
    create(tenant, REDACT)
    [known] = authenticator.authenticate(*credentials).processors
    now[0] += 1000
    with monkeypatch.context() as outage:
        outage.setattr(accounts, "grants", down)
        assert authenticator.authenticate(*credentials).processors == (known,)
    create(tenant, of("logs", "set(body, 1)"))
    monkeypatch.setattr(accounts, "grants", down)
    with pytest.raises(Unavailable):
        authenticator.authenticate(*credentials)


def test_a_crash_does_not_carry_a_value_into_the_log():
    with pytest.raises(RuntimeError) as caught, Processing(chain(REDACT)).discreetly("acme"):
        int("ana@example.com".upper())
    assert "ValueError" in str(caught.value) and "ANA@" not in "".join(
        traceback.format_exception(caught.value)
    )
