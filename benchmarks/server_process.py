"""A real `signaldb serve` process on loopback, with a scratch data folder and a fresh tenant."""

import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import httpx
import psutil
import psycopg
from sqlalchemy import make_url

from signaldb_core.access import DATA_SCOPES


class ServerProcess:
    def __init__(self, process: "subprocess.Popen[str]", admin_key: str, database_url: str | None) -> None:
        assert process.stdout is not None
        addresses = {}
        for line in process.stdout:
            if line.strip() == "Ready.":
                break
            label, _, address = line.strip().partition(" ")
            addresses[label] = address.strip()
        else:
            raise SystemExit("the server did not start: see its log above")
        self.otlp_http_url, self.otlp_grpc_target = addresses["OTLP/HTTP"], addresses["OTLP/gRPC"]
        self.api = httpx.Client(base_url=f"{addresses['API']}/api/v1", timeout=300)
        self.peak_bytes = 0
        self.admin = {"authorization": f"Bearer {admin_key}"}
        self._database_url = database_url
        self._process = psutil.Process(process.pid)
        self._children: list[psutil.Process] = []
        self._look_again = 0.0

    def new_tenant(self) -> dict[str, str]:
        """Return the headers that act as it."""
        name = f"bench-{secrets.token_hex(4)}"
        self.api.post("/tenants", json={"id": name, "name": name}, headers=self.admin).raise_for_status()
        made = self.api.post(f"/tenants/{name}/api-keys", json={"scopes": DATA_SCOPES}, headers=self.admin)
        return {"authorization": f"Bearer {made.raise_for_status().json()['key']}"}

    def get(self, path: str, headers: dict[str, str], **params: Any) -> Any:
        return self.api.get(path, headers=headers, params=params).raise_for_status().json()

    def forget_lineups(self, headers: dict[str, str]) -> None:
        """Make the next comparison a first one: what the server remembers is under the tenant's settings."""
        body = {"pass_threshold": secrets.randbelow(10**9)}
        self.api.put(
            "/evals/evaluator", params={"name": "unused"}, json=body, headers=headers
        ).raise_for_status()

    def cpu_seconds(self) -> float:
        return float(sum(sum(each.cpu_times()[:4]) for each in self._processes()))

    def waits_for_postgres(self) -> bool:
        if self._database_url is None:
            return False
        running = """
            SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
            AND backend_type = 'client backend' AND state = 'active'
        """
        with psycopg.connect(self._database_url) as connection:
            return connection.execute(running).rowcount > 0

    def memory_bytes(self) -> int:
        return int(sum(each.memory_info().rss for each in self._processes()))

    def _processes(self) -> list[psutil.Process]:
        """With the decode pool's processes, which are looked for only now and then, as that is slow."""
        if time.monotonic() > self._look_again:
            self._children, self._look_again = self._process.children(), time.monotonic() + 0.5
        return [self._process, *filter(psutil.Process.is_running, self._children)]

    def watch_memory(self, stopped: threading.Event) -> None:
        with suppress(psutil.NoSuchProcess):
            while not stopped.wait(0.05):
                self.peak_bytes = max(self.peak_bytes, self.memory_bytes())


@contextmanager
def scratch_folder() -> Iterator[str]:
    """In the working directory, since a temporary one may be in memory."""
    with tempfile.TemporaryDirectory(prefix="signaldb-bench-", dir=".") as folder:
        yield folder


@contextmanager
def database_beside(url: str | None) -> Iterator[str | None]:
    """A new one on that Postgres, for a second server: two on one database would wait for each other."""
    if url is None:
        yield None
        return
    name = f"signaldb_bench_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield make_url(url).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def serving(
    database_url: str | None = None, data_dir: str | None = None, program: str | None = None
) -> Iterator[ServerProcess]:
    """`program` is Python code that starts the server in place of its own module."""
    admin_key, stopped = secrets.token_hex(16), threading.Event()
    env = {key: value for key, value in os.environ.items() if not key.startswith("SIGNALDB_")}
    env |= {"SIGNALDB_ADMIN_KEY": admin_key, "SIGNALDB_LOG_LEVEL": "warning"}
    with nullcontext(data_dir) if data_dir else scratch_folder() as folder:
        command = [sys.executable, *(("-c", program) if program else ("-m", "signaldb_server"))]
        command += ["serve", "--data-dir", folder]
        command += ["--port", "0", "--otlp-http-port", "0", "--otlp-grpc-port", "0"]
        command += ["--database-url", database_url] if database_url else []
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
            try:
                server = ServerProcess(process, admin_key, database_url)
                threading.Thread(target=server.watch_memory, args=(stopped,), daemon=True).start()
                with server.api:
                    yield server
            finally:
                stopped.set()
                process.terminate()
