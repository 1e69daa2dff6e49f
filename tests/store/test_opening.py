import pytest
import sqlalchemy as sa

from signaldb_core.errors import CannotStart
from signaldb_store import Store, tables, versions


def test_the_migrations_make_the_tables_that_the_code_expects(store):
    listing = sa.text(
        "SELECT table_name, column_name, data_type, is_nullable FROM information_schema.columns"
        " WHERE table_schema = current_schema() AND table_name NOT IN ('signaldb_version', 'trace_batches')"
        " AND table_name NOT IN (SELECT table_name FROM information_schema.views)"  # Citus adds some.
    )
    kinds = {"varchar": "text", "double precision": "double"}

    def kind(name):
        name = name.lower().split(" collate")[0]
        return kinds.get(name, name)

    with store.database.read() as connection:
        made = {(t, c, kind(k), nullable == "YES") for t, c, k, nullable in connection.execute(listing)}
        expected = {
            (table.name, column.name, kind(column.type.compile(connection.dialect)), column.nullable)
            for table in tables.metadata.sorted_tables
            for column in table.c
        }
    assert made == expected


def test_the_first_key_is_given_once(store):
    assert store.accounts.first_key().startswith("sk-")
    store.accounts.delete_tenant("default")
    assert store.accounts.first_key() is None


def test_a_newer_store_opens_only_if_it_says_that_this_program_may(tmp_path, database_url):
    def reopen(change):
        store = Store.open(data_dir=tmp_path, database_url=database_url)
        with store.database.write() as connection:
            connection.execute(change)
        store.close()

    reopen(sa.text("UPDATE signaldb_version SET version_num = '9999'"))
    reopen(tables.store_info.update().values(oldest_format=versions.STORE_FORMAT + 1))
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(CannotStart, match="needs a newer program"):
        Store.open(data_dir=tmp_path, database_url=database_url, migrate=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_migration_that_was_cut_short_leaves_nothing_in_the_way(tmp_path):
    (tmp_path / "store.migrating").write_bytes(b"half a copy")
    Store.open(data_dir=tmp_path).close()
    assert [path.name for path in tmp_path.iterdir()] == ["store.duckdb"]


@pytest.mark.parametrize(
    "url", ["mysql://u:hunter2@127.0.0.1/db", "hunter2", "postgres://u:a@hunter2@127.0.0.1/db"]
)
def test_a_wrong_url_is_refused_without_showing_its_password(tmp_path, url):
    with pytest.raises(CannotStart, match="database URL") as refusal:
        Store.open(data_dir=tmp_path, database_url=url)
    assert "hunter2" not in str(refusal.value)


def test_the_embedded_store_reads_no_other_file_wherever_its_folder_is(tmp_path):
    folder = tmp_path / "it's ü; a folder"
    with pytest.raises(CannotStart, match=r"holds a '[?]'"):
        Store.open(data_dir=tmp_path / "why?")
    (secret := tmp_path / "secret.csv").write_text("a\n1\n")
    for _ in range(2):
        store = Store.open(data_dir=folder)
        with store.database.read() as first, store.database.read() as second:
            for connection in (first, second):
                assert connection.scalar(sa.select(tables.store_info.c.uuid)) == store.uuid
                with pytest.raises(sa.exc.DBAPIError, match="Permission Error"):
                    connection.exec_driver_sql(f"FROM read_csv('{secret}')")
        store.close()
    assert [path.name for path in folder.iterdir()] == ["store.duckdb"]
