import gc
from collections import Counter
from contextlib import contextmanager

import pytest

from support.scenario import put_both
from support.visitor import Visitor

PAIR = {"baseline": "old", "candidate": "new"}


@pytest.fixture
def engine():
    return "duckdb"


@contextmanager
def in_cycles():
    """Gives the types of what only the garbage collector could free."""
    found = Counter()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield found
        gc.collect()
        found.update(map(type, gc.garbage))
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.lengthy
def test_a_read_frees_its_runs_without_the_garbage_collector(tenant):
    """Full collections are rare in a server, and two large runs take 50 MB."""
    put_both(tenant)
    visitor = Visitor(tenant.server.api_url, tenant.key)
    with in_cycles() as found:
        tenant.get("/evals/compare", **PAIR, tools=True)
        tenant.get("/evals/cases", run="new", baseline="old")
        tenant.get("/evals/case", run="new", baseline="old", case="refund")
        tenant.http.post("/evals/gate", json=PAIR).raise_for_status()
        visitor.get("/evals/compare", **PAIR)
        visitor.get("/evals/run", id="new")
    holders = ("signaldb_core.compare", "signaldb_core.scoring", "signaldb_query.operations.comparisons")
    assert [kind for kind in found if kind.__module__.startswith(holders)] == []
