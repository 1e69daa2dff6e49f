"""What any release stored opens, whole, in this one."""

import json
import lzma
import signal
import subprocess
import sys
import tarfile
from contextlib import closing, nullcontext

import psycopg
import pytest
import sqlalchemy as sa

from signaldb_client import Client
from signaldb_server.commands.backups import restore
from signaldb_server.commands.serve import migrate
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store import Store, tables
from signaldb_store.versions import STORE_FORMAT
from support import postgres
from support.golden import GOLDEN, ask, close_runs, send
from support.servers import ANY_PORTS

RELEASES = sorted(folder.name for folder in GOLDEN.iterdir())


def same_part(answer, recorded):
    """A later version may add fields, and round its last digit otherwise."""
    if isinstance(recorded, dict) and isinstance(answer, dict):
        return {name: same_part(answer.get(name), value) for name, value in recorded.items()}
    if isinstance(recorded, list) and isinstance(answer, list) and len(answer) == len(recorded):
        return [same_part(*pair) for pair in zip(answer, recorded, strict=True)]
    return recorded if isinstance(recorded, float) and answer == pytest.approx(recorded) else answer


def corrected(question, answer):
    """Format 1's release left a crash out of a run's pass rate, and gave its case no verdict."""
    for run in answer["runs"] if question[1] == "/evals/runs" else ():
        if run["run_id"] == "uploaded":
            run["pass_rate"] = 2 / 4
    if question[1:] == ["/evals/cases", {"run": "uploaded"}]:
        cancel, invoice, refund = answer["cases"]
        answer["cases"] = [invoice | {"verdict": "fail"}, cancel, refund]
    return answer


def unpack_folder(release, into):
    with tarfile.open(GOLDEN / release / "data.tar.xz") as archive:
        archive.extractall(into, filter="data")


def load_dump(release, database_url):
    with psycopg.connect(database_url) as connection:
        connection.execute(lzma.decompress((GOLDEN / release / "postgres.sql.xz").read_bytes()))


def assert_same_answers(release, data_dir, database_url=None):
    tenants = {file.stem: json.loads(file.read_text()) for file in (GOLDEN / release).glob("*.json")}
    key = tenants["answers"]["key"]
    with Server(Settings(data_dir=data_dir, database_url=database_url, **ANY_PORTS)) as server:
        for recorded in tenants.values():
            close_runs(server.api_url, recorded["key"])
            for question, answer in recorded["answers"]:
                right = corrected(question, answer) if release == "format-1" else answer
                assert same_part(ask(server.api_url, recorded["key"], question), right) == right, question

        # It still takes writes.
        send(server.otlp_http_url, key, "otel-js", "baseline")
        with Client(server.api_url, key) as client:
            upload = client.upload(
                b"case_id,name,score\na,b,1", format="csv", agent="a", version="1", set="s"
            )
            assert client.run(upload.run_id).results == 1

            # Its key still manages the tenant, in every way.
            tenant = client.whoami().tenant.id
            assert client.create_api_key(tenant, scopes=["evals:upload"]).key
            assert client.invite(tenant, "ana@example.com", role="admin").link
            assert all(each.expires_at is None for each in client.api_keys(tenant).api_keys)


def test_every_format_has_a_golden_folder():
    formats = {f"format-{number + 1}" for number in range(STORE_FORMAT)}
    assert formats <= set(RELEASES), "run `python -m support.golden` in tests/"


@pytest.mark.parametrize("release", RELEASES)
def test_a_killed_servers_folder_opens_with_what_only_its_log_held(release, tmp_path):
    unpack_folder(release, tmp_path)
    assert any(b"run-candidate" in path.read_bytes() for path in (tmp_path / "data" / "wal").glob("*.wal"))
    assert_same_answers(release, tmp_path / "data")


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_postgres_database_opens_after_migrate(release, tmp_path, database_url):
    load_dump(release, database_url)
    migrate(database_url=database_url)
    assert_same_answers(release, tmp_path, database_url)


@pytest.mark.lengthy
@pytest.mark.parametrize("release", RELEASES)
def test_a_backup_restores(release, tmp_path, database_url):
    restore(str(GOLDEN / release / "backup.zip"), data_dir=tmp_path, database_url=database_url)
    assert_same_answers(release, tmp_path, database_url)


# Migrates a batch at a time, and sends itself SIGKILL just after a function has returned so many times.
KILLED = """
import os, pkgutil, signal, sys
from pathlib import Path
from signaldb_store import Store
from signaldb_store.write import backfill

data_dir, database_url, holder, name, calls = sys.argv[1:]
holder, left = pkgutil.resolve_name(holder), iter(range(int(calls) - 1))

def dying(*arguments, plain=getattr(holder, name), **named):
    found = plain(*arguments, **named)
    if next(left, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return found

setattr(holder, name, dying)
backfill.ROWS_AT_ONCE = backfill._BATCHES_TOGETHER = 1
Store.open(data_dir=Path(data_dir), database_url=database_url or None, migrate=True)
"""
IN_THE_TABLES = [("alembic.op", "add_column", 6), ("signaldb_migrations", "upgrade", 1)]
AROUND_DUCKDBS_COPY = [("shutil", "copyfile", 1), ("pathlib:Path", "replace", 1)]
IN_THE_BACKFILL = [
    ("signaldb_store.write.backfill", "_identify", 1),  # Before its first step is committed.
    ("signaldb_store.write.backfill", "join_by_hash", 2),  # Between two steps.
    ("signaldb_store.write.backfill", "_identify", 1),  # Before the next is committed.
]


def ids_and_times(data_dir, database_url=None):
    with closing(Store.open(data_dir=data_dir, database_url=database_url, migrate=True)) as store:
        return [
            sorted(store.database.rows(sa.select(table.c.record_id, table.c.time_ns)))
            for table in (tables.results, tables.waiting_results, tables.logs)
        ]


@pytest.mark.slow
def test_a_migration_that_is_killed_again_and_again_ends_as_one_that_is_not(tmp_path, database_url):
    killed, unharmed, points = tmp_path / "killed", tmp_path / "unharmed", IN_THE_TABLES
    if database_url:
        load_dump("format-1", database_url)
    else:
        unpack_folder("format-1", killed)
        points = [AROUND_DUCKDBS_COPY[0], *points, AROUND_DUCKDBS_COPY[1]]
    for point in points + IN_THE_BACKFILL:
        command = [sys.executable, "-c", KILLED, killed / "data", database_url or "", *map(str, point)]
        assert subprocess.run(command).returncode == -signal.SIGKILL, point

    with postgres.database(database_url) if database_url else nullcontext() as other_url:
        load_dump("format-1", other_url) if other_url else unpack_folder("format-1", unharmed)
        assert ids_and_times(killed / "data", database_url) == ids_and_times(unharmed / "data", other_url)
    assert_same_answers("format-1", killed / "data", database_url)
