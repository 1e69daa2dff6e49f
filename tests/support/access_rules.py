"""Who may use each route, page and MCP tool, and what each leaves in the audit log.

`tests/api/test_access.py` tries every one, and fails for any that has no rule here. Scopes are spelt out, so
that this table does not follow a mistake in the product. In a call, `{name}` stands for something of the
tenant: see `Stage` there. Names that start with `spare` are made anew for each call.
"""

from dataclasses import dataclass, field

from signaldb_core.models.eval_sets import EvalCase
from support.eval_sets import version_of
from support.mcp_calls import CALLS, CASES, PAYLOAD, RUN, SIDES
from support.queries import document
from support.scenario import trace_id

# Who may: a list of conditions, each met by any one of its words. Besides scopes, a caller may be `anyone`
# with a key or sign-in of the tenant, a `member`, or the server's `admin-key`.
ANYONE, MEMBER, ADMIN_KEY = [{"anyone"}], [{"member"}], [{"admin-key"}]
READ = [{"evals:read", "logs:read"}]
SETS, TRACES, LOGS = [{"evals:read"}], [{"traces:read"}], [{"logs:read"}]
WRITE, REVIEW = [{"evals:write"}], [{"evals:write", "evals:review"}]
UPLOAD = [{"evals:write", "evals:upload"}]
SCORE = [{"evals:write", "evals:score", "logs:write"}]
GATE = [{"evals:read", "logs:read", "evals:upload"}]
SEND = [{"evals:read", "logs:read", "evals:write", "evals:upload", "logs:write", "traces:write"}]
PROCESSORS, WRITE_PROCESSORS = [{"processors:read"}], [{"processors:write"}]
MANAGE = [{"tenant:manage", "admin-key"}]
HOOKS = [{"tenant:manage"}]
VIEWER = {f"{area}:read" for area in ("evals", "logs", "traces", "metrics", "profiles", "schema")}
ROLES = {
    "viewer": VIEWER,
    "reviewer": VIEWER | {"evals:review"},
    "editor": VIEWER
    | {"evals:review", "evals:upload", "evals:score", "processors:read"}
    | {scope.replace("read", "write") for scope in VIEWER},
}
ROLES["admin"] = ROLES["editor"] | {"processors:write", "tenant:manage"}


@dataclass(frozen=True)
class Rule:
    """Who may, and a call that succeeds for them. It must change nothing, unless it says so here."""

    needs: list[set[str]]
    params: dict = field(default_factory=dict)  # Of the path and the query, or a tool's arguments.
    body: object = None  # JSON, a form's fields, or as text a file.
    audit: str | None = None  # The action that it must leave in the log.
    adds_data: bool = False  # It stores results or decisions, which are no change of a setting.


def _set(name="golden"):
    return {"name": name}


CSV, JSONL = "case_id,name,score\na,Tone,1", '{"id": "from-file", "input": "?"}'
NEW_RUN = RUN | {"run_id": "{fresh}"}
NEW_SET = {"name": "{fresh}", "agent": "triage"}
NEW, CASE = {"id": "new"}, {"case": "refund"}
TRACE = trace_id("new", "refund")
SPARE_SET, SPARE_RUN = _set("{spare_set}"), {"id": "{spare_run}"}
SEEN = {"version": version_of([EvalCase(id="a", input="?")])}  # Of a spare set.
EVALUATOR, AGENT = {"name": "Correctness"}, {"agent": "triage"}
A_REVIEW = {"run": "{spare_run}", "case": "a", "evaluator": "E", "verdict": "fail"}
OWN = {"tenant": "{tenant}"}
A_KEY, A_MEMBER, A_PERSONAL_KEY = {"id": "{spare_key}"}, {"id": "{spare_member}"}, {"id": "{spare_own_key}"}
REMOVED, INVITED = {"id": "{spare_removed_member}"}, {"email": "{fresh}@example.com", "role": "viewer"}
REVIEW_READ = [{"evals:write", "evals:review"}, *READ]
NEW_QUEUE, A_QUEUE = {"name": "{fresh}", "run": "new", "evaluator": "Correctness"}, {"name": "{spare_queue}"}
NEW_SCORES = {"scores": [{"trace_id": "5" * 32, "name": "{fresh}", "score": 0}]}
RECENT = {"range": {"from": "now-1d", "to": "now"}}
NEW_HOOK, A_HOOK = {"name": "{fresh}", "url": "https://hooks.test/"}, {"name": "{spare_webhook}"}
A_DELIVERY, FIRING = {"id": "{spare_delivery}", "name": "failing"}, {"alert.firing": "on"}

