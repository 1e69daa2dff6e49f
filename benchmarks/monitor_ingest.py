"""Time the ingest of production results with the monitors' job, against the same server without it."""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator

import seeded
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from senders import over_http, send_all, wait_until_idle, wait_until_queryable
from server_process import serving
from targets import Targets

SIZE = 512
WITHOUT_MONITORS = """
from signaldb_server import main, process
jobs = process.shared_jobs
process.shared_jobs = lambda store: [job for job in jobs(store) if job.name != "monitors"]
main.main()
"""


def production_exports(requests: int) -> Iterator[bytes]:
    """The usual results, with a user and a category in place of their run and case, and with no span."""
    for body in seeded.result_exports(requests, SIZE):
        export = ExportLogsServiceRequest.FromString(body)
        for record in export.resource_logs[0].scope_logs[0].log_records:
            record.ClearField("span_id")
            for pair in record.attributes:
                if pair.key == "signaldb.eval.run_id":
                    pair.key, pair.value.string_value = "signaldb.eval.category", f"c{record.trace_id[0] % 8}"
                elif pair.key == "signaldb.eval.case_id":
                    pair.key, pair.value.string_value = "user.id", record.trace_id[:3].hex()
                elif pair.key == "signaldb.eval.set":
                    pair.key = "deployment.environment.name"
        yield export.SerializeToString()


def timed_ingest(bodies: list[bytes], database_url: str | None, *, watched: bool) -> tuple[float, float]:
    """Seconds until all is queryable, and the server's CPU seconds until its jobs have caught up too."""
    with serving(database_url, program=None if watched else WITHOUT_MONITORS) as server:
        headers = server.new_tenant()
        started, cpu_before = time.perf_counter(), server.cpu_seconds()
        send_all(over_http(server.otlp_http_url, "logs", headers), bodies)
        wait_until_queryable(server, headers)
        seconds = time.perf_counter() - started
        newest = server.get("/evals/evaluators", headers)["evaluators"]
        wanted = max(each["last_result_at"] for each in newest if each["name"] in seeded.EVALUATORS)
        while watched and wanted not in {
            each["last_result_at"] for each in server.get("/monitors", headers)["monitors"]
        }:
            if time.perf_counter() - started > seconds + 300:
                raise SystemExit("the monitors did not catch up")
            time.sleep(0.5)
        wait_until_idle(server)
        if bool(server.get("/monitors", headers)["monitors"]) != watched:
            raise SystemExit("the server that was to run no monitors has some")
        cpu = server.cpu_seconds() - cpu_before
        # On Postgres the next server would otherwise watch this one's results too.
        tenant = server.get("/whoami", headers)["tenant"]["id"]
        server.api.delete(f"/tenants/{tenant}", headers=server.admin).raise_for_status()
        wait_until_idle(server)
        return seconds, cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000, help=f"of {SIZE} results")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--database-url", help="a Postgres database to use instead of DuckDB")
    options = parser.parse_args()
    bodies, timings = list(production_exports(options.requests)), {False: [], True: []}
    for turn in range(options.rounds):
        for watched in (turn % 2 == 0, turn % 2 == 1):
            timings[watched].append(timed_ingest(bodies, options.database_url, watched=watched))

    results = len(bodies) * SIZE
    off, on = ([statistics.median(each) for each in zip(*timings[key], strict=True)] for key in (False, True))
    print(f"{results:,} production results into {'Postgres' if options.database_url else 'DuckDB'}")
    for name, (seconds, cpu) in (("without monitors", off), ("with monitors", on)):
        print(f"  {name:<17} {results / seconds:>10,.0f} a second; {cpu:.1f} CPU seconds with all its jobs")
    targets = Targets()
    targets.at_least("ingest with monitors, against without", off[0] / on[0], 0.9)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
