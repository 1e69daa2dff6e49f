"""Runs with markup, slashes and emoji in every name, and with everything that a run can lack."""

import json
import time

from signaldb_core.records import columns
from signaldb_core.records.batch import Rejection
from signaldb_core.times import HOUR
from support import eval_sets
from support.scenario import agent_spans, span_id, trace_id

ODD = "<img src=x onerror=alert(1)> ../a/b?c=d&e#f \"'{{7*7}} 🙂"
LONG = "long" * 30


def put_odd_runs(tenant):
    """The baseline is `@previous`, which is an id here, and the candidate is ODD."""
    stored = eval_sets.case(ODD, expected_tools=[ODD, LONG], reference=ODD, category=ODD, tags=[LONG])
    eval_sets.create(tenant, [stored, eval_sets.case(LONG)], description=ODD)
    for run_id, score, hours_ago in (("@previous", 1.0, 3), (ODD, 0.0, 2)):
        time_ns, trace = time.time_ns() - hours_ago * HOUR, trace_id(run_id, ODD)
        run = {
            "run_id": run_id,
            "agent": ODD,
            "version": f"{ODD}{score}",
            "set": "golden",
            "time_ns": time_ns,
        }
        judged = {
            "name": ODD,
            "score": score,
            "label": ODD,
            "explanation": f"{ODD}\n{LONG * 9}",
            "evaluator": ODD,
        }
        results = [
            judged | {"case_id": ODD, "trace_id": trace, "span_id": span_id(1)},
            judged | {"case_id": ODD, "trace_id": trace, "name": LONG},
            judged | {"case_id": LONG, "trace_id": trace_id(run_id, "never sent"), "category": LONG},
            {"case_id": "huge", "name": "Huge", "score": 1.7e308 if score else -1.7e308},
            {"case_id": "huge", "name": "Broken", "error": ODD},
            {"case_id": f"only {score}", "name": ODD, "score": 0.0, "input": ODD, "output": ODD},
            {"case_id": "crash", "name": ODD, "score": score}
            if score
            else {"case_id": "crash", "kind": columns.TASK_ERROR, "task_error": ODD},
        ]
        spans = agent_spans(
            trace, time_ns, [ODD, LONG][: 1 + int(score)], question=ODD, answer=f"{ODD} {score}"
        )
        spans[-1] |= {
            "name": ODD,
            "status_code": 2,
            "status_message": ODD,
            "attributes": json.dumps({ODD: [ODD]}),
        }
        rejected = (Rejection(reason="invalid_score", detail=ODD, count=2),)
        tenant.put([run | result for result in results], spans=spans, rejections=rejected)
    for run_id in ("nameless 1", "nameless 2"):
        tenant.put(
            [{"run_id": run_id, "name": "Tone", "label": "kind", "time_ns": time.time_ns() - 9 * HOUR}]
        )
    tenant.put([{"agent": ODD, "name": ODD, "score": 0.5}])
