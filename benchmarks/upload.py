"""Time a 100,000-row upload until it is queryable, against the standard library reading it into dicts."""

import argparse
import csv
import io
import json
import random
import statistics
import time
from collections.abc import Callable

from server_process import serving
from targets import Targets

from signaldb_core.files.reading import read_results

EVALUATORS = ("Correctness", "Tone", "ToolTrajectory", "Safety")


def make_files(count: int) -> dict[str, bytes]:
    chance = random.Random(5)
    rows = []
    for case in range(count // len(EVALUATORS)):
        trace_id = chance.randbytes(16).hex()
        for name in EVALUATORS:
            score = round(chance.betavariate(5, 2), 3)
            rows.append(
                {
                    "case_id": f"case-{case:06}",
                    "name": name,
                    "score": score,
                    "label": "pass" if score >= 0.5 else "fail",
                    "explanation": f"Matches the reference, on {chance.randrange(100)} of 100 points.",
                    "trace_id": trace_id,
                }
            )
    table = io.StringIO()
    writer = csv.DictWriter(table, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return {
        "csv": table.getvalue().encode(),
        "jsonl": "".join(json.dumps(row) + "\n" for row in rows).encode(),
    }


def into_dicts(data: bytes, format: str) -> object:
    if format == "csv":
        return list(csv.DictReader(io.StringIO(data.decode(), newline="")))
    return [json.loads(line) for line in data.decode().splitlines()]


def cpu_seconds(read: Callable[[bytes, str], object], data: bytes, format: str) -> float:
    started = time.process_time()
    read(data, format)
    return time.process_time() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5, help="the median is shown")
    parser.add_argument("--database-url", help="a Postgres database to use instead of DuckDB")
    options = parser.parse_args()

    targets = Targets()
    with serving(options.database_url) as server:
        headers = server.new_tenant()
        for format, data in make_files(options.rows).items():
            samples = []
            for _ in range(options.repeats):
                plain = cpu_seconds(into_dicts, data, format)
                ours = cpu_seconds(lambda data, format: read_results(data, hint=format), data, format)
                run = {"agent": "triage", "version": "1", "set": "golden", "format": format}
                started, cpu_before = time.perf_counter(), server.cpu_seconds()
                answer = server.api.post("/evals/results", params=run, headers=headers, content=data)
                upload = answer.raise_for_status().json()
                samples.append(
                    (plain, ours, time.perf_counter() - started, server.cpu_seconds() - cpu_before)
                )
                stored = server.get("/evals/run", headers, id=upload["run_id"])["results"]
                if not upload["queryable"] or stored != upload["rows"]:
                    raise SystemExit(f"found {stored:,} results where {upload['rows']:,} were sent")
            plain, *timings = map(statistics.median, zip(*samples, strict=True))
            print(f"{upload['rows']:,} rows of {format}, {len(data) / 2**20:.1f} MiB")
            print(f"  standard library  {plain * 1000:>6,.0f} ms of CPU")
            for what, seconds in zip(("our reader", "until queryable", "server's CPU"), timings, strict=True):
                print(f"  {what:<17} {seconds * 1000:>6,.0f} ms: {seconds / plain:.2f}x")
            targets.at_most("until queryable, over the standard library", timings[1] / plain, 3)
    print(f"The server, over all {2 * options.repeats} uploads")
    targets.memory("peak memory", server.peak_bytes, 1024)
    return targets.exit_code


if __name__ == "__main__":
    raise SystemExit(main())
