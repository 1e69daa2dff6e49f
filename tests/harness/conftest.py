import os

import pytest

from cli.conftest import bare_cli, engine  # noqa: F401
from signaldb_harness.models import pacing


@pytest.fixture(autouse=True)
def _apart(tmp_path, monkeypatch):
    """In a folder of its own, and with no key or address from the developer's shell."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        ours = name.startswith(("SIGNALDB_", "OPENAI_", "OTEL_")) and not name.startswith("SIGNALDB_TEST_")
        if ours or name.upper().endswith(("_API_KEY", "_PROXY")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_BACKOFF_SECONDS", 0.001)
    pacing._pacer.cache_clear()


@pytest.fixture
def cli(bare_cli, tenant, monkeypatch):  # noqa: F811
    for name, value in {**tenant.env, "SIGNALDB_OTLP_URL": tenant.server.otlp_http_url}.items():
        monkeypatch.setenv(name, value)
    return bare_cli
