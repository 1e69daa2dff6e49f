import pytest

from cli.conftest import bare_cli  # noqa: F401
from harness.conftest import _apart, cli  # noqa: F401
from support.decisions.routes import User
from support.mcp_clients import over_http


@pytest.fixture
def user(cli, tenant):  # noqa: F811
    with over_http(tenant.server.api_url, tenant.key) as session:
        yield User(cli, tenant, session)
