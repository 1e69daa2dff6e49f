"""Real databases and servers. A test that uses `store`, `service` or `tenant` runs on both engines."""

import os
from contextlib import contextmanager

import pytest
from hypothesis import settings

from support import postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres_url():
    if url := os.environ.get("SIGNALDB_TEST_POSTGRES_URL"):
        yield url
    else:
        with postgres.Cluster() as cluster:
            yield cluster.url


@pytest.fixture(params=["duckdb", "postgres"])
def engine(request):
    """A module whose subject is not the engine can override this to return "duckdb"."""
    return request.param


@pytest.fixture
def database_url(request, engine):
    """An empty database of the test's own; None on DuckDB."""
    if engine == "duckdb":
        yield None
    else:
        with postgres.database(request.getfixturevalue("postgres_url")) as url:
            yield url


@pytest.fixture
def store(tmp_path, database_url):
    """An empty store of the test's own. Prefer `service.store` with `tenant`, which is quicker."""
    from signaldb_store import Store

    opened = Store.open(data_dir=tmp_path / "data", database_url=database_url)
    yield opened
    opened.close()


@contextmanager
def _serving(data_dir, database_url):
    from signaldb_server.process import Server
    from signaldb_server.settings import Settings
    from support.tenant import ADMIN_KEY

    ports = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0}
    with Server(
        Settings(data_dir=data_dir, database_url=database_url, admin_key=ADMIN_KEY, **ports)
    ) as server:
        yield server


@pytest.fixture(scope="session")
def duckdb_service(tmp_path_factory):
    with _serving(tmp_path_factory.mktemp("duckdb"), None) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_service(tmp_path_factory, postgres_url):
    with postgres.database(postgres_url) as url, _serving(tmp_path_factory.mktemp("postgres"), url) as server:
        yield server


@pytest.fixture
def service(request, engine):
    """A real server with all roles, shared by the tests."""
    return request.getfixturevalue(f"{engine}_service")


@pytest.fixture
def tenant(service):
    from support.tenant import Tenant

    made = Tenant(service)
    yield made
    made.http.close()
