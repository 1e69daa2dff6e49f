"""A call of every MCP tool that works on the runs of `scenario.put_both` and a set named golden."""

from signaldb_core.access import READ_RESULTS
from signaldb_core.models.eval_sets import EvalCase
from support.eval_sets import version_of
from support.queries import document
from support.scenario import trace_id

SIDES = {"baseline": "old", "candidate": "new"}
RUN = {"agent": "triage", "version": "3", "set": "golden"}
CASES = [{"id": "added", "input": "?"}]
REPLACED = version_of([EvalCase(**CASES[0])])
PAYLOAD = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "hi"}}]}]}]}
SCORES = {"scores": [{"trace_id": "5" * 32, "name": "Thumbs", "score": 0}]}
WRITE = ("evals:write",)
# Each tool's arguments, and the scopes of which it needs one.
CALLS = {
    "list_eval_runs": ({}, READ_RESULTS),
    "list_evaluators": ({}, READ_RESULTS),
    "explain_regression": (SIDES, READ_RESULTS),
    "compare_eval_runs": (SIDES, READ_RESULTS),
    "rank_eval_runs": ({"runs": ["old", "new"]}, READ_RESULTS),
    "gate_eval_run": (SIDES, READ_RESULTS),
    "get_gate_policy": ({"agent": "triage"}, READ_RESULTS),
    "list_gate_decisions": ({"run": "new"}, READ_RESULTS),
    "list_reviews": ({"run": "new"}, READ_RESULTS),
    "get_judge_report": ({"name": "Correctness", "run": "new"}, READ_RESULTS),
    "list_alerts": ({}, READ_RESULTS),
    "list_monitors": ({}, READ_RESULTS),
    "list_review_queues": ({}, READ_RESULTS),
    "list_eval_cases": ({"run": "new"}, READ_RESULTS),
    "get_eval_case": ({"run": "new", "case_id": "refund"}, READ_RESULTS),
    "get_trace": ({"trace_id": trace_id("new", "refund")}, ("traces:read",)),
    "list_scored_traces": ({}, READ_RESULTS),
    "query_ir": ({"query": document()}, ("logs:read",)),
    "list_eval_sets": ({}, ("evals:read",)),
    "get_eval_set": ({"name": "golden"}, ("evals:read",)),
    "audit_eval_set": ({"name": "golden"}, ("evals:read",)),
    "list_processors": ({}, ("processors:read",)),
    "test_processor": ({"signal": "logs", "payload": PAYLOAD}, ("processors:read",)),
    "list_webhooks": ({}, ("tenant:manage",)),
    "list_audit_entries": ({}, ("tenant:manage",)),
    "upload_eval_results": (RUN | {"content": "case_id,name,score\na,Tone,1"}, WRITE),
    "add_trace_scores": (SCORES, (*WRITE, "evals:score", "logs:write")),
    "append_eval_cases": ({"name": "golden", "cases": CASES}, WRITE),
    "append_eval_cases_from_traces": ({"name": "golden"}, WRITE),
    "replace_eval_set": ({"name": "golden", "agent": "triage", "cases": CASES}, WRITE),
    "edit_eval_cases": ({"name": "golden", "version": REPLACED, "remove": ["added"]}, WRITE),
    "delete_eval_set": ({"name": "golden"}, WRITE),
    "create_eval_set": ({"name": "other", "agent": "triage"}, WRITE),
}
