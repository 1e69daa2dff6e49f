"""Which authorities `sslmode=verify-full` trusts, against a real Postgres that takes only TLS."""

import os
import shutil
import ssl
import subprocess

import pytest

from signaldb_core.errors import CannotStart
from signaldb_store import Store
from support import postgres
from support.programs import program

VERIFY = "?sslmode=verify-full"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with postgres.tls_cluster(tmp_path_factory.mktemp("authority")) as started:
        yield started


@pytest.fixture
def url(cluster):
    return cluster[0]


@pytest.fixture
def authority(cluster):
    return cluster[1]


@pytest.fixture
def stranger(tmp_path):
    return postgres.make_authority(tmp_path / "stranger")


@pytest.fixture(autouse=True)
def bundle(tmp_path, monkeypatch, authority):
    """The machine's bundle, which holds the server's authority. As in the image, no variable names it."""
    for name in [name for name in os.environ if name.startswith(("PG", "SSL_CERT_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    file = shutil.copyfile(authority, tmp_path / "bundle.pem")
    paths = ssl.get_default_verify_paths()._replace(cafile=str(file))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    return file


def is_encrypted(url, tmp_path):
    store = Store.open(data_dir=tmp_path, database_url=url)
    try:
        with store.database.read() as connection:
            asked = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
            return connection.exec_driver_sql(asked).scalar()
    finally:
        store.close()


@pytest.mark.lengthy
@pytest.mark.parametrize("query", [VERIFY, "?sslrootcert=system", f"{VERIFY}&sslrootcert=system"])
def test_the_machines_authorities_are_trusted_and_only_for_the_right_host(query, url, tmp_path):
    assert is_encrypted(url + query, tmp_path)
    with pytest.raises(CannotStart, match="does not match host name"):
        is_encrypted(f"{url}{query}&hostaddr=127.0.0.1".replace("@127.0.0.1", "@localhost"), tmp_path)


@pytest.mark.parametrize(("name", "value"), [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", "system")])
def test_libpqs_variables_count_as_the_url_does(name, value, url, tmp_path, monkeypatch):
    monkeypatch.setenv(name, value)
    assert is_encrypted(url, tmp_path)


def test_an_unknown_authority_is_refused_with_the_remedy_which_works(
    url, authority, stranger, bundle, tmp_path
):
    shutil.copyfile(stranger, bundle)
    with pytest.raises(CannotStart, match=r"certificate verify failed.*sslrootcert="):
        is_encrypted(url + VERIFY, tmp_path)
    assert is_encrypted(f"{url}{VERIFY}&sslrootcert={authority}", tmp_path)


@pytest.mark.parametrize("place", ["url", "variable", "home", "service"])
def test_an_authority_that_the_user_names_is_the_only_one(place, url, stranger, tmp_path, monkeypatch):
    (tmp_path / ".pg_service.conf").write_text(f"[evals]\nsslrootcert={stranger}\n")
    query = {"url": f"&sslrootcert={stranger}", "service": "&service=evals"}.get(place, "")
    if place == "variable":
        monkeypatch.setenv("PGSSLROOTCERT", str(stranger))
    if place == "home":
        (tmp_path / ".postgresql").mkdir()
        shutil.copyfile(stranger, tmp_path / ".postgresql/root.crt")
    with pytest.raises(CannotStart, match="certificate verify failed"):
        is_encrypted(url + VERIFY + query, tmp_path)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("?sslmode=verify-ca", "root certificate file"),
        ("?sslmode=require&sslrootcert=system", "weak sslmode"),
    ],
)
def test_public_authorities_never_serve_a_mode_that_skips_the_hosts_name(query, cause, url, tmp_path):
    with pytest.raises(CannotStart, match=cause):
        is_encrypted(url + query, tmp_path)


def test_a_folder_of_authorities_is_trusted(url, authority, stranger, bundle, tmp_path, monkeypatch):
    shutil.copyfile(stranger, bundle)
    (folder := tmp_path / "authorities").mkdir()
    shutil.copy(authority, folder)
    subprocess.run([program("openssl"), "rehash", folder], check=True)
    monkeypatch.setenv("SSL_CERT_DIR", str(folder))
    assert is_encrypted(url + VERIFY, tmp_path)
