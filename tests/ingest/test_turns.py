"""Who gets the next turn, who is refused, and that no turn is ever lost."""

import asyncio
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from signaldb_core.errors import RateLimited, Unavailable
from signaldb_ingest.admission import MemoryBudget
from signaldb_ingest.turns import Turns


def turns(at_once, each, wait_seconds=30, **more):
    def refusal(is_over_share):
        return (RateLimited if is_over_share else Unavailable)("no")

    return Turns(at_once=at_once, each=each, wait_seconds=wait_seconds, refusal=refusal, **more)


def order_of(lane, asked):
    """All ask before the first has finished. A request is written as its tenant's digit and its kind."""
    served = []

    async def request(name):
        async with lane.awaited(int(name[0]), name[1:]):
            served.append(name)
            await asyncio.sleep(0)

    async def everyone():
        await asyncio.gather(*map(request, asked.split()))

    asyncio.run(everyone())
    return " ".join(served)


def test_tenants_alternate_however_many_requests_each_has():
    assert order_of(turns(1, 1), "1 1 1 1 1 2 2 3") == "1 2 3 1 2 1 1 1"


def test_a_tenants_many_gates_do_not_hold_up_its_page():
    assert order_of(turns(1, 1), "1gate 1gate 1gate 1gate 1page") == "1gate 1gate 1page 1gate 1gate"


def test_a_flood_of_one_kind_runs_singly_and_leaves_its_tenant_a_turn():
    lane = turns(8, 2, wait_seconds=0, flood=2)
    with lane.taken(1, "gate") as first, lane.aside(first), lane.taken(1, "gate"):
        with pytest.raises(RateLimited), lane.taken(1, "gate"):
            pass
        with lane.taken(1, "page"):
            pass


def test_half_of_the_turns_are_kept_for_tenants_that_have_none():
    lane = turns(4, 3, wait_seconds=0)
    with ExitStack() as stack:
        for tenant in (1, 1, 2):
            stack.enter_context(lane.taken(tenant))
        for tenant in (1, 2):
            with pytest.raises(RateLimited):
                stack.enter_context(lane.taken(tenant))
        stack.enter_context(lane.taken(3))
        with pytest.raises(Unavailable):
            stack.enter_context(lane.taken(4))


def test_a_request_that_stands_aside_frees_its_turn_but_still_counts_as_open():
    lane = turns(1, 1, wait_seconds=0, max_open=2)
    with (
        lane.taken(1, "gate") as first,
        lane.aside(first),
        lane.taken(1, "gate") as second,
        lane.aside(second),
    ):
        with pytest.raises(RateLimited), lane.taken(1, "gate"):
            pass
        with lane.taken(1, "page"), pytest.raises(Unavailable), lane.taken(2):
            pass


def test_a_cancelled_request_leaves_its_place():
    lane = turns(1, 1)

    async def wait():
        async with lane.awaited(2):
            pytest.fail("it was cancelled")

    async def scenario():
        async with lane.awaited(1):
            waiting = asyncio.create_task(wait())
            await asyncio.sleep(0)
            waiting.cancel()
        await asyncio.wait([waiting])

    asyncio.run(scenario())
    assert order_of(lane, "3") == "3"


def test_threads_that_fail_give_up_and_stand_aside_keep_to_the_limits_and_lose_no_turn():
    lane, running, lock = turns(4, 2, wait_seconds=0.002), Counter(), threading.Lock()

    def work(tenant):
        with lock:
            running[tenant] += 1
            assert running[tenant] <= 2
            assert running.total() <= 4
        threading.Event().wait(0.0003)
        with lock:
            running[tenant] -= 1

    def request(seed):
        tenant = random.Random(seed).randrange(6)
        try:
            with lane.taken(tenant, str(seed % 2)) as turn:
                work(tenant)
                with lane.aside(turn):
                    if seed % 5 == 0:
                        raise Unavailable("its own failure")
                work(tenant)
        except (RateLimited, Unavailable):
            return False
        return True

    with ThreadPoolExecutor(16) as threads:
        assert any(list(threads.map(request, range(400))))
    with ExitStack() as stack:
        for tenant in range(4):
            stack.enter_context(lane.taken(tenant))


def test_two_tenants_that_take_all_the_memory_they_can_leave_room_for_a_third():
    budget = MemoryBudget(100)
    with ExitStack() as stack:
        held = Counter()
        for tenant in (1, 2) * 8:
            try:
                stack.enter_context(budget.lease(tenant))(100, 0)
                held[tenant] += 100
            except Unavailable:
                pass
        assert held == {1: 200, 2: 200}
        stack.enter_context(budget.lease(3))(100, 0)