API = {
    "GET /whoami": Rule(ANYONE),
    "POST /evals/results": Rule(UPLOAD, NEW_RUN | {"format": "csv"}, CSV, adds_data=True),
    "GET /evals/runs": Rule(READ),
    "GET /evals/run": Rule(GATE, NEW),
    "DELETE /evals/run": Rule(WRITE, SPARE_RUN, audit="run.delete"),
    "POST /evals/run/close": Rule(UPLOAD, SPARE_RUN, audit="run.close"),
    "PUT /evals/run/pin": Rule(WRITE, SPARE_RUN, audit="run.pin"),
    "DELETE /evals/run/pin": Rule(WRITE, SPARE_RUN, audit="run.unpin"),
    "GET /evals/run/export": Rule(READ, NEW),
    "GET /evals/run/table": Rule(READ, NEW),
    "GET /evals/production/export": Rule(READ),
    "GET /evals/arrivals": Rule(TRACES),
    "GET /evals/answers": Rule(TRACES + READ, {"trace": TRACE}),
    "GET /evals/run/of-commits": Rule(GATE, {"commit": "{commit}"}),
    "GET /evals/run/decisions": Rule(READ, NEW),
    "GET /evals/compare": Rule(READ, SIDES),
    "GET /evals/rank": Rule(READ, {"run": ["old", "new"]}),
    "POST /evals/gate": Rule(GATE, body=SIDES, adds_data=True),
    "GET /evals/cases": Rule(READ, {"run": "new"}),
    "GET /evals/case": Rule(READ, {"run": "new"} | CASE),
    "GET /traces/{trace_id}": Rule(TRACES, {"trace_id": TRACE}),
    "GET /evals/traces": Rule(READ),
    "POST /evals/scores": Rule(SCORE, body=NEW_SCORES, adds_data=True),
    "GET /evals/reviews": Rule(READ, {"run": "new"}),
    "POST /evals/reviews": Rule(REVIEW, body={"reviews": [A_REVIEW]}, audit="review.add"),
    # Another's. A reviewer may withdraw their own.
    "DELETE /evals/reviews": Rule(WRITE, {"id": "{spare_review}"}, audit="review.withdraw"),
    "GET /evals/policies": Rule(READ),
    "GET /evals/policy": Rule(GATE, {"agent": "{spare_policy}"}),
    "PUT /evals/policy": Rule(WRITE, {"agent": "{fresh}"}, {"alpha": 0.1}, "policy.set"),
    "DELETE /evals/policy": Rule(WRITE, {"agent": "{spare_policy}"}, audit="policy.delete"),
    "GET /monitors": Rule(READ),
    "PATCH /monitors": Rule(WRITE + READ, {"id": "{spare_monitor}"}, {"muted": True}, "monitor.change"),
    "GET /monitors/check": Rule(READ),
    "GET /alerts": Rule(READ),
    "POST /alerts/{id}/accept": Rule(WRITE + READ, {"id": "{spare_alert}"}, audit="alert.accept"),
    "GET /evals/review-queues": Rule(READ),
    "POST /evals/review-queues": Rule(REVIEW_READ, body=NEW_QUEUE, audit="queue.create"),
    "GET /evals/review-queue": Rule(READ, A_QUEUE),
    "DELETE /evals/review-queue": Rule(WRITE, A_QUEUE, audit="queue.delete"),
    "POST /evals/review-queue/next": Rule(REVIEW_READ, A_QUEUE, adds_data=True),
    "GET /evals/judge": Rule(READ, EVALUATOR | {"run": "new"}),
    "GET /eval-sets": Rule(SETS),
    "POST /eval-sets": Rule(WRITE, body=NEW_SET, audit="eval_set.create"),
    "POST /eval-sets/from-regressions": Rule(
        WRITE + SETS, body=SIDES | {"name": "{fresh}"}, audit="eval_set.create"
    ),
    "GET /eval-sets/{name}": Rule(SETS, _set()),
    "PUT /eval-sets/{name}": Rule(WRITE, SPARE_SET, SPARE_SET | AGENT, "eval_set.replace"),
    "PATCH /eval-sets/{name}": Rule(WRITE, SPARE_SET, {"hide_references": True}, "eval_set.hide_references"),
    "DELETE /eval-sets/{name}": Rule(WRITE, SPARE_SET, audit="eval_set.delete"),
    "GET /eval-sets/{name}/cases": Rule(SETS, _set()),
    "POST /eval-sets/{name}/cases": Rule(WRITE, SPARE_SET, {"cases": CASES}, "eval_set.append"),
    "PATCH /eval-sets/{name}/cases": Rule(
        WRITE + SETS, SPARE_SET, SEEN | {"add": CASES}, "eval_set.edit_cases"
    ),
    "DELETE /eval-sets/{name}/cases": Rule(WRITE, SPARE_SET | {"id": "a"}, audit="eval_set.remove_cases"),
    "POST /eval-sets/{name}/cases/from-traces": Rule(WRITE + TRACES, SPARE_SET, RECENT, "eval_set.append"),
    "POST /eval-sets/{name}/cases/import": Rule(WRITE, SPARE_SET, JSONL, "eval_set.append"),
    "GET /eval-sets/{name}/export": Rule(SETS, _set()),
    "GET /eval-sets/{name}/versions": Rule(SETS, _set()),
    "GET /eval-sets/{name}/history": Rule(SETS, _set()),
    "GET /eval-sets/{name}/audit": Rule(SETS, _set()),
    "GET /evals/metrics": Rule(READ),
    "GET /evals/agents": Rule(READ),
    "GET /evals/evaluators": Rule(READ),
    "GET /evals/evaluator": Rule(READ, EVALUATOR),
    "PUT /evals/evaluator": Rule(WRITE, {"name": "{fresh}"}, {"min_change": 0.1}, "evaluator.change"),
    "POST /evals/evaluator/preview": Rule(READ, EVALUATOR, {}),
    "POST /query": Rule(LOGS, body=document()),
    "GET /processors": Rule(PROCESSORS),
    "POST /processors": Rule(WRITE_PROCESSORS, {}, {"name": "{fresh}", "redact": {}}, "processor.create"),
    "POST /processors:validate": Rule(PROCESSORS, body={"signal": "logs", "statements": ['set(body, "")']}),
    "POST /processors:test": Rule(PROCESSORS, body={"signal": "logs", "payload": PAYLOAD}),
    "GET /processors/{name}": Rule(PROCESSORS, {"name": "{spare_processor}"}),
    "PUT /processors/{name}": Rule(
        WRITE_PROCESSORS,
        {"name": "{spare_processor}"},
        {"name": "{spare_processor}", "redact": {}, "enabled": False},
        "processor.replace",
    ),
    "DELETE /processors/{name}": Rule(
        WRITE_PROCESSORS, {"name": "{spare_processor}"}, audit="processor.delete"
    ),
    "GET /ingests/{ingest_id}": Rule(SEND, {"ingest_id": "0" * 32}),
    "GET /ingest-health": Rule(SEND),
    "GET /tenants": Rule(ADMIN_KEY),
    "POST /tenants": Rule(ADMIN_KEY, body={"id": "{fresh}", "name": "New"}, audit="tenant.create"),
    "GET /tenants/{tenant}": Rule(MANAGE, OWN),
    "PATCH /tenants/{tenant}": Rule(ADMIN_KEY, OWN, {"name": "Renamed"}, "tenant.change"),
    "DELETE /tenants/{tenant}": Rule(ADMIN_KEY, {"tenant": "{spare_tenant}"}, audit="tenant.delete"),
    "GET /tenants/{tenant}/datasets": Rule(MANAGE, OWN),
    "POST /tenants/{tenant}/datasets": Rule(MANAGE, OWN, {"name": "{fresh}"}, "dataset.create"),
    "DELETE /tenants/{tenant}/datasets/{name}": Rule(
        MANAGE, OWN | {"name": "{spare_dataset}"}, audit="dataset.delete"
    ),
    "GET /tenants/{tenant}/api-keys": Rule(MANAGE, OWN),
    "POST /tenants/{tenant}/api-keys": Rule(MANAGE, OWN, {"scopes": ["tenant:manage"]}, "api_key.create"),
    "PATCH /tenants/{tenant}/api-keys/{id}": Rule(MANAGE, OWN | A_KEY, {"name": "New"}, "api_key.change"),
    "POST /tenants/{tenant}/api-keys/{id}/rotate": Rule(MANAGE, OWN | A_KEY, audit="api_key.rotate"),
    "DELETE /tenants/{tenant}/api-keys/{id}": Rule(MANAGE, OWN | A_KEY, audit="api_key.revoke"),
    "GET /personal-keys": Rule(MEMBER),
    "POST /personal-keys": Rule(MEMBER, body={}, audit="api_key.create"),
    "POST /personal-keys/{id}/rotate": Rule(MEMBER, A_PERSONAL_KEY, audit="api_key.rotate"),
    "DELETE /personal-keys/{id}": Rule(MEMBER, A_PERSONAL_KEY, audit="api_key.revoke"),
    "GET /tenants/{tenant}/members": Rule(MANAGE, OWN),
    "POST /tenants/{tenant}/invitations": Rule(MANAGE, OWN, INVITED, "member.invite"),
    "PATCH /tenants/{tenant}/members/{id}": Rule(MANAGE, OWN | A_MEMBER, {"role": "viewer"}, "member.change"),
    "DELETE /tenants/{tenant}/members/{id}": Rule(MANAGE, OWN | A_MEMBER, audit="member.remove"),
    "POST /tenants/{tenant}/members/{id}/restore": Rule(MANAGE, OWN | REMOVED, audit="member.restore"),
    "GET /webhooks": Rule(HOOKS),
    "POST /webhooks": Rule(HOOKS, body=NEW_HOOK, audit="webhook.create"),
    "GET /webhook": Rule(HOOKS, A_HOOK),
    "PATCH /webhook": Rule(HOOKS, A_HOOK, {"enabled": False}, "webhook.change"),
    "DELETE /webhook": Rule(HOOKS, A_HOOK, audit="webhook.delete"),
    "POST /webhook/rotate": Rule(HOOKS, A_HOOK, audit="webhook.rotate"),
    "POST /webhook/test": Rule(HOOKS, A_HOOK, audit="webhook.test"),
    "GET /webhook/deliveries": Rule(HOOKS, A_HOOK),
    "POST /webhook/deliveries/retry": Rule(HOOKS, A_DELIVERY, audit="webhook.retry"),
    "GET /audit": Rule(MANAGE),
    "GET /backup": Rule(ADMIN_KEY, audit="backup.download"),
}

