"""The golden data's second tenant: what a team stores beside its results."""

import time

import httpx

from signaldb_client import Client
from signaldb_core.access import SCOPES
from signaldb_core.models.eval_sets import EvalCase, EvalSetSpec
from signaldb_core.models.gate import Policy
from signaldb_core.models.judging import NewQueue
from signaldb_core.models.monitors import MonitorChange
from signaldb_core.models.reviews import NewReview
from signaldb_core.times import HOUR, SECOND
from support import otlp
from support.servers import eventually

TENANT, AGENT = "team", "billing"


def fill(server, admin_key):
    """Returns the tenant's key."""
    with Client(server.addresses["API"], admin_key) as admin:
        admin.create_tenant(TENANT)
        key = admin.create_api_key(TENANT, scopes=SCOPES, name="everything").key
    with Client(server.addresses["API"], key) as client:
        client.invite(TENANT, "zoë@example.com", role="reviewer")
        client.remove_member(TENANT, client.invite(TENANT, "ben@example.com", role="admin").member.id)
        client.create_api_key(TENANT, scopes=["evals:upload"], name="ci", dataset_ids=["default"])
        # Turned off, so that no server which opens this data sends anything.
        client.create_webhook("on-call", "https://receiver.invalid/hook", agents=[AGENT])
        client.change_webhook("on-call", enabled=False)
        _decide(client)
        _watch(client, server.addresses["OTLP/HTTP"], key)
    return key


def _decide(client):
    cases = [
        EvalCase(id=f"case-{n}", input={"order": n}, expected={"must_contain": ["€"]}, metadata={"n": n})
        for n in range(6)
    ]
    client.create_eval_set(EvalSetSpec(name="invoices", agent=AGENT, cases=cases))
    client.hide_references("invoices")
    for run_id, failing in (("old", 0), ("new", 3)):
        rows = [f"case-{n},Judge,{int(n >= failing)},{run_id} answer {n}" for n in range(6)]
        table = "\n".join(["case_id,name,score,output", *rows]).encode()
        client.upload(table, format="csv", agent=AGENT, version=run_id, set="invoices", run_id=run_id)
    client.set_policy(AGENT, Policy(min_cases=3, must_pass=["case-0"]))
    client.create_queue(NewQueue(name="sample", evaluator="Judge", run="new", sample=4, seed=1))
    wrong, right = (
        NewReview(run="new", case=case, evaluator="Judge", verdict="pass", note="Größe")
        for case in ("case-1", "case-2")
    )
    client.withdraw_review(client.add_reviews([right])[0].id)
    client.add_reviews([wrong])
    client.gate("old", "new")


def _watch(client, otlp_url, key):
    """An alert that was accepted, since one that fires would not stay as it is."""
    start = time.time_ns() - HOUR
    results = [
        otlp.result(
            {otlp.SCORE: float(n % 10 > (0 if n < 400 else 6))}
            | {"gen_ai.agent.name": AGENT, "gen_ai.agent.version": "old" if n < 400 else "new"},
            time_unix_nano=start + n * SECOND,
            trace_id=(n + 1).to_bytes(16),
        )
        for n in range(600)
    ]
    headers = {"authorization": f"Bearer {key}"} | otlp.PROTOBUF
    body = otlp.logs(*results).SerializeToString()
    httpx.post(f"{otlp_url}/v1/logs", content=body, headers=headers).raise_for_status()
    client.close_run("new")  # This waits for the log.
    [alert] = eventually(lambda: client.alerts().alerts, 120)
    client.accept_alert(alert.id)
    client.change_monitors(MonitorChange(muted=True, silence="off"), agent=AGENT)


def questions(all_time, filled_ns):
    yield "GET", "/evals/runs", all_time
    yield "GET", "/evals/compare", {"baseline": "old", "candidate": "new"}
    yield "GET", "/evals/policy", {"agent": AGENT}
    yield "GET", "/evals/run/decisions", {"id": "new"}
    yield "GET", "/evals/reviews", {"run": "new", "withdrawn": True}
    yield "GET", "/evals/review-queue", {"name": "sample"}
    yield "GET", "/evals/traces", all_time | {"failing": True, "limit": 3}
    yield "GET", "/audit", {"to": str(filled_ns)}
    for path in ("/eval-sets/invoices", "/alerts", "/monitors", "/webhooks"):
        yield "GET", path, {}
    for path in ("members", "api-keys"):
        yield "GET", f"/tenants/{TENANT}/{path}", {}
