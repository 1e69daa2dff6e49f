"""Two acceptors, two writers and a query service, each a process, on a Postgres of their own."""

import random
import time
from contextlib import ExitStack, closing

import httpx
import pytest

from signaldb_store import Authenticator, Store
from support import postgres
from support.servers import CLUSTER_KEY, Sender, ServerProcess, await_progress, stored_cases


@pytest.mark.slow
def test_senders_end_with_what_they_sent_though_each_process_and_the_database_is_killed(tmp_path):
    with ExitStack() as stack:
        database = stack.enter_context(postgres.Cluster(durable=True))
        ports = [postgres.free_port() for _ in range(2)]
        shared = {
            "database_url": database.url,
            "cluster_key": CLUSTER_KEY,
            "writer_urls": ",".join(f"grpc://127.0.0.1:{port}" for port in ports),
        }

        def process(role, number, **settings):
            name = tmp_path / f"{role}-{number}"
            made = ServerProcess(
                name.with_suffix(".log"), "--role", role, data_dir=name, **shared, **settings
            )
            return stack.enter_context(made)

        writers = [process("writer", n, writer_port=port) for n, port in enumerate(ports)]
        acceptors, query = [process("acceptor", n) for n in range(2)], process("query", 0)
        everything = [*acceptors, *writers, query]
        for each in everything:  # All at once, on an empty database, as an orchestrator does.
            each.launch()
        for each in everything:
            each.await_ready()
        senders = [
            Sender(f"run-{n}", query.key, acceptors, random.Random(n), over_grpc=n % 2) for n in range(4)
        ]

        def under_load():
            time.sleep(1)
            await_progress(senders)

        for each in everything:
            under_load()
            each.kill()
            under_load()  # The others carry on without it.
            each.start()
        for mode in ("fast", "immediate"):
            under_load()
            database.stop(mode)
            for _ in range(12):  # For longer than a verified key stays fresh.
                under_load()
            database.start()
        under_load()
        for sender in senders:
            sender.finish()

        headers = {"Authorization": f"Bearer {query.key}"}
        api = stack.enter_context(httpx.Client(base_url=query.addresses["API"], headers=headers, timeout=60))
        for sender in senders:
            api.post("/api/v1/evals/run/close", params={"id": sender.run_id}).raise_for_status()
        listed = {run["run_id"]: run["results"] for run in api.get("/api/v1/evals/runs").json()["runs"]}
        assert listed == {sender.run_id: len(sender.acknowledged) for sender in senders}
        assert [each.stop() for each in everything] == [0] * 5

        with closing(Store.open(data_dir=tmp_path, database_url=database.url)) as store:
            dataset_key = (
                Authenticator(store.accounts).authenticate(f"Bearer {query.key}", None, None).dataset_key
            )
            for sender in senders:
                assert stored_cases(store, dataset_key, sender.run_id) == sender.acknowledged
            assert store.commits.open_wals() == set()
        print({"results": sum(listed.values()), "retries": sum(sender.retries for sender in senders)})
