"""Seeded pairs of runs of a flaky agent, with or without a planted cause of regressions."""

import json
import random
import time
from typing import NamedTuple

import pyarrow as pa

from signaldb_core.changes.activity import AgentSpans, cut_off
from signaldb_core.compare.lineup import Lineup, line_up
from signaldb_core.records.columns import TASK_ERROR
from signaldb_core.scoring.cells import Rows
from signaldb_core.times import HOUR
from support.scenario import span_id, trace_id
from support.scored import case, local, span_table, table

CATEGORIES = ("refund", "billing", "shipping", "account", "faq")
STOCK = ("The answer does not match the reference answer {}.", "The response fails to satisfy criterion {}.")
PROMPT = "You are a support agent. Always check the policy before a refund. Be brief."
# By the kind of cause, the subject that it must name.
SUBJECTS = {
    "tool_dropped": "check_policy",
    "tool_added": "web_search",
    "tool_error": "lookup",
    "crash": "KeyError: 'order'",
    "cut_off": "length",
    "category": "billing",
    "explanation": "Correctness",
}


class Run(NamedTuple):
    results: list
    spans: list
    hit: set  # The cases that the planted cause touched.


def run(run_id, seed, planted=None, *, cases=120, trials=1, flake=0.04, prompt=PROMPT, model="small-1"):
    """The seed decides the cases, and with the run's id their luck.

    Even with nothing planted, a trial may skip a tool, meet a tool's error, be cut off or crash, and then
    fails. `shipping` is far flakier than the rest, and a tenth of the cases always fail.
    """
    suite, luck, made = random.Random(seed), random.Random(f"{seed} {run_id}"), Run([], [], set())
    for number in range(cases):
        category, hard, weak = CATEGORIES[number % 5], suite.random() < 0.1, suite.random()
        is_hit = planted and (category == "billing" if planted == "category" else weak < 0.25)
        made.hit.update([case(number)] if is_hit else [])
        for trial in range(trials):
            mishap = luck.choice(list(SUBJECTS)[:5]) if luck.random() < 2 * flake else None
            fails = hard or bool(mishap) or luck.random() < (6 * flake if category == "shipping" else flake)
            why = luck.choice(STOCK).format(number)
            if is_hit and luck.random() < 0.9:
                mishap, fails = planted, fails or luck.random() < 0.9
                why = f"It quoted {number} euros in the wrong currency." if planted == "explanation" else why
            trace = trace_id(run_id, f"{number}/{trial}")
            row = {"case_id": case(number), "trial": trial, "category": category, "trace_id": trace}
            if mishap == "crash":
                row |= {"kind": TASK_ERROR, "task_error": SUBJECTS["crash"]}
            else:
                row |= {
                    "name": "Correctness",
                    "score": float(not fails),
                    "explanation": why if fails else "Fine.",
                }
            made.results.append(row | {"span_id": span_id(1)})
            made.spans.extend(_spans(trace, mishap, prompt, model))
    return made


def _spans(trace, mishap, prompt, model):
    said = {
        "gen_ai.response.finish_reasons": ["length" if mishap == "cut_off" else "stop"],
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": prompt}]),
    }
    tools = {
        "tool_dropped": ["lookup"],
        "tool_added": ["lookup", "check_policy", "web_search"],
        "tool_error": ["lookup"],
        "crash": [],
        "cut_off": [],
    }.get(mishap, ["lookup", "check_policy"])
    steps = [
        {"operation": "invoke_agent"},
        {"operation": "chat", "model": model, "attributes": json.dumps(said, separators=(",", ":"))},
        *({"operation": "execute_tool", "tool_name": tool} for tool in tools),
    ]
    steps[-1]["status_code"] = 2 * (mishap == "tool_error")
    return [
        {"trace_id": trace, "span_id": span_id(n), "parent_span_id": span_id(1) if n > 1 else None}
        | {"name": step["operation"], "start_ns": n, "end_ns": n + 1, **step}
        for n, step in enumerate(steps, 1)
    ]


def lineup(baseline, candidate):
    """As the server lines stored runs up, but for the settings."""

    def activity(own):
        if not own.spans:
            return None
        outlines = span_table([{k: v for k, v in span.items() if k != "attributes"} for span in own.spans])
        texts = outlines.append_column(
            "text", pa.array([s.get("attributes") for s in own.spans], pa.string())
        )
        agent = AgentSpans(Rows(table(own.results), {}), outlines)
        return agent.activity(cut_off(texts), {})

    class Traced(Lineup):
        def activities(self):
            return activity(baseline), activity(candidate)

    return Traced(runs=line_up(local(baseline.results, candidate.results)))


def put(tenant, run_id, made, **more):
    start_ns = time.time_ns() - HOUR
    identity = {"run_id": run_id, "agent": "triage", "version": run_id, "set": "golden", "time_ns": start_ns}
    spans = [span | {name: start_ns + span[name] for name in ("start_ns", "end_ns")} for span in made.spans]
    tenant.put([identity | row | more for row in made.results], spans=spans)


def put_pair(tenant, planted="tool_dropped", **changed):
    """Stores `old` and `new`, and gives the cases that the cause touched."""
    candidate = run("new", 1, planted, cases=100, flake=0, **changed)
    put(tenant, "old", run("old", 1, cases=100, flake=0))
    put(tenant, "new", candidate)
    return candidate.hit
