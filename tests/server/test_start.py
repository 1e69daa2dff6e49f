"""A start that cannot work says so in one line, exits 2 and changes nothing."""

import re
import socket
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import make_url

from signaldb_store import Store, tables
from signaldb_writer.disk import lock_folder
from support.disks import contents
from support.postgres import free_port

postgres_only = pytest.mark.parametrize("engine", ["postgres"])


@pytest.fixture
def refused(signaldb, tmp_path):
    def run(*arguments):
        before = contents(tmp_path)
        outcome = signaldb(*arguments)
        assert (outcome.code, outcome.out) == (2, "")
        assert re.fullmatch(r"error: [^\n]+\n", outcome.err), outcome.err
        assert contents(tmp_path) == before
        return outcome.err

    return run


def tables_in(database_url):
    with psycopg.connect(database_url) as connection:
        return connection.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").fetchone()[0]


@pytest.mark.lengthy
def test_the_first_key_is_printed_once_and_never_logged(signaldb, database_url):
    flags = ["--database-url", database_url] if database_url else []
    first, second = signaldb("serve", *flags), signaldb("serve", *flags)
    assert (first.code, second.code) == (0, 0)
    assert re.search(r"SIGNALDB_API_KEY=(sk-\S+)", first.out)[1] not in first.err
    assert "sk-" not in second.out + second.err


@pytest.mark.parametrize(
    "url", ["mysql://u:hunter2@127.0.0.1/db", "hunter2", "postgresql://u:hunter2@127.0.0.1:{}/db"]
)
@pytest.mark.parametrize("command", ["serve", "migrate"])
def test_a_wrong_url(refused, command, url):
    message = refused(command, "--database-url", url.format(free_port()))
    assert "database URL" in message
    assert "hunter2" not in message


@postgres_only
def test_a_database_that_does_not_exist(refused, database_url):
    assert "does not exist" in refused("serve", "--database-url", make_url(database_url).set(database="nope"))


def test_an_unknown_setting(refused, monkeypatch):
    monkeypatch.setenv("SIGNALDB_DATADIR", "x")
    assert "did you mean SIGNALDB_DATA_DIR?" in refused("serve")


def test_a_missing_file_of_settings(refused):
    assert "check --config" in refused("serve", "--config", "nope.toml")


@pytest.mark.parametrize("flag", ["--port", "--otlp-http-port", "--otlp-grpc-port"])
def test_a_taken_port(refused, flag):
    # With SO_REUSEPORT, as another gRPC server would have it.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        assert re.search(f"port {port} is taken.*another {flag}", refused("serve", flag, port))


def test_one_port_given_twice(refused):
    port = free_port()
    assert "is taken" in refused("serve", "--port", port, "--otlp-grpc-port", port)


def test_a_locked_folder(refused, tmp_path, database_url):
    with lock_folder(tmp_path / "signaldb-data"):
        message = refused("serve", *(["--database-url", database_url] if database_url else []))
    assert "another signaldb process is using signaldb-data: stop it" in message
    assert not database_url or tables_in(database_url) == 0


def test_a_data_folder_that_is_a_file(refused, tmp_path):
    (tmp_path / "file").touch()
    assert "give --data-dir a folder" in refused("serve", "--data-dir", "file")


def test_the_embedded_store_with_split_roles(refused):
    assert "give --database-url" in refused("serve", "--role", "writer", "--role", "query")


def test_a_certificate_that_is_not_one(refused, monkeypatch):
    monkeypatch.setenv("SIGNALDB_TLS__CERT_FILE", __file__)
    monkeypatch.setenv("SIGNALDB_TLS__KEY_FILE", __file__)
    assert "PEM certificate" in refused("serve")


@pytest.mark.parametrize("command", ["serve", "migrate"])
def test_a_store_that_needs_a_newer_program(refused, tmp_path, database_url, command):
    opened = Store.open(data_dir=tmp_path / "signaldb-data", database_url=database_url)
    with closing(opened) as store, store.database.write() as connection:
        connection.execute(tables.store_info.update().values(oldest_format=999))
    assert "upgrade" in refused(command, *(["--database-url", database_url] if database_url else [])).lower()


@postgres_only
def test_migrate_prepares_a_database_and_needs_no_folder(signaldb, tmp_path, database_url):
    first, again = (signaldb("migrate", "--database-url", database_url) for _ in range(2))
    assert (first.code, first.out) == (0, again.out)
    assert tables_in(database_url) > 0
    assert contents(tmp_path) == {}
