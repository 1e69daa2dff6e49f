"""A case with several turns reads as a conversation, beside the baseline's."""

import json
import time

import pytest

from signaldb_cli.main import run
from support.scenario import span_id, trace_id
from support.visitor import words

ASKED = ("Where is my order?", "Then refund it.", "Thanks.")
ANSWERS = {
    "old": ("It is late.", "Checking <b>policy</b>.", "Bye."),
    "new": ("It is late.", "Refunded.", "Bye."),
}


def messages(*said):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in said])


def put(tenant, run_id, form):
    pairs = zip(ASKED, ANSWERS[run_id], strict=True)
    said = [turn for asked, answer in pairs for turn in (("user", asked), ("assistant", answer))]
    now, trace = time.time_ns(), trace_id(run_id, "chat")
    result = {"run_id": run_id, "case_id": "chat", "name": "Correctness", "score": float(run_id == "old")}
    if form == "file":
        history = [{"role": role, "content": text} for role, text in [("system", "Be kind."), *said[:-1]]]
        tenant.upload(run_id, [result | {"input": json.dumps(history), "output": said[-1][1]}])
        return
    spans = [
        {"trace_id": trace, "span_id": span_id(end), "name": "turn", "start_ns": now + end, "end_ns": now + 9}
        | {"operation": "chat" if form == "model calls" else "invoke_agent"}
        | {
            "attributes": json.dumps(
                {
                    "gen_ai.input.messages": messages(*said[end - 1 if form == "exchanges" else 0 : end]),
                    "gen_ai.output.messages": messages(said[end]),
                }
            )
        }
        for end in (1, 3, 5)
    ]
    tenant.put([result | {"trace_id": trace, "time_ns": now}], spans=spans)


@pytest.mark.lengthy
@pytest.mark.parametrize("form", ["histories", "exchanges", "model calls", "file"])
def test_each_form_gives_the_turns_and_the_first_that_differs(tenant, form):
    for run_id in ANSWERS:
        put(tenant, run_id, form)
    case = tenant.get("/evals/case", run="new", baseline="old", case="chat")
    said = [turn["text"] for turn in case["candidate"]["turns"]]
    assert (tuple(said[::2]), tuple(said[1::2]), case["first_different_turn"]) == (ASKED, ANSWERS["new"], 3)


def test_the_page_and_the_terminal_mark_it_and_spans_need_their_scope(tenant, visitor, capsys):
    for run_id in ANSWERS:
        put(tenant, run_id, "histories")
    page = visitor.get("/evals/compare/case", baseline="old", candidate="new", case="chat")
    assert "The runs first differ at turn 4" in words(page) and "<b>policy" not in page.text
    assert "3 User Then refund it. 4 Agent · Baseline first difference Checking" in words(page)
    assert "6 Agent Bye." in words(visitor.get("/evals/run/case", id="new", case="chat"))

    connection = ["--url", tenant.server.api_url, "--api-key", tenant.key]
    assert run(["evals", "case", "new", "chat", "--baseline", "old", *connection]) == 0
    assert "first difference" in capsys.readouterr().out

    narrow = {"Authorization": f"Bearer {tenant.new_key('evals:read')}"}
    answer = tenant.http.get("/evals/case", params={"run": "new", "case": "chat"}, headers=narrow)
    assert answer.status_code == 200 and "refund" not in answer.text
