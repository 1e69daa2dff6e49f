"""Real databases and servers. A test that uses `store`, `service` or `tenant` runs on both engines."""

import gc
import inspect
import os
import shutil
import signal
import sys
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

import pytest
from hypothesis import is_hypothesis_test, settings

from support import postgres, quick_forms

# The workers fill the cores already, and idle BLAS threads spin at the start of every process.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Arrow tries this import at most conversions, and each failure searches the whole path.
if not find_spec("dateutil"):
    sys.modules["dateutil"] = None

SERVER_IMPORTS = {"Job", "Server", "ServerProcess", "Store", "postgres", "subprocess"}


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run exhaustive tests in full, not in a quick form")


def pytest_configure(config):
    # A background job starts with it ignored, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    form = "full" if config.getoption("full") else "quick"
    count = 100 if form == "full" else 25
    settings.register_profile(form, derandomize=True, deadline=None, database=None, max_examples=count)
    settings.load_profile(form)
    config.addinivalue_line("markers", "lengthy: takes a second or more, and runs only with --full")
    config.addinivalue_line("markers", "sampled(count): without --full, only so many of its variants run")
    config.addinivalue_line("markers", "fast: an example that needs no server or database; set by conftest")


def pytest_itemcollected(item):
    needs_more = (
        quick_forms.COSTLY_FIXTURES & set(item.fixturenames) or SERVER_IMPORTS & vars(item.module).keys()
    )
    may_ask = "request" in inspect.signature(item.obj).parameters  # For any fixture, while it runs.
    if not (needs_more or may_ask or is_hypothesis_test(item.obj) or item.get_closest_marker("slow")):
        item.add_marker("fast")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Ahead of `-k`, so that the quick form does not depend on what else is chosen."""
    if not config.getoption("full"):
        left_out = set(quick_forms.left_out(items))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays to the end, so the garbage collector need not walk it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # As in `signaldb serve`.
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish():
    gc.freeze()  # Or pytest would walk all that the servers have built, five times over, as it exits.


@pytest.fixture(scope="session", autouse=True)
def _sealed_webhooks():
    """Whatever URL a test gives a server in this process, it can reach only the tests' receivers."""
    from signaldb_writer.webhooks import exchange
    from support.webhooks import SEALED

    exchange.SYSTEM = SEALED.network


@pytest.fixture(scope="session")
def postgres_url():
    if url := os.environ.get("SIGNALDB_TEST_POSTGRES_URL"):
        yield url
    else:
        with postgres.Cluster() as cluster:
            yield cluster.url


@pytest.fixture(params=quick_forms.ENGINES)
def engine(request):
    """A module whose subject is not the engine can override this to return "duckdb"."""
    return request.param


@pytest.fixture
def database_url(request, engine):
    """A database of the test's own, which has tables only beside `store`; None on DuckDB."""
    if engine == "duckdb":
        yield None
    else:
        template = request.getfixturevalue("_postgres_template") if "store" in request.fixturenames else None
        with postgres.database(request.getfixturevalue("postgres_url"), template) as url:
            yield url


@pytest.fixture(scope="session")
def _duckdb_template(tmp_path_factory):
    from signaldb_store import Store

    Store.open(data_dir=(folder := tmp_path_factory.mktemp("template"))).close()
    return folder


@pytest.fixture(scope="session")
def _postgres_template(tmp_path_factory, postgres_url):
    from signaldb_store import Store

    with postgres.database(postgres_url) as url:
        Store.open(data_dir=tmp_path_factory.mktemp("unused"), database_url=url).close()
        yield url


@pytest.fixture
def store(request, tmp_path, database_url):
    """An empty store of the test's own. Prefer `service.store` with `tenant`, which is quicker."""
    from signaldb_store import Store

    if not database_url:  # Copying the tables is quicker than migrating.
        shutil.copytree(request.getfixturevalue("_duckdb_template"), tmp_path / "data")
    opened = Store.open(data_dir=tmp_path / "data", database_url=database_url)
    yield opened
    opened.close()


@contextmanager
def _serving(request, data_dir, database_url):
    from signaldb_server import process
    from signaldb_server.settings import Settings
    from support.model_provider import PROVIDER
    from support.tenant import ADMIN_KEY

    ports = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0}
    with ExitStack() as stack:
        # In place of the real providers, which no test may reach.
        live = {"endpoints": [f"mock={stack.enter_context(PROVIDER.serving())}"]}
        settings = Settings(
            data_dir=data_dir, database_url=database_url, admin_key=ADMIN_KEY, live=live, **ports
        )
        with pytest.MonkeyPatch.context() as patch:
            full = request.config.getoption("full")
            patch.setattr(process, "shared_jobs", lambda *given: quick_forms.shared_jobs(*given, full=full))
            server = stack.enter_context(process.Server(settings))
        yield server


@pytest.fixture(scope="session")
def duckdb_service(request, tmp_path_factory):
    with _serving(request, tmp_path_factory.mktemp("duckdb"), None) as server:
        # On a few rows more threads only cost. The `store` fixture and other servers keep theirs.
        with server.store.database.write() as connection:
            connection.exec_driver_sql("SET threads = 1")
        yield server


@pytest.fixture(scope="session")
def postgres_service(request, tmp_path_factory, postgres_url):
    with (
        postgres.database(postgres_url) as url,
        _serving(request, tmp_path_factory.mktemp("postgres"), url) as server,
    ):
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
