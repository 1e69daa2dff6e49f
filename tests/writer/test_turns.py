"""Tenants take turns for commits, and share the backlog."""

import random
from contextlib import contextmanager

import pytest

from signaldb_core.access import DatasetKey
from signaldb_core.errors import Unavailable
from signaldb_ingest.pipeline import for_writer
from signaldb_store import WalPosition
from signaldb_writer.backlog import Backlog, Logged
from signaldb_writer.jobs import log_upkeep
from signaldb_writer.wal import log
from signaldb_writer.wal.log import LogLocation
from signaldb_writer.wal.segment import segment_paths
from support.batches import new_caller
from support.servers import eventually, stored_cases
from support.writers import batch_of, commits_failing, leave_in_log, metric, writing

MIB = 1 << 20


@pytest.fixture
def neighbour(store):
    return new_caller(store)[1].dataset_key


def add(queues, tenant, size):
    queues.reserve(tenant, size)
    queues.note_logged([Logged(DatasetKey(tenant, tenant), LogLocation(queues.logged + 1, 0, size), 1)])


def test_a_small_tenant_waits_for_one_short_commit_however_many_others_flood():
    queues, served = Backlog(WalPosition("log", 0), logged=0, limit=1 << 40), []
    for tenant in [1, 2, 3] * 20:
        add(queues, tenant, 4 * MIB)
    for _ in range(8):
        turn = queues.next_turn(0)
        if 9 not in turn.by_tenant:
            add(queues, 9, 100)
        queues.note_stored(turn)
        served += [(tenant, len(own)) for tenant, own in turn.by_tenant.items()]
    assert served == [(1, 2), (9, 1), (2, 2), (9, 1), (3, 2), (9, 1), (1, 2), (9, 1)]


@pytest.mark.parametrize("seed", range(5))
def test_the_position_always_tells_exactly_which_batches_are_stored(seed):
    chance, queues = random.Random(seed), Backlog(WalPosition("log", 0), logged=0, limit=1 << 40)
    owners, stored = [], set()
    while len(owners) < 200 or queues.batches:
        for _ in range(chance.randint(1, 9) * (len(owners) < 200)):
            owners.append(chance.randint(1, 4))
            add(queues, owners[-1], chance.choice([10, 10, 3 * MIB]))
        turn = queues.next_turn(0)
        if chance.random() < 0.2:
            queues.split(turn)
            continue
        taken = {location.sequence for location in turn.locations}
        assert stored.isdisjoint(taken)
        queues.note_stored(turn)
        stored |= taken
        assert stored == {at for at, tenant in enumerate(owners, 1) if at <= queues.position.of(tenant)}
    assert queues.position == WalPosition("log", len(owners))


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_tenant_over_its_share_is_refused_and_its_neighbour_is_not(store, dataset_key, neighbour, tmp_path):
    with writing(store, tmp_path, max_backlog_bytes=1_000_000) as writer, commits_failing(store):
        flood = [
            writer.submit(for_writer(batch_of(dataset_key, str(n), explanation="x" * 100_000)))
            for n in range(12)
        ]
        refusals = [future.exception() for future in flood]
        writer.submit(for_writer(batch_of(neighbour, "a", explanation="x" * 100_000))).result()
    assert refusals[:8] == [None] * 8
    assert all(
        "its share" in str(each) and (each.status, each.retry_after) == (503, 2) for each in refusals[8:]
    )
    assert len(stored_cases(store, dataset_key, "run")) == 8


@pytest.mark.lengthy
def test_a_deletion_holds_up_only_its_own_tenant_and_a_restart_stores_nothing_twice(
    store, dataset_key, neighbour, tmp_path
):
    duplicates = metric("duplicate_batches_total")
    with store.database.removing(dataset_key.tenant), writing(store, tmp_path, drain=0) as writer:
        for case_id in "ab":
            for key in (dataset_key, neighbour):
                writer.submit(for_writer(batch_of(key, case_id))).result()
            assert not writer.wait_until_stored(0, dataset_key)
            assert writer.wait_until_stored(30, neighbour)
        assert writer.trouble() is None
    assert store.commits.position(writer.wal_id) == WalPosition(writer.wal_id, 0, {neighbour.tenant: 4})
    with writing(store, tmp_path):
        pass
    assert stored_cases(store, dataset_key, "run") == stored_cases(store, neighbour, "run") == ["a", "b"]
    assert metric("duplicate_batches_total") == duplicates


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_batch_that_keeps_failing_holds_up_and_troubles_only_its_own_tenant(
    store, dataset_key, neighbour, tmp_path, monkeypatch
):
    real = store.commits.commit

    def commit(batches, position):
        if any(batch.dataset_key == dataset_key for batch in batches):
            raise Unavailable("it failed") from MemoryError()
        return real(batches, position)

    leave_in_log(store, tmp_path, [batch_of(dataset_key, "a"), batch_of(neighbour, "b")])
    monkeypatch.setattr(store.commits, "commit", commit)
    with writing(store, tmp_path) as writer:
        assert writer.wait_until_stored(30, neighbour)
        assert eventually(lambda: writer.trouble(dataset_key)) == "the store is out of memory"
        assert writer.trouble(neighbour) is None
        monkeypatch.undo()
        assert writer.wait_until_stored(30)
        assert writer.trouble() is None


@pytest.mark.parametrize("engine", ["postgres"])
class TestStoredLog:
    @pytest.fixture(autouse=True)
    def quick(self, monkeypatch):
        monkeypatch.setattr(log, "SEGMENT_BYTES", 100)
        monkeypatch.setattr(log_upkeep, "EVERY_SECONDS", 0.01)

    @contextmanager
    def stored(self, store, dataset_key, folder, **settings):
        with writing(store, folder, **settings) as writer:
            for case_id in "abc":
                writer.submit(for_writer(batch_of(dataset_key, case_id))).result()
            assert writer.wait_until_stored(30)
            yield writer

    def test_it_is_replayed_when_the_store_goes_back(self, store, dataset_key, tmp_path):
        with self.stored(store, dataset_key, tmp_path) as writer:
            passes = metric("chore_step_seconds_count", chore="trim_log")
            eventually(lambda: metric("chore_step_seconds_count", chore="trim_log") > passes + 2)
            with store.database.write() as connection:
                connection.exec_driver_sql(
                    "DELETE FROM results; DELETE FROM runs; DELETE FROM ingests; DELETE FROM wal_positions"
                )
            assert writer.wait_until_stored(30, dataset_key)
            assert stored_cases(store, dataset_key, "run") == list("abc")

    @pytest.mark.lengthy
    @pytest.mark.parametrize(
        ("setting", "early"), [({"keep_stored_log": "50ms"}, False), ({"max_stored_log_bytes": 0}, True)]
    )
    def test_it_goes_after_its_time_or_for_room(self, store, dataset_key, tmp_path, setting, early):
        trims = metric("wal_early_trims_total")
        with self.stored(store, dataset_key, tmp_path, **setting):
            eventually(lambda: len(segment_paths(tmp_path / "wal")) == 1)
        assert (metric("wal_early_trims_total") > trims) == early
