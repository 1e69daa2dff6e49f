import json
import os
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from signaldb_client import Client
from signaldb_core.access import SERVER
from signaldb_core.errors import BadData, Conflict, Unavailable
from signaldb_ingest.pipeline import for_writer
from signaldb_server.commands.backups import backup
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_store import Store, backups, tables
from signaldb_store.reviews import StoredReview
from support import postgres
from support.batches import make_batch, new_caller
from support.scenario import put_both
from support.tenant import ADMIN_KEY, Tenant

ROWS = [
    {"case_id": f"größe-{n}", "name": "E", "score": n / 7, "explanation": '"a",\n\\.\n'} for n in range(50)
]


@contextmanager
def serving(data_dir, database_url=None):
    ports = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0}
    with Server(
        Settings(data_dir=data_dir, database_url=database_url, admin_key=ADMIN_KEY, **ports)
    ) as server:
        yield server


def signaldb(*arguments):
    command = [sys.executable, "-m", "signaldb_server", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"SIGNALDB_ADMIN_KEY": ADMIN_KEY}
    )


@pytest.mark.lengthy
def test_a_backup_under_load_on_duckdb_gives_the_same_answers_on_postgres(tmp_path, postgres_url):
    file, done, acknowledged = tmp_path / "backup.zip", threading.Event(), []
    pair = {"baseline": "old", "candidate": "new", "tools": True}
    with serving(tmp_path / "duckdb") as old:
        tenant, busy = Tenant(old), Tenant(old)
        put_both(tenant)
        tenant.upload("uploaded", ROWS)
        tenant.http.put(
            "/evals/evaluator", params={"name": "E"}, json={"pass_threshold": 2}
        ).raise_for_status()
        expected = [tenant.get("/evals/compare", **pair), tenant.get("/evals/run", id="uploaded")]

        def load():
            while not done.wait(0.05):
                batch = make_batch(busy.dataset_key, [{"run_id": "load", "name": "E", "score": 1.0}] * 100)
                old.writer.submit(for_writer(batch)).result()
                acknowledged.append(batch)

        loader = threading.Thread(target=load)
        loader.start()
        try:
            busy.upload("first", ROWS)
            before = len(acknowledged)
            saved = signaldb("backup", file, "--url", old.api_url)
        finally:
            done.set()
            loader.join()
        assert (saved.returncode, "3 tenants" in saved.stdout) == (0, True), saved.stderr
        assert file.stat().st_mode & 0o077 == 0

    with postgres.database(postgres_url) as url:
        restored = signaldb("restore", file, "--database-url", url)
        assert restored.returncode == 0, restored.stderr
        with serving(tmp_path / "postgres", url) as new:
            assert (new.first_key, new.store.uuid == old.store.uuid) == (None, False)
            tenant.http.base_url = busy.http.base_url = f"{new.api_url}/api/v1"
            tenant.upload("uploaded", ROWS)  # Its ingest id came along, so this stores nothing.
            assert [tenant.get("/evals/compare", **pair), tenant.get("/evals/run", id="uploaded")] == expected

            # The run's count and its rows are in different tables, and agree only within one snapshot.
            kept = new.store.runs.get(busy.dataset_key, "load").results
            assert before * 100 <= kept == busy.get("/evals/run", id="load")["results"]
            new.store.commits.commit(acknowledged, None)
            assert busy.get("/evals/run", id="load")["results"] == len(acknowledged) * 100


def every_row(store):
    left_out = (
        tables.store_info,
        tables.server_starts,
        tables.wal_positions,
        tables.sign_ins,
        *tables.DERIVED,
    )
    with store.database.read() as connection:
        return {
            table.name: sorted(map(repr, connection.execute(sa.select(table))))
            for table in tables.metadata.sorted_tables
            if table not in left_out
        }


@pytest.fixture
def saved(store, tmp_path):
    dataset_key = new_caller(store)[1].dataset_key
    span = {"trace_id": "ab" * 16, "span_id": "1" * 16, "origin": 0}
    rows = [row | {"run_id": "r", "label": ""} for row in ROWS]
    batch = make_batch(dataset_key, rows, spans=[span], logs=[{"body": "hi"}], origins=[{"origin": 0}])
    store.commits.commit([batch], None)
    said = {"verdict": "pass", "note": "right", "settles": False, "author": "key:1", "author_name": "ann"}
    judged = dict.fromkeys(("judge_verdict", "judge_score", "judge"))
    store.reviews.add(dataset_key, [StoredReview(id="1", name="E", topic=2, **said, **judged)], by=SERVER)
    expected = every_row(store)
    pieces = backups.write_backup(store.database)
    first = next(pieces)
    store.commits.commit([make_batch(dataset_key, rows, spans=[span])], None)  # After the snapshot began.
    (tmp_path / "backup.zip").write_bytes(first + b"".join(pieces))
    return tmp_path / "backup.zip", expected


@pytest.mark.lengthy
def test_a_backup_is_one_moment_and_restores_row_for_row(saved, store, tmp_path):
    file, expected = saved
    target = Store.open(data_dir=tmp_path / "target")
    backups.restore(target.database, file)
    found = every_row(target)
    told = [row for row in found["audit_log"] if "backup.restore" in row]
    assert len(told) == 2  # In the tenant's log, and in the server's.
    assert found == expected | {"audit_log": sorted(expected["audit_log"] + told)}
    target.close()

    target = Store.open(data_dir=tmp_path / "target")
    assert new_caller(target)[1].dataset_key.tenant > store.runs.get(place_of(store), "r").run
    uuid = target.uuid
    with pytest.raises(Conflict, match="already has tenants"):
        backups.restore(target.database, file)
    assert Store(target.database).uuid == uuid
    target.close()


def place_of(store):
    with store.database.read() as connection:
        row = connection.execute(tables.datasets.select()).one()
    return tables.DatasetKey(row.tenant, row.dataset)


def rewritten(file, change):
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(file.with_name("changed.zip"), "w") as target:
        for name in source.namelist():
            if (content := change(name, source.read(name))) is not None:
                target.writestr(name, content)
    return file.with_name("changed.zip").read_bytes()


@pytest.mark.lengthy
def test_a_bad_backup_is_refused_with_the_cause_and_restores_nothing(saved, tmp_path):
    file, _ = saved
    whole = file.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"PAR1", whole.index(b"results/")) + 20] ^= 1

    def newer(name, content):
        return json.dumps({"backup_format": 2, "store_format": 1}) if name == "manifest.json" else content

    target = Store.open(data_dir=tmp_path / "target")
    for content, cause in [
        (whole[: len(whole) // 2], "not a whole backup"),
        (bytes(flipped), "results/000000.parquet"),
        (rewritten(file, lambda name, content: None if "results/" in name else content), "other rows"),
        (rewritten(file, newer), "newer release"),
    ]:
        (tmp_path / "bad.zip").write_bytes(content)
        with pytest.raises(BadData, match=cause):
            backups.restore(target.database, tmp_path / "bad.zip")
        assert not any(every_row(target).values())
    target.close()


def test_a_failed_backup_leaves_the_last_one_in_place(duckdb_service, tmp_path, monkeypatch):
    file = tmp_path / "backup.zip"
    file.write_bytes(b"last night's")
    monkeypatch.setattr(duckdb_service.writer, "wait_until_stored", lambda *_: False)
    monkeypatch.setattr("signaldb_client.Client", lambda url, key: Client(url, key, retry=False))
    with pytest.raises(Unavailable, match="would miss acknowledged results"):
        backup(str(file), duckdb_service.api_url, ADMIN_KEY)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"last night's"]
