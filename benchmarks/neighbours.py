"""Time a small tenant's gate while a neighbour works the server hard, against the same on an idle server."""

import argparse
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from typing import Any

import seeded
from senders import over_http, send_all, wait_until_queryable
from server_process import ServerProcess, serving
from targets import Targets, seconds

from signaldb_client import Client

CASES = 200
PAUSE = 0.02
SIDES = {"baseline": seeded.run_id(0), "candidate": seeded.run_id(1)}
Headers = dict[str, str]

# Each load runs in a process of its own, so that it does not hold up the one that measures. It sets `ready`
# as it starts to send, and returns what it did.


def gates(url: str, headers: Headers, count: int, ready: Any) -> str:
    def gate(_: int) -> str:
        with Client(url, headers["authorization"].split()[1]) as client:
            return client.gate(*SIDES.values()).decision

    ready.set()
    started = time.perf_counter()
    with ThreadPoolExecutor(count) as threads:
        decisions = Counter(threads.map(gate, range(count)))
    if decisions["error"]:
        raise SystemExit(f"the neighbour's gates said {dict(decisions)}")
    return f"runs {count} large gates at once, all answered in {time.perf_counter() - started:.1f} s"


def flood(url: str, headers: Headers, requests: int, ready: Any) -> str:
    bodies = list(seeded.result_exports(requests, seed=1))
    ready.set()
    took = seconds(lambda: send_all(over_http(url, "logs", headers), bodies, senders=4))
    return f"sends {requests * 512 / took:,.0f} results a second"


def burst(url: str, headers: Headers, megabytes: int, ready: Any) -> str:
    [body] = seeded.result_exports(1, size=16_000)
    bodies = [seeded.copy_of(body, number + 2) for number in range(max(1, megabytes * 10**6 // len(body)))]
    ready.set()
    retries = send_all(over_http(url, "logs", headers), bodies, senders=len(bodies))
    return f"sends {len(bodies) * len(body) / 1e6:,.0f} MB at once, and is told to wait {retries} times"


def with_two_runs(server: ServerProcess, cases: int) -> Headers:
    headers, size = server.new_tenant(), 100 * len(seeded.EVALUATORS)
    bodies = seeded.result_exports(2 * cases // 100, size=size, cases=cases)
    send_all(over_http(server.otlp_http_url, "logs", headers), bodies)
    wait_until_queryable(server, headers)
    return headers


class SmallTenant:
    """Never retries, so that any refusal counts against the server."""

    def __init__(self, server: ServerProcess) -> None:
        self._server, self._headers = server, with_two_runs(server, CASES)
        self._send = over_http(server.otlp_http_url, "logs", self._headers)
        self._exports = seeded.result_exports(10**6, size=50, seed=2)
        self.errors = 0

    def gate(self) -> float:
        time.sleep(PAUSE)
        started = time.perf_counter()
        answer = self._server.api.post("/evals/gate", json=SIDES, headers=self._headers)
        self.errors += answer.is_error or answer.json()["decision"] == "error"
        return time.perf_counter() - started

    def send_and_gate(self) -> float:
        """The gate has to wait until what was just sent is stored."""
        self.errors += not self._send(next(self._exports))
        return self.gate()


def p95(times: list[float]) -> float:
    return statistics.quantiles(times, n=20, method="inclusive")[-1] if times[1:] else times[0]


def show(name: str, times: list[float]) -> None:
    median = statistics.median(times)
    print(f"  {name:<16} median {median * 1000:.0f} ms, p95 {p95(times) * 1000:.0f} ms, of {len(times)}")


def beside(load: Callable[..., str], size: int, options: argparse.Namespace, targets: Targets) -> None:
    spawn = get_context("spawn")
    with serving(options.database_url) as server, ProcessPoolExecutor(1, spawn) as pool, spawn.Manager() as m:
        small, root = SmallTenant(server), str(server.api.base_url).removesuffix("/api/v1/")
        loud = with_two_runs(server, options.cases) if load is gates else server.new_tenant()
        measure = small.send_and_gate if load is burst else small.gate
        idle, busy, probes, ready = [measure() for _ in range(110)][10:], [], [], m.Event()
        working = pool.submit(load, root if load is gates else server.otlp_http_url, loud, size, ready)
        ready.wait(600)
        while not (busy and working.done()):
            busy.append(measure())
            probes.append(seconds(lambda: server.api.get(f"{root}/readyz").raise_for_status()))
        print(f"Gating {CASES} cases while another tenant {working.result()}")
    show("idle", idle)
    show("beside it", busy)
    show("/readyz", probes)
    if load is not burst:
        targets.at_most("median against idle", statistics.median(busy) / statistics.median(idle), 5)
        targets.at_most("p95 against idle", p95(busy) / p95(idle), 5)
    targets.at_most("refusals and `error`s", small.errors, 0, "")
    targets.memory("peak memory", server.peak_bytes, 1536)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gates", type=int, default=60, help="that the neighbour runs at once; 0 for none")
    parser.add_argument("--cases", type=int, default=10_000, help="in each run of those gates")
    parser.add_argument("--requests", type=int, default=1000, help="of 512 results, in a flood; 0 for none")
    parser.add_argument("--megabytes", type=int, default=880, help="of exports sent at once; 0 for none")
    parser.add_argument("--database-url", help="a Postgres database to use instead of DuckDB")
    options, targets = parser.parse_args(), Targets()
    for load, size in ((gates, options.gates), (flood, options.requests), (burst, options.megabytes)):
        if size:
            beside(load, size, options, targets)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
