"""Time a tenant's first overview with 3,000 runs of 30 results, against one with 300.

Each round has two new tenants. They are read once the server has gone idle, which is when its job has caught
up; then straight after an evaluator's setting changes, by one visitor and by eight at once.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import seeded
from senders import over_http, send_all, wait_until_idle, wait_until_queryable
from server_process import ServerProcess, serving
from targets import Targets, seconds

CASES, SIZE, VISITORS = 6, 500, 8
PER_RUN = CASES * len(seeded.EVALUATORS)
FIRST, CHANGED, AT_ONCE = "the first overview", "after a setting changes", f"{VISITORS} visitors at once"
LISTED, AT_ARRIVAL = "the run list", "the first overview, before the job has caught up"

Headers = dict[str, str]


def fill(server: ServerProcess, bodies: list[bytes]) -> Headers:
    headers = server.new_tenant()
    send_all(over_http(server.otlp_http_url, "logs", headers), bodies)
    wait_until_queryable(server, headers)
    return headers


def overview(server: ServerProcess, headers: Headers, runs: int) -> None:
    [agent] = server.get("/evals/agents", headers, agent="support-triage")["agents"]
    if (agent["runs"], agent["results"]) != (runs, runs * PER_RUN):
        raise SystemExit(f"the overview has {agent['runs']:,} runs and {agent['results']:,} results")


def measure(server: ServerProcess, headers: Headers, runs: int) -> dict[str, float]:
    def change(name: str) -> None:
        body = {"fail_labels": ["pass"], "pass_labels": ["fail"]}
        server.api.put(
            "/evals/evaluator", params={"name": name}, json=body, headers=headers
        ).raise_for_status()

    read = partial(overview, server, headers, runs)
    timed = {FIRST: seconds(read), LISTED: seconds(lambda: server.get("/evals/runs", headers))}
    change(seeded.EVALUATORS[0])
    timed[CHANGED] = seconds(read)
    change(seeded.EVALUATORS[1])
    with ThreadPoolExecutor(VISITORS) as pool:
        timed[AT_ONCE] = seconds(lambda: list(pool.map(lambda _: read(), range(VISITORS))))
    return timed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3000, help="a multiple of 500")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--database-url", help="an empty Postgres database to use instead of DuckDB")
    options = parser.parse_args()
    sizes = few, many = options.runs // 10, options.runs
    bodies = {runs: list(seeded.result_exports(runs * PER_RUN // SIZE, SIZE, cases=CASES)) for runs in sizes}

    timed: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    with serving(options.database_url) as server:
        measure(server, fill(server, bodies[few]), few)  # The first use of each code path is slow.
        for runs in sizes:
            timed[AT_ARRIVAL, runs].append(
                seconds(partial(overview, server, fill(server, bodies[runs]), runs))
            )
        for _ in range(options.rounds):
            tenants = {runs: fill(server, bodies[runs]) for runs in sizes}
            wait_until_idle(server)
            for runs, headers in tenants.items():
                for name, took in measure(server, headers, runs).items():
                    timed[name, runs].append(took)

    targets = Targets()
    for name in (AT_ARRIVAL, LISTED, FIRST, CHANGED, AT_ONCE):
        small, large = (statistics.median(timed[name, runs]) for runs in sizes)
        print(f"{name}: {large * 1000:,.0f} ms with {many:,} runs, {small * 1000:,.0f} ms with {few:,}")
        if name != AT_ARRIVAL:
            targets.at_most(name, large / small, 2)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
