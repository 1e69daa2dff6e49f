"""Time a Query IR read of one run in a store of a million results, against the same read in hand-written SQL.

The document goes over HTTP to a server. The statement runs in this process, once the server has stopped.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import seeded
import sqlalchemy as sa
from senders import over_http, send_all, wait_until_queryable
from server_process import ServerProcess, scratch_folder, serving
from targets import Targets, median_seconds

from signaldb_store import Store

SIZE, RUNS, ROUNDS = 500, 4, 31
PER_RUN = seeded.CASES_PER_RUN * len(seeded.EVALUATORS)
RUN_ID = seeded.run_id(1, 2)
ALLOWANCE_SECONDS = 0.020

DOCUMENT = {
    "irVersion": 4,
    "from": "logs",
    "range": {"from": "now-30d", "to": "now"},
    "result": "table",
    "pipeline": [
        {"where": {"field": "event_name", "op": "eq", "value": "gen_ai.evaluation.result"}},
        {"where": {"field": "signaldb.eval.run_id", "op": "eq", "value": RUN_ID}},
        {
            "aggregate": {
                "by": ["gen_ai.evaluation.name", "gen_ai.evaluation.score.label", "error.type"],
                "aggs": [
                    {"fn": "count", "as": "n"},
                    {"fn": "avg", "of": "gen_ai.evaluation.score.value", "as": "mean"},
                ],
            }
        },
    ],
}
# By someone who knows the tables: the run's own id and its batches let the engine skip the other runs.
FIND_RUN = sa.text("SELECT tenant, dataset, run, first_batch, last_batch FROM runs WHERE run_id = :run_id")
STATEMENT = sa.text(
    """
    SELECT name, label, error, count(*), avg(score) FROM results
    WHERE tenant = :tenant AND dataset = :dataset AND run = :run
      AND batch BETWEEN :first_batch AND :last_batch AND time_ns BETWEEN :start_ns AND :end_ns
    GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    """
)


def fill(server: ServerProcess, headers: dict[str, str], millions: int) -> None:
    """Four runs arrive at a time, so the one that is read is mixed with three others."""
    requests = PER_RUN // SIZE
    bodies = list(seeded.result_exports(RUNS * requests, SIZE))
    mixed = [body for request in range(requests) for body in bodies[request::requests]]
    send = over_http(server.otlp_http_url, "logs", headers)
    for copy in range(millions * 10**6 // (RUNS * PER_RUN)):
        send_all(send, (seeded.copy_of(body, copy) for body in mixed))
    wait_until_queryable(server, headers)


def timed(work: Callable[[], object], cpu_clock: Callable[[], float]) -> tuple[float, float]:
    """The median seconds, and the mean CPU seconds, which a busy machine disturbs less."""
    before = cpu_clock()
    return median_seconds(work, ROUNDS), (cpu_clock() - before) / ROUNDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=1)
    parser.add_argument("--database-url", help="an empty Postgres database to use instead of DuckDB")
    options = parser.parse_args()

    with scratch_folder() as folder:
        with serving(options.database_url, folder) as server:
            headers = server.new_tenant()
            fill(server, headers, options.millions)

            def ask() -> Any:
                return server.api.post("/query", json=DOCUMENT, headers=headers).raise_for_status().json()

            answer, (by_document, document_cpu) = ask(), timed(ask, server.cpu_seconds)
        with closing(Store.open(data_dir=Path(folder), database_url=options.database_url)) as store:
            if options.database_url:  # Or the statement may get a slow plan, and flatter the document.
                with store.database.engine.begin() as connection:
                    connection.exec_driver_sql("ANALYZE results")

            def select() -> Any:
                with store.database.read() as connection:
                    run = connection.execute(FIND_RUN, {"run_id": RUN_ID}).mappings().one()
                    return connection.execute(STATEMENT, {**run, **answer["window"]}).all()

            rows, (by_hand, hand_cpu) = select(), timed(select, time.process_time)

    pairs = zip(answer["rows"], rows, strict=True)
    same = all(ours[:4] == list(theirs[:4]) and math.isclose(ours[4], theirs[4]) for ours, theirs in pairs)
    if not same or sum(row[3] for row in rows) != PER_RUN:
        raise SystemExit("the document and the statement do not both give the run's figures")
    print(f"{PER_RUN:,} results of {options.millions} million")
    print(f"  Query IR over HTTP {by_document * 1000:.1f} ms, hand-written SQL {by_hand * 1000:.1f} ms")
    if not options.database_url:  # Postgres's own time would be left out.
        print(f"  of CPU: {document_cpu * 1000:.1f} ms and {hand_cpu * 1000:.1f} ms")
    targets = Targets()
    targets.at_most("against twice the SQL plus 20 ms", by_document / (2 * by_hand + ALLOWANCE_SECONDS), 1)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
