"""Pairs of runs whose change is easy to show wrongly. Each function gives the rows of `old` and `new`."""

import time

from signaldb_core.records.columns import TASK_ERROR
from signaldb_core.times import DAY


def crash(case, **more):
    return {"case_id": f"case-{case:02}", "kind": TASK_ERROR, "task_error": "TimeoutError", **more}


def result(case, name, **more):
    return {"case_id": f"case-{case:02}", "name": name, **more}


def crashing():
    """Of ten cases, eight pass. Then three pass, and seven crash."""
    old = [result(case, "Correct", score=float(case < 8)) for case in range(10)]
    return old, old[:3] + [crash(case) for case in range(3, 10)]


def crashing_trials():
    """As `crashing`, in three trials and with a graded evaluator. The seven crash in two trials each."""

    def judged(case, trial, good):
        scores = {"Correct": float(good), "Helpful": 0.9 if good else 0.4}
        return [result(case, name, score=score, trial=trial) for name, score in scores.items()]

    old, new = [], []
    for case in range(10):
        for trial in range(3):
            old += judged(case, trial, case < 8)
            new += [crash(case, trial=trial)] if case >= 3 and trial else judged(case, trial, True)
    return old, new


def more_toxic():
    return [
        [result(case, "Toxicity", score=score, category="chat") for case in range(40)]
        for score in (0.07, 0.87)
    ]


def flakier():
    """Labels only. Of 40 cases, 28 fall from three passing trials to two."""
    return [
        [
            result(case, "Correct", label="fail" if case < flaky and not trial else "pass", trial=trial)
            for case in range(40)
            for trial in range(3)
        ]
        for flaky in (0, 28)
    ]


def shuffled():
    """Each question moves to the next id, and the first one fails there."""
    return [
        [
            result(
                (n + shift) % 10, "Correct", score=float(n > 0 or not shift), input=f"What is {n} squared?"
            )
            for n in range(10)
        ]
        for shift in (0, 1)
    ]


def put_pair(tenant, runs):
    """`old` is in the week before the last, so that an overview sets the two side by side."""
    for run_id, age, rows in zip(("old", "new"), (9 * DAY, DAY), runs, strict=True):
        shared = {"run_id": run_id, "agent": "triage", "version": run_id, "set": "golden"}
        tenant.put([shared | {"time_ns": time.time_ns() - age} | row for row in rows])
        tenant.http.post("/evals/run/close", params={"id": run_id}).raise_for_status()
