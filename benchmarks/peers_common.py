"""What the products in peers.py share: their data, their interface, and the only way that a peer starts."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import httpx
from server_process import scratch_folder

_T = TypeVar("_T")

SENDERS = 4
# Set only for the run under `unshare`, to the namespace that it left.
_LEFT = "PEERS_LEFT_NAMESPACE"

# A case and an evaluator.
Cell = tuple[str, str]


@dataclass(frozen=True)
class Score:
    run: str
    case: str
    trace_id: str
    span_id: str
    name: str
    value: float
    label: str
    explanation: str


@dataclass(frozen=True)
class Scores:
    """Two runs, as OTLP exports and as the rows that those hold."""

    baseline: str
    candidate: str
    exports: list[bytes]
    rows: list[Score]

    def by_trace(self) -> list[list[Score]]:
        groups: dict[str, list[Score]] = {}
        for row in self.rows:
            groups.setdefault(row.trace_id, []).append(row)
        return list(groups.values())


class Product(Protocol):
    """A `prepare` call does what is not timed, such as encoding, and returns the work that is."""

    def prepare_spans(self, exports: list[bytes]) -> Callable[[], object]: ...

    def count_spans(self) -> int: ...

    def prepare_scores(self, scores: Scores) -> Callable[[], object]: ...

    def count_scores(self) -> int: ...

    def prepare_comparison(self, scores: Scores) -> Callable[[], set[Cell]]:
        """The work returns the cells that passed in the baseline and fail in the candidate."""


def newly_failing(baseline: dict[Cell, str], candidate: dict[Cell, str]) -> set[Cell]:
    return {cell for cell, label in candidate.items() if label == "fail" and baseline[cell] == "pass"}


def in_parallel(work: Callable[[_T], Any], items: Iterable[_T]) -> list[Any]:
    with ThreadPoolExecutor(SENDERS) as pool:
        return list(pool.map(work, items))


def await_count(count: Callable[[], int], wanted: int) -> None:
    """Asks less often as time passes, so that counting takes little from the product, or adds 2% at most."""
    started = time.monotonic()
    while (found := count()) != wanted:
        if found > wanted or (waited := time.monotonic() - started) > 900:
            raise SystemExit(f"found {found:,} records where {wanted:,} were sent")
        time.sleep(max(0.005, waited / 50))


def _namespace() -> str:
    return str(Path("/proc/self/ns/net").readlink())


def _require_isolation() -> None:
    interfaces = [name for _, name in socket.if_nameindex()]
    if os.environ.get(_LEFT) in (None, _namespace()) or interfaces != ["lo"]:
        raise SystemExit("a peer starts only in a network namespace of its own that has nothing but loopback")


def isolate() -> None:
    """Run this program anew in an empty network namespace: Phoenix listens on every interface there is."""
    if _LEFT not in os.environ:
        command = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {_LEFT: _namespace()})
    _require_isolation()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@contextmanager
def running(command: list[str], settings: dict[str, str], port: int, probe: str) -> Iterator[httpx.Client]:
    """Start a peer in a scratch folder, which is also its home. Any port is free in the namespace."""
    _require_isolation()
    with scratch_folder() as folder, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=900) as http:
        home = Path(folder).resolve()
        env = {"HOME": str(home), "PATH": f"{Path(command[0]).parent}:{os.defpath}", "DO_NOT_TRACK": "true"}
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=home, env=env | settings, stdout=log, stderr=log, start_new_session=True
            )
        try:
            _await_ready(process, http, probe)
            yield http
        except BaseException:
            print((home / "log").read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With its workers.
            process.wait()


def _await_ready(process: "subprocess.Popen[bytes]", http: httpx.Client, probe: str) -> None:
    deadline = time.monotonic() + 600
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if http.get(probe).is_success:
                return
        time.sleep(0.2)
    raise SystemExit("the peer did not start: see its log above")


def post(http: httpx.Client, path: str, body: Any, **params: Any) -> Any:
    """Send JSON, which may have been encoded beforehand."""
    content = {"content": body} if isinstance(body, bytes) else {"json": body}
    answer = http.post(path, params=params, headers={"content-type": "application/json"}, **content)
    if not answer.is_success:
        raise SystemExit(f"{path} answered {answer.status_code}: {answer.text[:500]}")
    return answer.json()


def send_spans(http: httpx.Client, exports: list[bytes], headers: dict[str, str]) -> None:
    headers = {"content-type": "application/x-protobuf", **headers}
    in_parallel(
        lambda body: http.post("/v1/traces", content=body, headers=headers).raise_for_status(), exports
    )
