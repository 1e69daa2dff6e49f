"""Time small answers in large company: one case of a large run, and a small gate beside unrelated records.

Each figure sets a tenant against one on another server, read in turns once the job has caught up. The
large company is a run of 10,000 cases; 200,000 results that await spans; a million spans of other traces;
and 32 KB of input and of output in each of the run's other cases.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import seeded
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from senders import over_http, send_all, wait_until_idle, wait_until_queryable
from server_process import ServerProcess, database_beside, serving
from targets import Targets, in_turns

SIZE, CASE, GATED_CASES = 200, "case-00042", 200
BASELINE, CANDIDATE = seeded.run_id(0), seeded.run_id(1)


class Tenant(NamedTuple):
    server: ServerProcess
    headers: dict[str, str]


def send(tenant: Tenant, signal: str, bodies: Iterator[bytes]) -> None:
    sender = over_http(tenant.server.otlp_http_url, signal, tenant.headers)
    while some := list(islice(bodies, 50)):  # All at once would not fit in memory.
        send_all(sender, some)
    wait_until_queryable(*tenant)


def two_runs(server: ServerProcess, cases: int) -> Tenant:
    tenant = Tenant(server, server.new_tenant())
    results = seeded.result_exports(2 * cases * len(seeded.EVALUATORS) // SIZE, SIZE, cases=cases)
    send(tenant, "logs", results)
    send(tenant, "traces", seeded.span_exports(2 * cases * 4 // SIZE, SIZE, cases=cases))
    return tenant


def case(tenant: Tenant, **baseline: str) -> None:
    found = tenant.server.get("/evals/case", tenant.headers, run=CANDIDATE, case=CASE, **baseline)
    side = found["candidate"]
    if (side["trace_id"] and side["trace"]["total_spans"] != 4) or ("change" in found) != bool(baseline):
        raise SystemExit("the case came without its trace or its change")


def gate(tenant: Tenant) -> None:
    asked = {"baseline": BASELINE, "candidate": CANDIDATE}
    answer = tenant.server.api.post("/evals/gate", json=asked, headers=tenant.headers).raise_for_status()
    if answer.json()["comparison"]["p95_latency_ms"]["cases"] != GATED_CASES:
        raise SystemExit("the gate did not see every case's latency")


def two_uploads(server: ServerProcess, words: int) -> Tenant:
    """Each case but the one that is read has an input and an output of so many words."""
    tenant = Tenant(server, server.new_tenant())
    for run_id in (BASELINE, CANDIDATE):
        chance, rows = random.Random(0), []
        for case_id in (f"case-{number:05}" for number in range(GATED_CASES)):
            text = " ".join(f"{chance.getrandbits(28):07x}" for _ in range(1 if case_id == CASE else words))
            row = {"case_id": case_id, "name": "Correctness", "score": 1, "latency_ms": 5}
            rows.append(json.dumps(row | {"input": text, "output": text[::-1]}))
        about = {"run_id": run_id, "agent": "triage", "version": run_id, "set": "golden", "format": "jsonl"}
        sent = server.api.post(
            "/evals/results", params=about, headers=tenant.headers, content="\n".join(rows)
        )
        sent.raise_for_status()
    return tenant


def awaiting_spans(body: bytes) -> bytes:
    """Results that say nothing of their run or case, which their spans would have to."""
    export = ExportLogsServiceRequest.FromString(body)
    for record in export.resource_logs[0].scope_logs[0].log_records:
        del record.attributes[4:]
    return export.SerializeToString()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divides the size of the large company")
    parser.add_argument("--database-url", help="an empty Postgres database, whose user may create another")
    options = parser.parse_args()
    targets = Targets()

    def compare(name: str, read: Callable[[Tenant], None], alone: Tenant, beside: Tenant) -> None:
        small, large = in_turns(partial(read, alone), partial(read, beside))
        print(f"{name}: {large * 1000:,.1f} ms, against {small * 1000:,.1f} ms")
        targets.at_most(name, large / small, 1.5)

    with (
        database_beside(options.database_url) as quiet_url,
        serving(quiet_url) as quiet,
        serving(options.database_url) as busy,
    ):
        few, plain = two_runs(quiet, 100), two_runs(quiet, GATED_CASES)
        many = two_runs(busy, seeded.CASES_PER_RUN // options.shrink)
        terse, wordy = two_uploads(quiet, 1), two_uploads(busy, 4000)
        wait_until_idle(quiet, busy)
        compare("one case of a large run", case, few, many)
        compare("the same beside its baseline", partial(case, baseline=BASELINE), few, many)
        compare("one case beside long texts", partial(case, baseline=BASELINE), terse, wordy)
        compare("a gate with long texts", gate, terse, wordy)

        waiting, count = two_runs(busy, GATED_CASES), 200_000 // options.shrink
        send(waiting, "logs", map(awaiting_spans, seeded.result_exports(count // 500, 500, seed=1)))
        if busy.get("/ingest-health", waiting.headers)["waiting_results"] != count:
            raise SystemExit("the results do not wait")
        wait_until_idle(quiet, busy)
        compare("a gate beside waiting results", gate, plain, waiting)

        traced, spans = two_runs(busy, GATED_CASES), list(seeded.span_exports(20, 500))
        copies = range(1, 100 // options.shrink + 1)
        send(traced, "traces", (seeded.copy_of(body, copy) for copy in copies for body in spans))
        wait_until_idle(quiet, busy)
        compare("a gate beside other spans", gate, plain, traced)
        compare("one case beside other spans", case, plain, traced)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
