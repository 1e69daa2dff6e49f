import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from signaldb_core.errors import BadData
from signaldb_harness import Case, Contains, ToolsCalled, run, tool
from support.harness import rows_in, unruly

live = []


@tool
def find_customer(name, limit=1):
    live.append(name)
    return {"email": f"{name}@example.com"}


@tool(name="orders")
async def find_orders(email):
    live.append(email)
    return ["lamp"]


@tool(side_effects=True)
def refund():
    live.append("refund")


async def agent(case):
    return " ".join(await find_orders(find_customer(case.input)["email"]))


@pytest.fixture(autouse=True)
def _no_calls_yet():
    live.clear()


def test_a_replay_gives_the_recorded_results_without_a_live_call():
    checks = [Contains("lamp"), ToolsCalled(["find_customer", "orders"])]
    assert run([Case("ann")], agent, checks, record="calls.jsonl", repeat=2).unresolved == []
    assert len(rows_in("calls.jsonl")) == 2 and "ann@" not in Path("calls.jsonl").read_text()
    live.clear()
    known, unknown = run([Case("ann"), Case("bob")], agent, checks, replay="calls.jsonl").trials
    assert [score.passed for score in known.scores.values()] == [True, True] and not live
    assert 'no call of find_customer with {"name": "bob", "limit": 1}' in unknown.task_error


def test_calls_that_only_differ_in_a_secret_are_never_mixed_up():
    run([Case("ann"), Case("bob")], agent, [Contains("lamp")], record="calls.jsonl")
    (trial,) = run([Case("ann")], agent, [Contains("lamp")], replay="calls.jsonl").trials
    assert "no call of orders" in trial.task_error


@pytest.mark.parametrize("mode", ["record", "replay"])
def test_a_side_effect_is_refused_even_if_the_agent_hides_that_or_uses_a_thread(mode):
    def hidden():
        with suppress(Exception):
            refund()

    def task(case):
        if case.input == "thread":
            (thread := threading.Thread(target=hidden)).start()
            thread.join()
        elif case.input != "nowhere":
            with ThreadPoolExecutor() as pool:
                hidden() if case.input == "here" else pool.submit(hidden)
        return "done"

    Path("calls.jsonl").touch()
    cases = [Case(place, "done") for place in ("here", "pool", "thread", "nowhere")]
    *refused, fine = run(cases, task, retries=2, **{mode: "calls.jsonl"}).trials
    assert not live and fine.task_error is None
    assert all("refund has side effects" in trial.task_error and trial.attempts == 1 for trial in refused)
    refund()
    assert live == ["refund"]


@pytest.mark.slow
def test_a_process_of_its_own_replays_too():
    run([Case("a", "a")], unruly, record="calls.jsonl")
    known, unknown = run(
        [Case("a", "a"), Case("b", "b")], unruly, replay="calls.jsonl", isolation="process"
    ).trials
    assert known.output == "a" and "no call of look_up" in unknown.task_error


def test_another_file_is_never_taken_for_a_recording():
    Path("notes.jsonl").write_text('{"note": 1}')
    with pytest.raises(BadData, match="line 1: not a recorded tool call"):
        run([Case("a", "a")], unruly, record="notes.jsonl")
    assert Path("notes.jsonl").read_text() == '{"note": 1}'