PAGES = {
    "GET /evals": Rule(READ),
    "GET /evals/runs": Rule(READ),
    "GET /evals/run": Rule(READ, NEW),
    "GET /evals/run/case": Rule(READ, NEW | CASE),
    "GET /evals/run/export": Rule(READ, NEW),
    "GET /evals/compare": Rule(READ, SIDES),
    "GET /evals/rank": Rule(READ, {"run": ["old", "new"]}),
    "GET /evals/compare/case": Rule(READ, SIDES | CASE),
    "GET /evals/trace": Rule(TRACES, {"id": TRACE}),
    "GET /evals/traces": Rule(READ),
    "POST /evals/traces/to-set": Rule(
        WRITE + TRACES, body={"set": "{spare_set}", "traces": TRACE}, audit="eval_set.append"
    ),
    "POST /evals/traces/to-queue": Rule(
        REVIEW_READ + TRACES,
        body={"name": "{fresh}", "evaluator": "Tone", "traces": "{spare_trace}"},
        audit="queue.create",
    ),
    "GET /evals/sets": Rule(SETS),
    "GET /evals/live": Rule(SETS),
    "POST /evals/live/models": Rule(SETS, body={"provider": "mock"}),
    "POST /evals/live": Rule(SETS, body={"provider": "mock", "model": "small", "set": "golden"}),
    "GET /evals/sets/{name}": Rule(SETS, _set()),
    "GET /evals/sets/{name}/export": Rule(SETS, _set()),
    "GET /evals/evaluators": Rule(READ),
    "GET /evals/ingest": Rule(READ),
    "GET /evals/{rest:path}": Rule(ANYONE, {"rest:path": "runs/"}),
    "POST /evals/run/pin": Rule(WRITE, SPARE_RUN, audit="run.pin"),
    "POST /evals/run/close": Rule(UPLOAD, SPARE_RUN, audit="run.close"),
    "POST /evals/run/delete": Rule(WRITE, SPARE_RUN, audit="run.delete"),
    "POST /evals/reviews": Rule(REVIEW, A_REVIEW, audit="review.add"),
    "POST /evals/reviews/withdraw": Rule(WRITE, {"id": "{spare_review}"}, audit="review.withdraw"),
    "POST /evals/upload": Rule(WRITE, NEW_RUN | {"version": "{fresh}", "file": "r.csv"}, CSV, adds_data=True),
    "POST /evals/upload/preview": Rule(WRITE, RUN | {"file": "r.csv"}, CSV),
    "POST /evals/upload/undo": Rule(WRITE, {"run_id": "{spare_run}"}, audit="run.delete"),
    "POST /evals/compare/save": Rule(WRITE + SETS, SIDES | {"name": "{fresh}"}, audit="eval_set.create"),
    "POST /evals/new-set": Rule(WRITE, NEW_SET, audit="eval_set.create"),
    "POST /evals/new-set/file": Rule(WRITE, NEW_SET, JSONL, "eval_set.create"),
    "POST /evals/sets/{name}/traces": Rule(WRITE + TRACES, SPARE_SET, {"sample": "5"}, "eval_set.append"),
    "POST /evals/sets/{name}/file": Rule(WRITE, SPARE_SET, JSONL, "eval_set.append"),
    "POST /evals/sets/{name}/references": Rule(WRITE, SPARE_SET, audit="eval_set.hide_references"),
    "POST /evals/sets/{name}/case": Rule(
        WRITE + SETS, SPARE_SET, SEEN | {"input": "?"}, "eval_set.edit_cases"
    ),
    "POST /evals/sets/{name}/case/remove": Rule(
        WRITE + SETS, SPARE_SET, SEEN | {"case": "a"}, "eval_set.edit_cases"
    ),
    "POST /evals/sets/{name}/delete": Rule(WRITE, SPARE_SET, audit="eval_set.delete"),
    "POST /evals/evaluators": Rule(WRITE, {"name": "{fresh}"}, {"min_change": "0.1"}, "evaluator.change"),
    "POST /evals/evaluators/preview": Rule(WRITE + READ, EVALUATOR),
    "GET /evals/policy": Rule(READ, AGENT),
    "POST /evals/policy": Rule(
        WRITE, {"agent": "{fresh}", "replaces": "none"}, {"policy": "{}"}, "policy.set"
    ),
    "POST /evals/policy/delete": Rule(WRITE, {"agent": "{spare_policy}"}, audit="policy.delete"),
    "GET /evals/alerts": Rule(READ),
    "POST /evals/alerts/accept": Rule(WRITE + READ, {"id": "{spare_alert}"}, audit="alert.accept"),
    "GET /evals/monitors": Rule(READ),
    "POST /evals/monitors": Rule(WRITE + READ, {"id": "{spare_monitor}"}, {"mute": "1h"}, "monitor.change"),
    "GET /evals/queues": Rule(READ),
    "POST /evals/queues": Rule(REVIEW_READ, body=NEW_QUEUE, audit="queue.create"),
    "GET /evals/queue": Rule(REVIEW_READ, A_QUEUE, adds_data=True),
    "POST /evals/queue/answer": Rule(
        REVIEW_READ, A_QUEUE | {"position": 1}, {"verdict": "pass"}, "review.add"
    ),
    "POST /evals/queue/skip": Rule(REVIEW_READ, A_QUEUE | {"position": 1}, adds_data=True),
    "POST /evals/queue/delete": Rule(WRITE, A_QUEUE, audit="queue.delete"),
    "GET /evals/judge": Rule(READ, EVALUATOR | {"run": "new"}),
    "GET /settings": Rule(ANYONE),
    "GET /settings/members": Rule(MANAGE),
    "POST /settings/members/invite": Rule(MANAGE, body=INVITED, audit="member.invite"),
    "POST /settings/members/role": Rule(MANAGE, A_MEMBER, {"role": "viewer"}, "member.change"),
    "POST /settings/members/remove": Rule(MANAGE, A_MEMBER, audit="member.remove"),
    "POST /settings/members/restore": Rule(MANAGE, REMOVED, audit="member.restore"),
    "GET /settings/keys": Rule(MANAGE),
    "POST /settings/keys/create": Rule(MANAGE, body={"tenant:manage": "on"}, audit="api_key.create"),
    "POST /settings/keys/rotate": Rule(MANAGE, A_KEY, {"grace_seconds": "60"}, "api_key.rotate"),
    "POST /settings/keys/revoke": Rule(MANAGE, A_KEY, audit="api_key.revoke"),
    "GET /settings/personal-keys": Rule(MEMBER),
    "POST /settings/personal-keys/create": Rule(MEMBER, audit="api_key.create"),
    "POST /settings/personal-keys/rotate": Rule(
        MEMBER, A_PERSONAL_KEY, {"grace_seconds": "0"}, "api_key.rotate"
    ),
    "POST /settings/personal-keys/revoke": Rule(MEMBER, A_PERSONAL_KEY, audit="api_key.revoke"),
    "GET /settings/webhooks": Rule(HOOKS),
    "GET /settings/webhook": Rule(HOOKS, A_HOOK),
    "POST /settings/webhooks/create": Rule(HOOKS, body=NEW_HOOK | FIRING, audit="webhook.create"),
    "POST /settings/webhooks/change": Rule(HOOKS, A_HOOK, FIRING, "webhook.change"),
    "POST /settings/webhooks/rotate": Rule(HOOKS, A_HOOK, {"grace_seconds": "0"}, "webhook.rotate"),
    "POST /settings/webhooks/test": Rule(HOOKS, A_HOOK, audit="webhook.test"),
    "POST /settings/webhooks/retry": Rule(HOOKS, A_DELIVERY, audit="webhook.retry"),
    "POST /settings/webhooks/delete": Rule(HOOKS, A_HOOK, audit="webhook.delete"),
    "GET /settings/audit": Rule(MANAGE),
}


