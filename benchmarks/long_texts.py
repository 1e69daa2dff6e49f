"""Store a run with much text, export it, back it up and restore it, and watch the memory that each takes."""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import seeded
from senders import over_http, send_all, wait_until_queryable
from server_process import ServerProcess, scratch_folder, serving
from targets import Targets, seconds

REQUEST_BYTES = 3 << 20
_WORDS = [f"{random.Random(n).getrandbits(24):x}" for n in range(4000)]


def exports(results: int, text_bytes: int) -> Iterator[bytes]:
    """Every text differs, and compresses about as prose does."""
    rng, size = random.Random(0), max(1, REQUEST_BYTES // text_bytes)
    prose = " ".join(rng.choices(_WORDS, k=max(text_bytes, 1 << 20)))
    for body in seeded.result_exports(results // size, size, cases=results):
        export = seeded.ExportLogsServiceRequest.FromString(body)
        for record in export.resource_logs[0].scope_logs[0].log_records:
            start = rng.randrange(len(prose) - text_bytes)
            record.attributes.add(key="signaldb.eval.output").value.string_value = prose[
                start : start + text_bytes
            ]
        yield export.SerializeToString()


def download(server: ServerProcess, path: str, headers: dict[str, str], into: Path, **params: str) -> None:
    with server.api.stream("GET", path, headers=headers, params=params) as answer, into.open("wb") as file:
        file.writelines(answer.raise_for_status().iter_bytes())


def restore(file: Path, data_dir: Path) -> int:
    """Into DuckDB. Returns the peak memory."""
    command = [sys.executable, "-m", "signaldb_server", "restore", file, "--data-dir", data_dir]
    with subprocess.Popen(command) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit("the restore failed")
    return peak


def lines_in(file: Path) -> int:
    with file.open("rb") as lines:
        return sum(1 for _ in lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000, help="of text in all")
    parser.add_argument("--kilobytes", type=int, default=200, help="of text in each result")
    parser.add_argument("--database-url", help="a Postgres database to use instead of DuckDB")
    options, targets = parser.parse_args(), Targets()
    wanted, text_bytes = options.megabytes * 1000 // options.kilobytes, options.kilobytes * 1000

    with scratch_folder() as scratch:
        data, file = Path(scratch, "data"), Path(scratch, "download")
        with serving(options.database_url, str(data)) as server:
            headers = server.new_tenant()
            send = over_http(server.otlp_http_url, "logs", headers)
            for body in exports(wanted, text_bytes):
                send_all(send, [body], senders=1)
            wait_until_queryable(server, headers)
            results = server.get("/evals/run", headers, id=seeded.run_id(0))["results"]
        print(f"{results:,} results with {options.kilobytes:,} KB of text each")
        targets.memory("storing them", server.peak_bytes, 1536)

        counters: dict[str, Callable[[Path], int]] = {
            "jsonl": lines_in,
            "csv": lambda path: lines_in(path) - 1,
            "parquet": lambda path: pq.read_metadata(path).num_rows,
        }
        with serving(options.database_url, str(data)) as server:
            for format, count in counters.items():
                run = {"id": seeded.run_id(0), "format": format}
                took = seconds(partial(download, server, "/evals/run/export", headers, file, **run))
                if count(file) != results:
                    raise SystemExit(f"the {format} export holds {count(file):,} results")
                targets.memory(f"export as {format}, in {took:.0f} s", server.peak_bytes, 1024)
        with serving(options.database_url, str(data)) as server:
            took = seconds(lambda: download(server, "/backup", server.admin, file))
        targets.memory(f"backup, in {took:.0f} s", server.peak_bytes, 1024)
        started = time.perf_counter()
        peak = restore(file, Path(scratch, "restored"))
        targets.memory(f"restore into DuckDB, in {time.perf_counter() - started:.0f} s", peak, 1024)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
