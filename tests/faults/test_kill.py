"""`kill -9` under load. SIGNALDB_TEST_KILL_ROUNDS sets the length of the slow run."""

import os
import random
import time
from contextlib import closing

import httpx
import pytest

from signaldb_store import Authenticator, Store
from support.quick_forms import examples
from support.servers import Sender, ServerProcess, await_progress, stored_cases

LONG = int(os.environ.get("SIGNALDB_TEST_KILL_ROUNDS", 200))
ROUNDS_A_RUN = 10  # Each round recounts the growing runs, so endless ones would slow it to a crawl.


@pytest.mark.parametrize("rounds", [examples(2), pytest.param(LONG, marks=pytest.mark.slow, id="long")])
def test_every_acknowledged_result_is_there_exactly_once(tmp_path, database_url, rounds):
    chance, where = random.Random(rounds), {"data_dir": tmp_path / "data", "database_url": database_url}
    with ServerProcess(tmp_path / "log", writer__commit_interval="100ms", **where) as server:
        server.start()
        senders = []
        for number in range(rounds):
            if number % ROUNDS_A_RUN == 0:
                for sender in senders[-3:]:
                    sender.finish()
                senders += [
                    Sender(f"run-{n}", server.key, [server], random.Random(n), over_grpc=n % 3 == 0)
                    for n in range(len(senders), len(senders) + 3)
                ]
            await_progress(senders[-3:])
            time.sleep(chance.uniform(0, 0.5))
            # Listing fills the read model, which the next commits must then make stale.
            listed(server)
            time.sleep(chance.uniform(0, 0.2))
            server.kill()
            if rounds > 2 and chance.random() < 0.2:  # Also while it starts and replays.
                server.launch()
                time.sleep(chance.uniform(0.5, 3))
                server.kill()
            server.start()
        for sender in senders:
            sender.finish()
            assert sender.retries
        for sender in senders:
            close = f"{server.addresses['API']}/api/v1/evals/run/close"
            httpx.post(close, params={"id": sender.run_id}, **as_owner(server)).raise_for_status()
        assert listed(server) == {sender.run_id: len(sender.acknowledged) for sender in senders}
        assert server.stop() == 0

    with closing(Store.open(**where)) as store:
        dataset_key = (
            Authenticator(store.accounts).authenticate(f"Bearer {server.key}", None, None).dataset_key
        )
        for sender in senders:
            assert stored_cases(store, dataset_key, sender.run_id) == sender.acknowledged


def as_owner(server):
    return {"headers": {"Authorization": f"Bearer {server.key}"}, "timeout": 60, "verify": False}


def listed(server):
    answer = httpx.get(f"{server.addresses['API']}/api/v1/evals/runs?limit=500", **as_owner(server))
    return {run["run_id"]: run["results"] for run in answer.raise_for_status().json()["runs"]}
