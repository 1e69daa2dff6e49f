"""Fill a store with ten million results, and see what slows down: ingest, lists, a case and a comparison.

Each million is 20 runs of 10,000 cases by five evaluators, four of them arriving at a time. Twelve go to the
tenant whose reads are timed, and eight to two new tenants. Two of the twelve also have their 80,000 spans.
Reads are timed once the server has gone idle, which is when its job has caught up.

With --copy-to, one million is sent, and the rest are copies of its runs without spans, made inside DuckDB and
dated further back than the reads look. So the answers stay the same, and only the store grows.
"""

import argparse
import re
import shutil
import statistics
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import copies
import seeded
import sqlalchemy as sa
from senders import over_http, send_all, wait_until_idle, wait_until_queryable
from server_process import ServerProcess, scratch_folder, serving
from targets import Targets, in_turns, median_seconds, seconds

from signaldb_store import Store, tables

SIZE, RUNS, COPIES, OWN_COPIES = 500, 4, 5, 3
PER_RUN = seeded.CASES_PER_RUN * len(seeded.EVALUATORS) // SIZE
TRACED, UNTRACED = (seeded.run_id(0), seeded.run_id(1)), (seeded.run_id(2), seeded.run_id(3))
COMPARE, COMPARE_TRACED = "compare", "compare, with 80,000 spans"
FIRST_COMPARE = "compare, not remembered"
OVERVIEW, FIRST_OVERVIEW = "agents overview", "first overview"
LOOKUPS = ("run list", OVERVIEW, "one case with its trace")

Headers = dict[str, str]


def send(server: ServerProcess, headers: Headers, signal: str, bodies: list[bytes], copy: int) -> None:
    sender = over_http(server.otlp_http_url, signal, headers)
    send_all(lambda body: sender(seeded.copy_of(body, copy)), bodies)


def send_million(server: ServerProcess, own: Headers, results: list[bytes], million: int) -> float:
    """Return the results a second, until all are queryable."""
    mixed = [body for request in range(PER_RUN) for body in results[request::PER_RUN]]
    tenants = [own if copy < OWN_COPIES else server.new_tenant() for copy in range(COPIES)]

    def work() -> None:
        for copy, headers in enumerate(tenants):
            send(server, headers, "logs", mixed, million * COPIES + copy)
        wait_until_queryable(server, tenants[-1])

    return COPIES * len(mixed) * SIZE / seconds(work)


def reads(server: ServerProcess, headers: Headers) -> dict[str, Callable[[], object]]:
    get = partial(server.get, headers=headers)
    lookups = (
        partial(get, "/evals/runs"),
        partial(get, "/evals/agents"),
        partial(get, "/evals/case", run=TRACED[1], case="case-04321"),
    )
    return dict(zip(LOOKUPS, lookups, strict=True)) | {
        name: partial(get, "/evals/compare", baseline=baseline, candidate=candidate)
        for name, (baseline, candidate) in ((COMPARE, UNTRACED), (COMPARE_TRACED, TRACED))
    }


def first_compare(server: ServerProcess, headers: Headers) -> Callable[[], object]:
    """One comparison that has to read and score both runs."""
    server.forget_lineups(headers)
    return reads(server, headers)[COMPARE]


def time_reads(server: ServerProcess, headers: Headers, millions: int) -> dict[str, float]:
    print(f"Reads at {millions} million; the job needed {wait_until_idle(server):.1f} s more", flush=True)
    # The overview comes first, so that no other read has done any of its work.
    timed = {FIRST_OVERVIEW: seconds(reads(server, headers)[OVERVIEW])}
    for name, read in reads(server, headers).items():
        first, timed[name] = (
            timed[FIRST_OVERVIEW] if name == OVERVIEW else seconds(read),
            median_seconds(read),
        )
        print(
            f"  {name:<28} {timed[name] * 1000:>6,.0f} ms; the first time {first * 1000:,.0f} ms", flush=True
        )
    timed[FIRST_COMPARE] = statistics.median(seconds(first_compare(server, headers)) for _ in range(15))
    print(f"  {FIRST_COMPARE:<28} {timed[FIRST_COMPARE] * 1000:>6,.0f} ms", flush=True)
    listed = server.get("/evals/runs", headers, agent="support-triage", limit=500)["runs"]
    if (stored := sum(run["results"] for run in listed)) != millions * OWN_COPIES * RUNS * PER_RUN * SIZE:
        raise SystemExit(f"the tenant has {stored:,} results, which is not what was sent")
    if reads(server, headers)[LOOKUPS[2]]()["candidate"]["trace"]["total_spans"] != 4:
        raise SystemExit("the case came without its trace")
    return timed


