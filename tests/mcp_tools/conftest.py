import pytest

from support.mcp_clients import over_http


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture
def agent(tenant):
    with over_http(tenant.server.api_url, tenant.key) as session:
        yield session
