"""Store 50 million spans in 25 million traces on DuckDB, with default settings.

The first and the last million go to a real server over OTLP. Those between are committed in this process,
by the same code and under the same memory limit, which leaves out only their decoding and the log.
"""

import argparse
import hashlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from senders import over_http, send_all, wait_until_queryable
from server_process import ServerProcess, scratch_folder, serving
from targets import Targets, median_seconds

from signaldb_core.records.batch import Batch
from signaldb_store import Authenticator, Store

MILLION, REQUEST, COMMIT = 1_000_000, 500, 250_000
NAMES = ("invoke_agent", "chat")
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def trace_of(number: int) -> bytes:
    return hashlib.blake2b(number.to_bytes(8), digest_size=16).digest()


def exports(first: int, count: int) -> Iterator[bytes]:
    now = time.time_ns()
    for start in range(first, first + count, REQUEST):
        export = ExportTraceServiceRequest()
        scope = export.resource_spans.add().scope_spans.add()
        for number in range(start, start + REQUEST):
            trace_id, step, at = trace_of(number // 2), number % 2, now + number
            span = scope.spans.add(
                trace_id=trace_id,
                span_id=trace_id[8 * step :][:8],
                parent_span_id=trace_id[: 8 * step],
                name=NAMES[step],
                start_time_unix_nano=at,
                end_time_unix_nano=at + 10**9,
            )
            span.attributes.add(key="gen_ai.operation.name").value.string_value = NAMES[step]
        yield export.SerializeToString()


def random_ids(rng: np.random.Generator, count: int, digits: int) -> pa.Array:
    text = pa.py_buffer(_DIGITS[rng.integers(0, 16, count * digits, np.uint8)])
    return pa.Array.from_buffers(pa.binary(digits), count, [None, text]).cast(pa.binary()).cast(pa.string())


def commit_directly(folder: str, headers: dict[str, str], count: int) -> list[str]:
    """Returns a trace of each commit."""
    store, rng, samples = Store.open(data_dir=Path(folder)), np.random.default_rng(0), []
    dataset_key = Authenticator(store.accounts).authenticate(headers["authorization"], None, None).dataset_key
    numbers = np.arange(COMMIT)
    for commit in range(count // COMMIT):
        now, names = time.time_ns(), pa.array(NAMES).take(numbers % 2)
        traces = random_ids(rng, COMMIT // 2, 32).take(numbers // 2)
        spans = pa.table(
            {"trace_id": traces, "span_id": random_ids(rng, COMMIT, 16), "name": names, "operation": names}
            | {"start_ns": now + numbers, "end_ns": now + numbers + 10**9}
        )
        batch = Batch(
            dataset_key=dataset_key, ingest_id=f"{commit:032x}", signal="traces", arrived_ns=now, spans=spans
        )
        store.commits.commit([batch], None)
        store.database.index_spans()
        samples.append(traces[commit].as_py())
    store.close()
    return samples


def send_million(server: ServerProcess, headers: dict[str, str], first: int) -> float:
    bodies, started = list(exports(first, MILLION)), time.perf_counter()
    send_all(over_http(server.otlp_http_url, "traces", headers), bodies)
    wait_until_queryable(server, headers)
    return MILLION / (time.perf_counter() - started)


def one_trace_seconds(server: ServerProcess, headers: dict[str, str]) -> float:
    return median_seconds(lambda: server.get(f"/traces/{trace_of(7).hex()}", headers))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=50, help="of spans; at least 2")
    total = parser.parse_args().millions * MILLION
    with scratch_folder() as folder:
        with serving(data_dir=folder) as server:
            headers = server.new_tenant()
            first, trace_at_first = send_million(server, headers, 0), one_trace_seconds(server, headers)
        peak_at_first = server.peak_bytes
        traces = commit_directly(folder, headers, total - 2 * MILLION)
        with serving(data_dir=folder) as server:
            last, trace_at_last = send_million(server, headers, MILLION), one_trace_seconds(server, headers)
            traces = [*traces[::8], trace_of(0).hex(), trace_of(MILLION - 1).hex()]
            whole = all(server.get(f"/traces/{trace}", headers)["total_spans"] == 2 for trace in traces)
        store = Store.open(data_dir=Path(folder))
        with store.database.read() as connection:
            stored = connection.exec_driver_sql("SELECT count(*) FROM spans").scalar_one()
        store.close()
    if stored != total or not whole:
        raise SystemExit(f"found {stored:,} of {total:,} spans, and {'no' if whole else 'a'} trace in part")

    print(f"{total:,} spans in {total // 2:,} traces, all stored")
    for name, rate, peak, trace in (
        ("first", first, peak_at_first, trace_at_first),
        ("last ", last, server.peak_bytes, trace_at_last),
    ):
        print(f"  the {name} million: {rate:,.0f} a second, {peak >> 20} MiB; one trace {trace * 1e3:.0f} ms")
    targets = Targets()
    targets.at_least("the last million against the first", last / first, 0.7)
    targets.memory("peak memory", server.peak_bytes, 1536)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
