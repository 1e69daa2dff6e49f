"""Statements are compiled once for each shape, and never run with an earlier one's values."""

import pyarrow as pa
import pytest
import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

from signaldb_store.engines import statements
from signaldb_store.engines.sql import among
from signaldb_store.tables import results, within
from support.batches import make_batch, new_caller

on_duckdb = pytest.mark.parametrize("engine", ["duckdb"])


@pytest.fixture
def compilations(monkeypatch):
    made, compile = [], SQLCompiler.__init__
    monkeypatch.setattr(SQLCompiler, "__init__", lambda self, *a, **k: made.append(compile(self, *a, **k)))
    return made


def test_a_shape_is_compiled_once_and_each_tenant_reads_its_own_rows(store, compilations):
    keys = [new_caller(store)[1].dataset_key for _ in range(2)]
    for own, key in enumerate(keys):
        store.commits.commit([make_batch(key, [{"name": f"{own}%{n}"} for n in range(3)])], None)

    def names(key, wanted, limit):
        query = sa.select(results.c.name).where(within(results, key), results.c.name.in_(wanted))
        return store.database.table(query.order_by(results.c.name).limit(limit))["name"].to_pylist()

    assert names(keys[0], ["0%0", "0%1", "1%0"], 5) == ["0%0", "0%1"]
    compilations.clear()
    assert names(keys[1], ["0%0", "1%0", "1%1", "1%2"], 2) == ["1%0", "1%1"]
    assert names(keys[0], [], 5) == []
    assert compilations == []


@on_duckdb
def test_large_values_are_not_kept(store, monkeypatch):
    monkeypatch.setattr(statements, "_kept", kept := {})
    for count, expected in ((10_000, 0), (20, 1)):
        store.database.table(sa.select(results.c.name).where(among(results.c.batch, range(count))))
        assert len(kept) == expected


@on_duckdb
def test_staged_tables_keep_their_own_rows_within_each_other_and_after_a_failure(store):
    database, one, two = store.database, pa.table({"n": [1]}), pa.table({"n": [2]})
    with database.read() as connection:
        with pytest.raises(ZeroDivisionError), database.staged(connection, two) as failed:
            raise ZeroDivisionError
        with database.staged(connection, one) as outer, database.staged(connection, two) as inner:
            assert [connection.scalars(each.select()).all() for each in (outer, inner)] == [[1], [2]]
        assert outer.name == failed.name
