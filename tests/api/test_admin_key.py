"""Guessing at the admin key."""

from dataclasses import replace

import anyio
import pytest
from starlette.datastructures import Headers

from signaldb_core.errors import RateLimited, Unauthorized
from signaldb_query.auth.api_keys import identify
from signaldb_query.operations.admin_key import MAX_GUESSES, WINDOW_SECONDS, AdminKeyCheck
from signaldb_query.operations.context import Service
from signaldb_store import Authenticator

pytestmark = pytest.mark.parametrize("engine", ["duckdb"])


@pytest.fixture
def bare(tenant):
    store = tenant.server.store
    return Service(
        store=store, writer=None, limiter=None, authenticator=Authenticator(store.accounts), admin_key=None
    )


def answer(service, key):
    try:
        principal = anyio.run(identify, service, Headers({"authorization": f"Bearer {key}"}))
    except (RateLimited, Unauthorized) as error:
        return error.status
    return principal.tenant_id if principal else "admin"


def test_over_the_limit_a_right_guess_at_a_short_key_looks_like_a_wrong_one(tenant, bare):
    now = [0.0]
    service = replace(bare, admin_key="hunter2", admin_key_check=AdminKeyCheck(lambda: now[0]))
    for n in range(MAX_GUESSES):
        assert [answer(service, key) for key in ("hunter2", f"guess-{n}")] == ["admin", 401]
    assert [answer(service, key) for key in ("hunter1", "hunter2", tenant.key)] == [429, 429, tenant.id]
    now[0] += WINDOW_SECONDS
    assert answer(service, "hunter2") == "admin"


@pytest.mark.parametrize(
    ("admin_key", "wrong"),
    [("hunter2", "one-mistyped-key"), ("hunter2", "sk-sdb-{:064x}"), ("0123456789abcdef" * 2, "guess-{}")],
)
def test_a_repeated_mistake_revoked_keys_and_guesses_at_a_long_key_lock_nobody_out(bare, admin_key, wrong):
    service = replace(bare, admin_key=admin_key)
    assert {answer(service, wrong.format(n)) for n in range(MAX_GUESSES + 2)} == {401}
    assert answer(service, admin_key) == "admin"