# A tool that only reads has its rule in `CALLS`.
TOOLS = {
    **{
        name: Rule([set(scopes)], arguments)
        for name, (arguments, scopes) in CALLS.items()
        if "write" not in scopes[0]
    },
    "gate_eval_run": Rule(GATE, SIDES),
    "get_gate_policy": Rule(READ, {"agent": "{spare_policy}"}),
    "upload_eval_results": Rule(UPLOAD, NEW_RUN | {"content": CSV}, adds_data=True),
    "add_trace_scores": Rule(SCORE, NEW_SCORES, adds_data=True),
    "create_eval_set": Rule(WRITE, NEW_SET, audit="eval_set.create"),
    "replace_eval_set": Rule(WRITE, SPARE_SET | AGENT | {"cases": CASES}, audit="eval_set.replace"),
    "delete_eval_set": Rule(WRITE, SPARE_SET, audit="eval_set.delete"),
    "append_eval_cases": Rule(WRITE, SPARE_SET | {"cases": CASES}, audit="eval_set.append"),
    "edit_eval_cases": Rule(WRITE + SETS, SPARE_SET | SEEN | {"add": CASES}, audit="eval_set.edit_cases"),
    "append_eval_cases_from_traces": Rule(WRITE + TRACES, SPARE_SET, audit="eval_set.append"),
}

# What needs no key or sign-in. The ways in have tests of their own, in `tests/pages`.
PUBLIC = {
    "GET /",
    "GET /openapi.json",
    "GET /static/{version}/{name}",
    "GET /sign-in",
    "POST /sign-in",
    "GET /sign-in/link",
    "GET /sign-in/sso",
    "GET /sign-in/sso/callback",
    "GET /join",
    "POST /join",
    "POST /sign-out",
}
