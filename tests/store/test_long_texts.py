"""Exports, backups and restores go by bytes, shown here with small limits."""

import io
import zipfile
from contextlib import closing
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from signaldb_core.errors import BadData, Conflict, Unavailable
from signaldb_store import Store, backups, tables
from signaldb_store.engines import duckdb_database, duckdb_texts, postgres_database
from signaldb_store.read import exported
from support.batches import make_batch, new_caller

TEXT, PART, NOW = 20_000, 100_000, 1_790_000_000 * 10**9
ROWS = 60


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(exported, "PART_BYTES", PART)
    monkeypatch.setattr(duckdb_texts, "GROUP_BYTES", PART)
    for engine in (duckdb_database, postgres_database):
        monkeypatch.setattr(engine, "_STREAM_BYTES", PART)


@pytest.fixture
def run(store):
    """Its results came in three batches, which overlap in time. A fifth of them have a large resource."""
    dataset_key = new_caller(store)[1].dataset_key
    origins = [{"origin": 0}, {"origin": 1, "resource_attributes": '{"k":"%s"}' % ("r" * TEXT)}]
    for batch in range(3):
        results = [
            {"run_id": "r", "case_id": f"{n:02}", "time_ns": NOW + n, "origin": int(n % 5 == 0)}
            | {"output": f"{n:02}é".ljust(TEXT, "x")}
            for n in range(batch, ROWS, 3)
        ]
        store.commits.commit([make_batch(dataset_key, results, origins=origins)], None)
    return store.runs.get(dataset_key, "r")


def longest_row_group(store):
    with store.database.read() as connection:
        groups = "SELECT sum(count) FROM pragma_storage_info('results') WHERE column_path = '[0]'"
        return max(connection.scalars(sa.text(f"{groups} GROUP BY row_group_id")).all())


def count_results(store):
    return store.database.rows(sa.select(sa.func.count()).select_from(tables.results))[0][0]


@pytest.mark.lengthy
def test_an_export_comes_in_order_in_parts_of_bounded_size_and_holds_no_connection(store, run):
    rows = []
    for part in exported.everything(store.database, run):
        texts = [each["output"] + (each["resource_attributes"] or "") for each in part.to_pylist()]
        assert PART / 2 < len("".join(texts).encode()) <= PART or len(rows) + len(texts) == ROWS
        assert store.database.engine.pool.checkedout() == 0
        rows += part.to_pylist()
    assert [(row["case_id"], row["output"][:3], bool(row["resource_attributes"])) for row in rows] == [
        (f"{n:02}", f"{n:02}é", n % 5 == 0) for n in range(ROWS)
    ]


def test_an_export_of_results_that_are_deleted_meanwhile_fails(store, run):
    parts = exported.everything(store.database, run)
    next(parts)
    with store.database.write() as connection:
        connection.execute(tables.results.delete().where(tables.results.c.case_id == "30"))
    with pytest.raises(Conflict, match="deleted while"):
        list(parts)


@pytest.mark.lengthy
def test_a_backup_has_parts_of_bounded_size_and_restores_whole_or_not_at_all(store, run, tmp_path):
    (path := tmp_path / "whole.zip").write_bytes(b"".join(backups.write_backup(store.database)))
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "short.zip", "w") as short:
        *parts, last = (name for name in whole.namelist() if name.startswith("results/"))
        assert all(pq.read_table(io.BytesIO(whole.read(name))).nbytes < 3 * PART for name in (*parts, last))
        for name in whole.namelist():
            if name != last:
                short.writestr(name, whole.read(name))

    with closing(Store.open(data_dir=tmp_path / "restored")) as restored:
        with pytest.raises(BadData, match="other rows"):
            backups.restore(restored.database, tmp_path / "short.zip")
        with restored.database.read() as connection:
            assert connection.execute(tables.tenants.select()).all() == []
            assert count_results(restored) == 0
            assert restored.database.new_ids(connection, 1)[0] > run.last_batch
        backups.restore(restored.database, path)
        before, after = (
            pa.concat_tables(exported.everything(each.database, run)) for each in (store, restored)
        )
        assert (after.num_rows, after) == (ROWS, before)
        assert longest_row_group(restored) < ROWS / 3


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
def test_duckdb_never_merges_row_groups_of_long_texts_until_they_are_gone(store, run, tmp_path):
    def merges_after_a_restart():
        with closing(Store.open(data_dir=tmp_path / "data")) as opened, opened.database.read() as connection:
            return connection.scalar(sa.text("SELECT current_setting('max_vacuum_tasks')")) > 0

    assert longest_row_group(store) == ROWS / 3
    store.close()
    assert not merges_after_a_restart()
    with closing(Store.open(data_dir=tmp_path / "data")) as opened, opened.database.write() as connection:
        connection.execute(tables.results.delete())
    assert merges_after_a_restart()


