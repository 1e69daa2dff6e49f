import io
from contextlib import closing

import pytest

from signaldb_client import Client
from signaldb_harness import Contains, Judge, Output, ScriptedModel, run, send
from support.harness import echo, numbered
from support.visitor import Visitor, words


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_what_a_judge_used_is_stored_shown_exported_and_uploaded_again(cli, tenant):
    model = ScriptedModel(Output("VERDICT: yes", tokens_in=90, tokens_out=10, cost_usd=0.25))
    report = run(numbered(4), echo, [Contains("1"), Judge(model, "Right?")], run_id="first")
    assert (report.figures.judge_tokens, report.figures.judge_cost_usd) == (400, 1.0)
    with Client(tenant.server.api_url, tenant.key) as client:
        send(report.file, client)
        for format in ("jsonl", "csv"):
            client.export_run("first", export := io.BytesIO(), format=format)
            client.upload(export.getvalue(), format=format, run_id=format)
        for run_id in ("first", "jsonl", "csv"):
            stored = client.run(run_id)
            assert (stored.judge_tokens, stored.judge_cost_usd, stored.cost_usd) == (400, 1.0, None)
    assert "400 tokens, $1.00" in cli("evals", "close", "first").out
    visitor = Visitor(tenant.server.api_url, tenant.key)
    with closing(visitor.http):
        assert "Judging $1.00 400 tokens in all" in words(visitor.get("/evals/run", id="first"))
