"""An agent learns which cases are broken, and can hand reruns to the gate."""

from support.histories import fresh, past, run


def test_the_gate_asks_for_reruns_and_takes_them(agent, tenant):
    runs = {f"run-{at}": rows for at, rows in enumerate(past(4))} | {"old": run(), "new": run(1)}
    for run_id, rows in runs.items():
        tenant.upload(run_id, rows)
    pair = {"baseline": "old", "candidate": "new"}
    [wanted] = agent.call("gate_eval_run", **pair)["reruns"]["cases"]
    answer = agent.call("gate_eval_run", **pair, reruns=[{"results": fresh({1: [0] * wanted["candidate"]})}])
    assert (answer["decision"], answer["comparison"]["regressions"][0]["stability"]) == ("fail", "broken")
    [example] = agent.call("explain_regression", **pair)["examples"]
    assert example["stability"] == "unsure: passed 5 of 5 before"
