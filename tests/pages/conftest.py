import pytest

from support.visitor import Visitor


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture
def visitor(tenant):
    made = Visitor(tenant.server.api_url, tenant.key)
    yield made
    made.http.close()


@pytest.fixture
def browser(chromium, tenant):
    """Signed in, and on Runs."""
    from support.browser import Browser

    made = Browser(chromium, tenant.server.api_url)
    made.sign_in(tenant.key, "/evals/runs")
    yield made
    made.context.close()


@pytest.fixture(scope="module")
def chromium():
    """Not for the whole session, as Playwright's event loop would clash with other tests' own."""
    from playwright.sync_api import expect, sync_playwright

    from support.browser import launch

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, launch(playwright) as launched:
        yield launched
