"""Throwaway Postgres clusters and databases."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url

from support.programs import program
from support.servers import eventually

# Postgres refuses to run as root. With `user=`, subprocess would fork, which can crash in gRPC's handlers.
UNPRIVILEGED = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []


def find_binaries():
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if installed:
        return installed[-1].parent
    reason = "Postgres is not installed: install it, or set SIGNALDB_TEST_POSTGRES_URL"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    """Started on entry and removed on exit. Without `durable` it skips fsync, to keep tests quick."""

    def __init__(self, *, durable=False, replica_of=None):
        self._primary = replica_of
        self.binaries = find_binaries()
        self.durable = durable
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="signaldb-postgres-"))
        if UNPRIVILEGED:
            shutil.chown(self.folder, "nobody")
        # A language's collation is the usual default, and the one under which ordering mistakes show.
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
        if self._primary:
            self._run(
                "pg_basebackup",
                "-d",
                self._primary.url,
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
            )
        else:
            self._run("initdb", "--username=postgres", "--auth=trust", "--no-sync", *locale)
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c fsync={'on' if self.durable else 'off'}"
        self._run("pg_ctl", "start", "--wait", "-l", self.folder / "log", "-o", options)

    def require_tls(self, certificate, key):
        """Restarts, and from then on refuses connections in the clear."""
        data = self.folder / "data"
        for source, name in ((certificate, "server.crt"), (key, "server.key")):
            shutil.copyfile(source, data / name)
            (data / name).chmod(0o600)
            shutil.chown(data / name, data.stat().st_uid)
        (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.0/8 trust\n")
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\n")
        self.stop()
        self.start()

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", "-m", mode)

    def fall_behind(self):
        """Have this replica take all that its primary has now, and nothing after that."""
        [(written,)] = self._primary.sql("SELECT pg_current_wal_lsn()")
        eventually(lambda: self.sql(f"SELECT pg_last_wal_replay_lsn() >= '{written}'") == [(True,)])
        self.sql("ALTER SYSTEM SET primary_conninfo = ''")
        self.sql("SELECT pg_reload_conf()")
        eventually(lambda: not self.sql("SELECT pid FROM pg_stat_wal_receiver"))

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *arguments):
        command = [*UNPRIVILEGED, self.binaries / program, "-D", self.folder / "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@contextmanager
def pgbouncer(cluster, pool_size=20):
    """The URL of a pooler in transaction mode, which also wipes each session between its transactions."""
    port, settings = free_port(), cluster.folder / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={cluster.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_reset_query_always = 1\n"
    )
    # A copy, as the unprivileged user may not reach where it is installed.
    binary = shutil.copy(program("pgbouncer"), cluster.folder)
    with subprocess.Popen([*UNPRIVILEGED, binary, "--quiet", settings], cwd=cluster.folder) as process:
        try:
            eventually(lambda: _listens(port))
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            process.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def make_authority(folder):
    """Gives its certificate. Beside that are server.crt and server.key, which it signed for 127.0.0.1."""
    folder.mkdir(exist_ok=True)
    new = [
        program("openssl"),
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
    ]
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    for name, more in (("ca", []), ("server", signed)):
        files = ["-subj", f"/CN={folder.name} {name}", "-out", f"{name}.crt", "-keyout", f"{name}.key"]
        subprocess.run([*new, *files, *more], cwd=folder, check=True, capture_output=True)
    return folder / "ca.crt"


@contextmanager
def tls_cluster(folder):
    """A cluster that takes only TLS, with the certificate of its authority."""
    authority = make_authority(folder)
    with Cluster() as cluster:
        cluster.require_tls(folder / "server.crt", folder / "server.key")
        yield cluster.url, authority


@contextmanager
def database(server_url, template_url=None):
    """The URL of a new database, empty or a copy of another, which is dropped afterwards."""
    name = f"signaldb_test_{uuid.uuid4().hex}"
    template = f"TEMPLATE {make_url(template_url).database}" if template_url else ""
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} {template}")
    try:
        yield make_url(server_url).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
