import functools

import pytest

from cli.conftest import bare_cli  # noqa: F401
from harness.conftest import _apart, cli  # noqa: F401
from signaldb_cli import main
from support.decisions.routes import User
from support.mcp_clients import over_http

_commands = functools.cache(main.root)


@pytest.fixture(autouse=True)
def _commands_set_up_once(monkeypatch):
    """Setting them up takes about as long as a gate does."""
    monkeypatch.setattr(main, "root", _commands)


@pytest.fixture
def user(cli, tenant):  # noqa: F811
    with over_http(tenant.server.api_url, tenant.key) as session:
        yield User(cli, tenant, session)
