"""Time the server's start and `signaldb-cli --help`, against importing the dependencies that each needs."""

import statistics
import subprocess
import sys
import time

from server_process import scratch_folder, serving
from targets import Targets, median_seconds

ROUNDS = 7
# What the server itself imports before it is ready.
SERVER_NEEDS = (
    "duckdb, duckdb_sqlalchemy, fastapi, grpc, httptools, jinja2, numpy, orjson, prometheus_client, "
    "pyarrow.compute, pyarrow.csv, pyarrow.json, pyarrow.parquet, pydantic_settings, re2, sqlalchemy, typer, "
    "uvicorn, uvloop, xxhash, yaml, zstandard, opentelemetry.proto.collector.logs.v1.logs_service_pb2, "
    "opentelemetry.proto.collector.trace.v1.trace_service_pb2"
)
CLI_NEEDS = "typer"


def python(*arguments: str) -> float:
    command = [sys.executable, *arguments]
    return median_seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), ROUNDS)


def start(folder: str) -> tuple[float, int]:
    """Seconds until it is ready, and its memory once it has settled."""
    started = time.perf_counter()
    with serving(data_dir=folder) as server:
        ready = time.perf_counter() - started
        time.sleep(2)
        return ready, server.memory_bytes()


def main() -> int:
    with scratch_folder() as folder:
        first, _ = start(folder)
        ready, idle = map(statistics.median, zip(*(start(folder) for _ in range(ROUNDS)), strict=True))
    imports, cli_imports = python("-c", f"import {SERVER_NEEDS}"), python("-c", f"import {CLI_NEEDS}")
    cli = python("-m", "signaldb_cli", "--help")

    print(
        f"signaldb serve: imports {imports:.2f} s, ready {ready:.2f} s; with a store to create {first:.2f} s"
    )
    targets = Targets()
    targets.at_most("ready against the imports", ready / imports, 1.5)
    targets.memory("idle", int(idle), 300)
    print(f"signaldb-cli: imports {cli_imports * 1000:.0f} ms, --help {cli * 1000:.0f} ms")
    targets.at_most("--help against the imports", cli / cli_imports, 1.5)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
