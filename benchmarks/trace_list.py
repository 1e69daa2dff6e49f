"""List production traces at one and at ten million results, both spread over the same 28 days.

Results and spans are committed in this process, which leaves out only their decoding and the log. Then a real
server answers for each size, in turns. On DuckDB each size has a store of its own, and on Postgres a tenant.
"""

import argparse
import sys
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from many_spans import random_ids
from server_process import ServerProcess, scratch_folder, serving
from targets import Targets, in_turns

from signaldb_core.records.batch import Batch
from signaldb_core.times import DAY
from signaldb_store import Authenticator, Store

EVALUATORS, CATEGORIES = ("Correctness", "Tone", "Grounded", "Safety"), ("orders", "refunds", "shipping")
DAYS, COMMIT, RARE = 28, 50_000, 20  # A commit's traces, and how many are rare whatever the size.
SAID = {
    f"gen_ai.{way}.messages": [{"role": role, "parts": [{"type": "text", "content": text}]}]
    for way, role, text in (("input", "user", "Where is my parcel?"), ("output", "assistant", "On its way."))
}
# Each list's filter, and how many traces it must give.
LISTS: dict[str, tuple[dict[str, Any], int]] = {
    "all traces": ({}, 50),
    "failing": ({"agent": "shop", "failing": True}, 50),
    "an alert's": ({"version": "1", "evaluator": "Tone", "category": "refunds", "failing": True}, 50),
    "a version that ended weeks ago": ({"version": "0"}, 50),
    f"{RARE} failures in all": ({"evaluator": "Safety", "failing": True}, RARE),
    f"{RARE} of a category in all": ({"category": "legal"}, RARE),
    "no match": ({"errors": True}, 0),
}


def fill(store: Store, headers: dict[str, str], results: int) -> None:
    dataset_key = Authenticator(store.accounts).authenticate(headers["authorization"], None, None).dataset_key
    rng, traces, now = np.random.default_rng(0), results // len(EVALUATORS), time.time_ns()
    for first in range(0, traces, COMMIT):
        number = np.arange(first, min(first + COMMIT, traces))
        times = now - DAYS * DAY + number * (DAYS * DAY // traces)
        ids = {"trace_id": random_ids(rng, len(number), 32), "span_id": random_ids(rng, len(number), 16)}
        is_rare = number % (traces // RARE) == traces // RARE // 2
        version = np.searchsorted([traces // 10, traces * 9 // 10], number, side="right")
        own = pa.table(
            ids
            | {"time_ns": times, "agent": pa.repeat("shop", len(number)), "version": version.astype(str)}
            | {"category": pa.array([*CATEGORIES, "legal"]).take(np.where(is_rare, 3, number % 3))}
        )
        trace, name = np.divmod(np.arange(len(number) * len(EVALUATORS)), len(EVALUATORS))
        fails = np.where(name == EVALUATORS.index("Safety"), is_rare[trace], rng.random(len(trace)) < 0.05)
        scored = own.take(trace).append_column("name", pa.array(EVALUATORS).take(name))
        scored = scored.append_column("score", [rng.uniform(0.5, 1, len(trace)) - 0.5 * fails])
        texts = {"name": "shop", "operation": "invoke_agent", "attributes": orjson.dumps(SAID).decode()}
        batch = Batch(
            dataset_key=dataset_key,
            ingest_id=f"{first:032x}",
            signal="traces",
            arrived_ns=now,
            results=scored.append_column("kind", [np.zeros(len(trace), np.int32)]),
            spans=pa.table(
                ids
                | {"start_ns": times, "end_ns": times}
                | {column: pa.repeat(text, len(number)) for column, text in texts.items()}
            ),
        )
        store.commits.commit([batch], None)
        store.database.index_spans()


def await_quiet(server: ServerProcess, seconds: float = 60) -> None:
    """Its jobs catch up on what was committed behind its back. The monitors go on, in a tenth of the time."""
    deadline, used = time.monotonic() + seconds, -1.0
    while server.cpu_seconds() - used > 1 and time.monotonic() < deadline:
        used = server.cpu_seconds()
        time.sleep(3)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=1_000_000, help="in the small store; at least 100,000")
    parser.add_argument("--database-url")
    options, targets = parser.parse_args(), Targets()
    sizes, asks = (options.results, 10 * options.results), []
    with ExitStack() as stack:
        filled, folder, servers = [], "", dict[str, ServerProcess]()
        for size in sizes:
            if not (folder and options.database_url):
                folder = stack.enter_context(scratch_folder())
            with serving(options.database_url, folder) as server:
                filled.append((folder, headers := server.new_tenant()))
            with closing(Store.open(data_dir=Path(folder), database_url=options.database_url)) as store:
                fill(store, headers, size)
        for size, (folder, headers) in zip(sizes, filled, strict=True):
            if folder not in servers:
                servers[folder] = stack.enter_context(serving(options.database_url, folder))
            server = servers[folder]
            [agent] = server.get("/evals/agents", headers, source="production", **{"from": "now-30d"})[
                "agents"
            ]
            if agent["results"] != size:
                raise SystemExit(f"found {agent['results']:,} of {size:,} results")
            await_quiet(server)
            asks.append(partial(server.get, "/evals/traces", headers))

        print(f"The list of traces at {sizes[0]:,} and at {sizes[1]:,} production results")
        for name, (wanted, expected) in LISTS.items():
            for ask in asks:
                if len(found := [each for each in ask(**wanted)["traces"] if each["input"]]) != expected:
                    raise SystemExit(f"{name}: found {len(found)} traces with an input, not {expected}")
            small, large = in_turns(*(partial(ask, **wanted) for ask in asks), rounds=11)
            targets.at_most(f"{name}, {small * 1e3:.0f} and {large * 1e3:.0f} ms", large / small, 2)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