@pytest.mark.lengthy
def test_a_stream_keeps_its_order_beside_long_texts(store, run):
    case_id = tables.results.c.case_id
    with store.database.read() as connection:
        parts = list(
            store.database.stream(
                connection, sa.select(case_id).where(case_id > "09").order_by(case_id.desc())
            )
        )
    assert pa.concat_tables(parts)["case_id"].to_pylist() == [str(n) for n in range(ROWS - 1, 9, -1)]


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
def test_long_texts_that_arrive_during_a_backup_are_never_read_together(store, tmp_path):
    key, results = new_caller(store)[1].dataset_key, [{"run_id": "r", "output": "y" * TEXT}] * 10
    store.commits.commit([make_batch(key, [{"run_id": "r"}])], None)
    with closing(backups.write_backup(store.database)) as backup:
        next(backup)
        for _ in range(4):
            store.commits.commit([make_batch(key, results)], None)
    store.close()

    with closing(Store.open(data_dir=tmp_path / "data")) as opened, opened.database.read() as connection:
        assert longest_row_group(opened) > duckdb_texts.VECTOR_ROWS
        vectors = connection.scalars(
            sa.text("SELECT count(output) FROM results GROUP BY rowid // 2048")
        ).all()
        assert vectors == [10] * 4
        assert connection.scalar(sa.text("SELECT current_setting('max_vacuum_tasks')")) == 0


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_read_that_runs_out_of_memory_says_so(store):
    with pytest.raises(Unavailable, match="duckdb_memory_bytes"), store.database.read() as connection:
        connection.exec_driver_sql("SET memory_limit = '16MB'")
        connection.exec_driver_sql("SELECT len(list(range)) FROM range(100000000)").all()


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_gap_that_a_kill_left_unfinished_is_in_no_backup_and_goes_at_the_next_start(store, run, tmp_path):
    with store.database.write() as connection:
        inserting = SimpleNamespace(execute=lambda sql: connection.exec_driver_sql(sql.replace("= 0", "< 0")))
        duckdb_texts._leave_gap(inserting, tables.results, run.last_batch)
    assert count_results(store) == ROWS + duckdb_texts.VECTOR_ROWS
    (path := tmp_path / "backup.zip").write_bytes(b"".join(backups.write_backup(store.database)))
    assert backups.check_backup(path).rows["results"] == ROWS
    store.close()
    with closing(Store.open(data_dir=tmp_path / "data")) as opened:
        assert count_results(opened) == ROWS


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_server_clears_away_what_a_killed_restore_had_loaded(store, run, tmp_path, monkeypatch):
    (path := tmp_path / "backup.zip").write_bytes(b"".join(backups.write_backup(store.database)))
    with closing(Store.open(data_dir=tmp_path / "restored")) as restored:
        commit = restored.database.commit_early

        def kill(connection):
            commit(connection)
            if count_results(restored):
                raise KeyboardInterrupt

        monkeypatch.setattr(restored.database, "commit_early", kill)
        with pytest.raises(KeyboardInterrupt):
            backups.restore(restored.database, path)
        assert restored.deletions.unfinished() == {run.dataset_key}
        list(restored.deletions.finish(run.dataset_key))
        assert count_results(restored) == 0
