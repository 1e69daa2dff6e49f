"""Secrets are sent by every way in, and then looked for in all that a server keeps."""

import json
import logging
from contextlib import ExitStack

import httpx
import pytest
import sqlalchemy as sa

from signaldb_query.auth import sessions
from signaldb_query.auth.sign_ins import sign_in_link
from signaldb_query.operations import processors as operations
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store import tables
from signaldb_web.page_request import SCRIPT_HEADER
from support import mcp_clients, otlp
from support.otlp import CASE, EXPLANATION, LABEL, NAME, RUN, SCORE
from support.servers import ANY_PORTS, CLUSTER_KEY
from support.tenant import Tenant

WAYS = ("http", "json", "grpc", "upload", "mcp", "page")


class Planter:
    """Each secret holds a tag of its own, so that one that is found names its way in."""

    def __init__(self, word):
        self.word, self.tags = word, set()

    def tag(self, way, place):
        self.tags.add(tag := f"{self.word}{way}{place}x")
        return tag

    def mail(self, way, place):
        return f"{self.tag(way, place)}@example.com"

    def exports(self, way):
        def mail(dataset_key):
            return self.mail(way, dataset_key)

        messages = json.dumps([{"role": "user", "parts": [{"content": f"Hi\n{mail('messages')}"}]}])
        identity = {RUN: f"{way}@run.example", CASE: "ana@case.example"}
        result = identity | {EXPLANATION: f"key sk-{self.tag(way, 'key')}0123456789", LABEL: "fail"}
        result |= {"signaldb.eval.output": mail("output"), "user.phone": self.tag(way, "field")}
        resource = {"owner": mail("resource")}
        yield otlp.logs(
            *[otlp.result(result)] * 40,  # Enough for the columnar path.
            otlp.result({SCORE: f"{'x' * 12} {mail('score')}", "signaldb.eval.trial": mail("trial")}),
            otlp.result({"signaldb.eval.verdict": mail("verdict"), LABEL: mail("label")}),
            otlp.result({"error.type": f"Bearer {self.tag(way, 'error')}1", mail("attributekey"): 1}),
            otlp.log(body=f"to {mail('body')}", severity_text=mail("severity"), event_name=mail("event")),
            otlp.log({"deep": [{"a": [mail("deep")]}]}, body={"password": self.tag(way, "map")}),
            resource=resource,
            scope={"name": mail("scope"), "attributes": otlp.pairs({"a": mail("scopeattribute")})},
        )
        yield otlp.traces(
            *[
                otlp.span(
                    {"gen_ai.input.messages": messages, "gen_ai.tool.name": mail("tool")},
                    span_id=f"{way}-1".encode().ljust(8),
                )
            ]
            * 40,
            otlp.span(
                span_id=f"{way}-2".encode().ljust(8),
                name=mail("span"),
                trace_state=f"a={mail('state')}",
                status={"code": 2, "message": mail("status")},
                events=[
                    otlp.event({NAME: "Correctness", SCORE: 1.0} | identity | {EXPLANATION: mail("drawn")}),
                    otlp.event({"exception.message": mail("exception")}, name=mail("eventname")),
                ],
                links=[{"attributes": otlp.pairs({"a": mail("link")})}],
            ),
            otlp.span(name=mail("refused"), trace_id=b""),
            resource=resource,
        )

    def file(self, way):
        row = {"case_id": "ana@case.example", "name": "Correctness", "score": 1}
        return json.dumps(row | {name: self.mail(way, name) for name in ("explanation", "input", "category")})


def plant(tenant, acceptor, planter):
    """Returns what the server answered."""
    answers = []
    for way in ("http", "json", "grpc"):
        for export in planter.exports(way):
            body, signal = export.SerializeToString(), otlp.signal_of(export)
            if way == "grpc":
                answers.append(otlp.call(acceptor, body, tenant.headers, signal))
                continue
            body, kind = (otlp.as_json(export), otlp.JSON) if way == "json" else (body, {})
            answers.append(
                otlp.post(acceptor, body, tenant.headers | kind, signal).raise_for_status().content
            )
    broken = json.dumps({"resourceLogs": planter.mail("json", "whole")})
    assert otlp.post(acceptor, broken, tenant.headers | otlp.JSON).status_code == 400

    def run(way):
        return {"agent": "a", "version": "1", "set": "s", "run_id": f"{way}@run.example"}

    params = run("upload") | {"format": "jsonl"}
    tenant.http.post("/evals/results", params=params, content=planter.file("upload")).raise_for_status()
    url = tenant.server.api_url
    with mcp_clients.over_http(url, tenant.key) as agent:
        agent.call("upload_eval_results", content=planter.file("mcp"), **run("mcp"))
    with httpx.Client(base_url=url, verify=False) as browser:
        browser.get(sign_in_link(tenant.server.store, tenant.key))
        proof = {SCRIPT_HEADER: sessions.form_token(browser.cookies[sessions.COOKIE])}
        params = run("page") | {"file": "r.jsonl"}
        browser.post("/evals/upload", params=params, headers=proof, content=planter.file("page"))
    return b"".join(answers).decode(errors="replace")


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("engine", "split"), [("duckdb", False), ("postgres", True)])
def test_a_planted_secret_is_in_no_stored_row_log_record_or_log_line(
    tmp_path, database_url, split, caplog, monkeypatch
):
    monkeypatch.setattr(operations, "FRESH_SECONDS", 0)  # The acceptor has not seen the key yet.
    with ExitStack() as stack:

        def start(name, **settings):
            shared = ANY_PORTS | {"database_url": database_url, "cluster_key": CLUSTER_KEY}
            return stack.enter_context(Server(Settings(data_dir=tmp_path / name, **shared, **settings)))

        query = acceptor = start("writer", **{"roles": ["writer"]} if split else {})
        if split:
            urls = [f"grpc://{query.addresses['writer']}"]
            query, acceptor = (start(role, roles=[role], writer_urls=urls) for role in ("query", "acceptor"))
        caplog.set_level(logging.DEBUG, "signaldb")
        caplog.set_level(logging.INFO)
        tenant, secret = Tenant(query), Planter("hush")
        control, plain = Tenant(query), Planter("open")
        redact = {"name": "redact", "redact": {"fields": ["phone", "label", "run_id"]}}
        failing = {"name": "fails", "signal": "traces", "statements": ["set(span.kind, Int(span.name))"]}
        for processor in (redact, failing) if split else (redact,):
            tenant.http.post("/processors", json=processor).raise_for_status()
        answers = plant(tenant, acceptor, secret)
        plant(control, acceptor, plain)
        tenant.settle()
        runs = [each.get("/evals/runs", **{"from": "0"})["runs"] for each in (tenant, control)]
        wal = b"".join(path.read_bytes() for path in (tmp_path / "writer").rglob("*.wal")).decode("latin-1")
        with query.store.database.read() as connection:
            rows = str([connection.execute(sa.select(t)).all() for t in tables.metadata.sorted_tables])

    for kept in (rows, wal):
        # The tenant without processors shows that a leak would be seen.
        assert {tag for tag in plain.tags if tag not in kept} == set()
        assert {tag for tag in secret.tags if tag in kept} == set()
    assert "hush" not in rows + wal + caplog.text + answers
    assert ("processor fails failed on" in caplog.text) is split
    figures = [{run["run_id"]: (run["cases"], run["evaluators"]) for run in each} for each in runs]
    assert figures[0] == figures[1] and set(figures[0]) == {f"{way}@run.example" for way in WAYS}
