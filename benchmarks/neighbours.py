"""Time a small tenant's comparison while another tenant floods ingest, against the same on an idle server."""

import argparse
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import seeded
from senders import over_http, send_all, wait_until_queryable
from server_process import serving
from targets import Targets, seconds

CASES = 200
PAUSE = 0.02


def flood(url: str, headers: dict[str, str], requests: int, ready: Any) -> float:
    """In a process of its own, so that it does not hold up the one that measures. Returns its rate."""
    bodies = list(seeded.result_exports(requests, seed=1))
    send = over_http(url, "logs", headers)
    ready.set()
    return requests * 512 / seconds(lambda: send_all(send, bodies, senders=4))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000, help="of 512 results, in the flood")
    parser.add_argument("--database-url", help="a Postgres database to use instead of DuckDB")
    options = parser.parse_args()

    spawn = get_context("spawn")
    with serving(options.database_url) as server, ProcessPoolExecutor(1, spawn) as pool, spawn.Manager() as m:
        small, loud = server.new_tenant(), server.new_tenant()
        bodies = list(seeded.result_exports(2, size=CASES * len(seeded.EVALUATORS), cases=CASES))
        send_all(over_http(server.otlp_http_url, "logs", small), bodies, senders=1)
        wait_until_queryable(server, small)

        def compare() -> float:
            time.sleep(PAUSE)
            return seconds(
                lambda: server.get(
                    "/evals/compare", small, baseline=seeded.run_id(0), candidate=seeded.run_id(1)
                )
            )

        idle, busy, ready = [compare() for _ in range(210)][10:], [], m.Event()
        flooding = pool.submit(flood, server.otlp_http_url, loud, options.requests, ready)
        ready.wait(600)
        while not flooding.done():
            busy.append(compare())

        print(f"Comparing {CASES} cases while another tenant sends {flooding.result():,.0f} results a second")
    p95 = {}
    for name, times in (("idle", idle), ("flooded", busy)):
        p95[name] = statistics.quantiles(times, n=20)[-1]
        median = statistics.median(times)
        print(f"  {name:<8} median {median * 1000:.0f} ms, p95 {p95[name] * 1000:.0f} ms, of {len(times)}")
    targets = Targets()
    targets.at_most("p95 against idle", p95["flooded"] / p95["idle"], 5)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
