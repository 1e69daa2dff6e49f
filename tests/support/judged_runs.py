"""Runs whose judge is wrong in known ways, and a simulated reviewer who is always right."""


def judged_rows(run_id, cases=40, *, wrong=(), bad=(), trials=1):
    """The answers to the cases in `bad` are bad, and the judge is wrong on those in `wrong`."""
    return [
        {
            "case_id": f"c{n:02}",
            "name": "Correctness",
            "evaluator": "judge@1",
            "score": float((n in bad) == (n in wrong)),
            "explanation": f"hush-explanation {n}",
            "input": f"question {n}",
            "output": f"{'bad' if n in bad else 'good'} answer {n}.{trial} of {run_id}",
            **({"trial": trial} if trials > 1 else {}),
        }
        for n in range(cases)
        for trial in range(trials)
    ]


def draw(tenant, name="q", status=201, **fields):
    answer = tenant.http.post(
        "/evals/review-queues", json={"name": name, "evaluator": "Correctness", **fields}
    )
    assert answer.status_code == status, answer.text
    return answer.json()


def review(tenant, items, bad=(), headers=None):
    """`bad` has the numbers of the cases to fail, or those by run."""
    reviews = [
        item
        | {"evaluator": "Correctness"}
        | {
            "verdict": "fail"
            if int(item["case"][1:]) in (bad[item["run"]] if isinstance(bad, dict) else bad)
            else "pass"
        }
        for item in items
    ]
    answer = tenant.http.post("/evals/reviews", json={"reviews": reviews}, headers=headers)
    assert answer.is_success, answer.text


def chosen(run, *numbers):
    return [{"run": run, "case": f"c{n:02}"} for n in numbers]