def time_cells_statement(data_dir: str, database_url: str | None) -> float:
    """The yardstick: one statement that reads the two runs' cells into Arrow."""
    results, runs = tables.results.c, tables.runs.c
    with (
        closing(Store.open(data_dir=Path(data_dir), database_url=database_url)) as store,
        store.database.read() as connection,
    ):
        newest = sa.select(tables.runs).where(runs.run_id.in_(UNTRACED)).order_by(runs.run.desc()).limit(2)
        pair = connection.execute(newest).all()
        cells = (
            sa.select(results.run, results.case_id, results.name)
            .add_columns(sa.func.avg(results.score, type_=sa.Double).label("mean"))
            .add_columns(sa.func.count().filter(results.label == "pass").label("passes"))
            .add_columns(sa.func.count().label("results"))
            .where(results.tenant == pair[0].tenant, results.run.in_([run.run for run in pair]))
            .where(results.batch.between(min(r.first_batch for r in pair), max(r.last_batch for r in pair)))
            .group_by(results.run, results.case_id, results.name)
        )
        if store.database.fetch(connection, cells).num_rows != 2 * PER_RUN * SIZE:
            raise SystemExit("the statement did not find the two runs")
        return median_seconds(lambda: store.database.fetch(connection, cells))


def against_copies(results: list[bytes], spans: list[bytes], millions: int) -> int:
    with scratch_folder() as small, scratch_folder() as large:
        with serving(None, small) as server:
            headers = server.new_tenant()
            send_million(server, headers, results, 0)
            send(server, headers, "traces", spans, 0)
            wait_until_queryable(server, headers)
            wait_until_idle(server)
        shutil.copytree(small, large, dirs_exist_ok=True)
        stored: list[int] = []
        took = seconds(lambda: stored.append(copies.fill(large, millions * 10**6)))
        print(f"Copied to {stored[0]:,} results in {took:.0f} s", flush=True)
        targets = Targets()
        with serving(None, small) as one, serving(None, large) as many:
            wait_until_idle(one, many)
            for name, read in reads(one, headers).items():
                if _timeless(read()) != _timeless(reads(many, headers)[name]()):
                    raise SystemExit(f"the copies have changed the answer: {name}")
                before, after = in_turns(read, reads(many, headers)[name])
                print(f"{name}: {after * 1000:,.0f} ms, against {before * 1000:,.0f} ms at one million")
                targets.at_most(f"{name} against one million", after / before, 1.5)
            rounds = [[seconds(first_compare(server, headers)) for server in (one, many)] for _ in range(15)]
            before, after = map(statistics.median, zip(*rounds, strict=True))
            print(f"{FIRST_COMPARE}: {after * 1000:,.0f} ms, against {before * 1000:,.0f} ms at one million")
            targets.at_most(f"{FIRST_COMPARE} against one million", after / before, 1.5)
    return targets.exit_code


def _timeless(answer: object) -> str:
    """The oldest run gains a run before it, and runs stop running."""
    return re.sub(r"(, )?'(previous_run_id|status|status_reasons)': ('[^']*'|\[[^]]*\])", "", repr(answer))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=10)
    parser.add_argument("--copy-to", type=int, metavar="MILLIONS", help="on DuckDB, such as 100")
    parser.add_argument("--database-url", help="an empty Postgres database to use instead of DuckDB")
    options = parser.parse_args()

    results = list(seeded.result_exports(RUNS * PER_RUN, SIZE))
    spans = list(seeded.span_exports(2 * 4 * seeded.CASES_PER_RUN // SIZE, SIZE))
    if options.copy_to:
        return against_copies(results, spans, options.copy_to)
    with serving(options.database_url) as server:
        headers = server.new_tenant()
        send(server, headers, "logs", results[2 * PER_RUN :], 0)
        wait_until_queryable(server, headers)
        wait_until_idle(server)
        alone = median_seconds(reads(server, headers)[COMPARE])

    rates, timed = [], {}
    with scratch_folder() as folder:
        with serving(options.database_url, folder) as server:
            headers = server.new_tenant()
            for million in range(options.millions):
                rates.append(send_million(server, headers, results, million))
                print(f"million {million + 1}: {rates[-1]:,.0f} results a second", flush=True)
                send(server, headers, "traces", spans, million * COPIES)
                wait_until_queryable(server, headers)
                if million + 1 in (1, options.millions):
                    timed[million + 1] = time_reads(server, headers, million + 1)
        statement = time_cells_statement(folder, options.database_url)

    small, large = timed[1], timed[options.millions]
    print(f"Comparing in a store of only the two runs: {alone * 1000:.0f} ms")
    print(f"Their cells by one SQL statement: {statement * 1000:.0f} ms")
    targets = Targets()
    targets.at_least("the last million's rate against the first's", rates[-1] / rates[0], 0.8)
    targets.memory("peak memory", server.peak_bytes, 1536)
    for name in (COMPARE, FIRST_COMPARE):
        targets.at_most(f"{name}, against the statement", large[name] / statement, 5)
    targets.at_most("the first overview against a repeated one", large[FIRST_OVERVIEW] / large[OVERVIEW], 3)
    targets.at_most("compare against the small store", large[COMPARE] / alone, 1.5)
    for name in LOOKUPS:
        targets.at_most(f"{name} against one million", large[name] / small[name], 2)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
