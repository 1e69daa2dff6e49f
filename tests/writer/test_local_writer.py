import threading
import time
import tracemalloc
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pyarrow as pa
import pytest

from signaldb_core.errors import CannotStart, Unavailable
from signaldb_core.times import HOUR
from signaldb_ingest.pipeline import for_writer
from signaldb_store import Store
from signaldb_writer import backlog, disk, local
from signaldb_writer.wal import log
from signaldb_writer.wal.segment import HEADER_SIZE, segment_paths
from support.batches import new_caller
from support.servers import eventually, stored_cases
from support.writers import batch_of, commits_failing, leave_in_log, metric, writing

both_engines = pytest.mark.parametrize("engine", ["duckdb", "postgres"])


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture
def slow_sync(monkeypatch):
    """Once `hold()` is called, an fsync waits until `release` is set."""

    class SlowSync:
        entered, release = threading.Event(), threading.Event()

        def hold(self):
            real = disk.sync
            monkeypatch.setattr(
                disk, "sync", lambda fd: (self.entered.set(), self.release.wait(30), real(fd))
            )

    return SlowSync()


def test_a_batch_is_stored_soon_without_anyone_asking(store, dataset_key, tmp_path):
    with writing(store, tmp_path, commit_interval="20ms") as writer:
        writer.submit(for_writer(batch_of(dataset_key, "a"))).result()
        assert eventually(lambda: stored_cases(store, dataset_key, "run")) == ["a"]


def test_batches_share_a_transaction_and_a_reader_does_not_wait_out_the_interval(
    store, dataset_key, tmp_path
):
    commits = metric("commit_seconds_count")
    with writing(store, tmp_path, commit_interval="1h") as writer:
        for case_id in "abcdef":
            writer.submit(for_writer(batch_of(dataset_key, case_id))).result()
        assert metric("wal_backlog_batches") == 6
        assert writer.wait_until_stored(30)
        assert stored_cases(store, dataset_key, "run") == list("abcdef")
        assert metric("commit_seconds_count") == commits + 1
        assert metric("wal_backlog_batches") == metric("wal_backlog_bytes") == 0


def test_nothing_is_acknowledged_before_its_fsync_and_waiters_share_the_next(
    store, dataset_key, tmp_path, slow_sync
):
    with writing(store, tmp_path, commit_interval="1h") as writer:
        syncs = metric("wal_fsync_seconds_count")
        slow_sync.hold()
        waiting = [writer.submit(for_writer(batch_of(dataset_key, "first")))]
        assert slow_sync.entered.wait(30)
        waiting += [writer.submit(for_writer(batch_of(dataset_key, str(n)))) for n in range(20)]
        assert not any(future.done() or future.cancel() for future in waiting)
        slow_sync.release.set()
        assert [future.result() for future in waiting] == [None] * 21
        assert metric("wal_fsync_seconds_count") == syncs + 2


def test_a_stalled_disk_refuses_batches_rather_than_hoarding_them(
    store, dataset_key, tmp_path, slow_sync, monkeypatch
):
    monkeypatch.setattr(local, "_MAX_QUEUED_BYTES", 1)
    with writing(store, tmp_path) as writer:
        slow_sync.hold()
        writer.submit(for_writer(batch_of(dataset_key, "a")))
        assert slow_sync.entered.wait(30)
        writer.submit(for_writer(batch_of(dataset_key, "b")))
        refused = writer.submit(for_writer(batch_of(dataset_key, "c"))).exception(0)
        slow_sync.release.set()
    assert "not keeping up" in str(refused)
    assert stored_cases(store, dataset_key, "run") == ["a", "b"]


@both_engines
def test_a_resend_is_stored_once_even_across_a_restart(store, dataset_key, tmp_path):
    batch, duplicates = batch_of(dataset_key, "a"), metric("duplicate_batches_total")
    leave_in_log(store, tmp_path, [batch, batch])
    assert stored_cases(store, dataset_key, "run") == []
    for _ in range(2):
        with writing(store, tmp_path) as writer:
            writer.submit(for_writer(batch)).result()
    assert stored_cases(store, dataset_key, "run") == ["a"]
    assert metric("duplicate_batches_total") == duplicates + 3


def test_a_commit_whose_answer_was_lost_is_not_doubled(store, dataset_key, tmp_path, monkeypatch):
    real, losses = store.commits.commit, [Unavailable("connection lost")]

    def commit(*arguments):
        duplicates = real(*arguments)
        if losses:
            raise losses.pop()
        return duplicates

    monkeypatch.setattr(store.commits, "commit", commit)
    with writing(store, tmp_path) as writer:
        writer.submit(for_writer(batch_of(dataset_key, "a"))).result()
    assert (stored_cases(store, dataset_key, "run"), losses) == (["a"], [])


def test_a_full_backlog_refuses_until_the_store_is_back_and_counts_what_a_restart_found(
    store, dataset_key, tmp_path
):
    def batch(case_id):
        return batch_of(dataset_key, case_id, explanation="x" * 100_000)

    leave_in_log(store, tmp_path, [batch("a")])
    with ExitStack() as running:
        with commits_failing(store):
            writer = running.enter_context(writing(store, tmp_path, max_backlog_bytes=250_000))
            writer.submit(for_writer(batch("b"))).result()
            with pytest.raises(Unavailable, match="backlog is full") as refusal:
                writer.submit(for_writer(batch("c"))).result()
            assert refusal.value.retry_after == 2
            assert not writer.wait_until_stored(0.05)
        assert writer.wait_until_stored(30)
        writer.submit(
            for_writer(batch_of(dataset_key, "d", explanation="larger than the backlog" * 20_000))
        ).result()
    assert stored_cases(store, dataset_key, "run") == ["a", "b", "d"]


@pytest.mark.lengthy
def test_while_the_store_is_down_the_backlog_is_on_disk_and_not_in_memory(
    store, dataset_key, tmp_path, monkeypatch
):
    monkeypatch.setattr(backlog, "COMMIT_BYTES", 1 << 20)
    monkeypatch.setattr(log, "SEGMENT_BYTES", 1 << 20)
    with writing(store, tmp_path) as writer:
        with commits_failing(store) as tried:
            tracemalloc.start()
            arrow_before = pa.total_allocated_bytes()
            for n in range(40):
                writer.submit(for_writer(batch_of(dataset_key, str(n), explanation="x" * 500_000))).result()
            assert tried.wait(30)
            held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - arrow_before
            tracemalloc.stop()
        assert held < 4 << 20
        monkeypatch.undo()
        assert writer.wait_until_stored(30)
        eventually(lambda: len(segment_paths(tmp_path / "wal")) == 1)
    assert len(stored_cases(store, dataset_key, "run")) == 40


def test_a_dataset_does_not_wait_for_the_batches_of_another(store, dataset_key, tmp_path):
    other = new_caller(store)[1].dataset_key
    with writing(store, tmp_path) as writer, commits_failing(store):
        writer.submit(for_writer(batch_of(other, "a"))).result()
        assert writer.wait_until_stored(0, dataset_key)
        assert not writer.wait_until_stored(0, other)


def test_after_a_restart_every_dataset_waits_for_the_replay(store, dataset_key, tmp_path):
    leave_in_log(store, tmp_path, [batch_of(dataset_key, "a")])
    with commits_failing(store), writing(store, tmp_path, drain=0) as writer:
        assert not writer.wait_until_stored(0, dataset_key)


@pytest.mark.lengthy
@both_engines
def test_a_drained_writer_leaves_an_empty_log_that_nobody_waits_for(store, dataset_key, tmp_path):
    wal_id = leave_in_log(store, tmp_path, [batch_of(dataset_key, "a")])
    assert store.commits.open_wals() == {wal_id}
    with writing(store, tmp_path, commit_interval="1h") as writer:
        writer.submit(for_writer(batch_of(dataset_key, "b")))
    assert stored_cases(store, dataset_key, "run") == ["a", "b"]
    assert store.commits.open_wals() == set()
    sizes = [path.stat().st_size for path in (tmp_path / "wal").iterdir()]
    assert (sizes == [HEADER_SIZE]) != store.database.is_server  # Postgres may yet fail over.
    with pytest.raises(Unavailable, match="stopping"):
        writer.submit(for_writer(batch_of(dataset_key, "late"))).result()


@pytest.mark.lengthy
def test_an_ingest_id_is_forgotten_after_the_window_but_not_while_its_resend_is_in_the_log(
    store, dataset_key, tmp_path
):
    batch = replace(batch_of(dataset_key, "a"), arrived_ns=time.time_ns() - 25 * HOUR)
    store.commits.commit([batch], None)
    with commits_failing(store), writing(store, tmp_path, drain=0, ingest_dedup_window="48h") as writer:
        writer.submit(for_writer(batch)).result()
    with writing(store, tmp_path):
        pass
    assert stored_cases(store, dataset_key, "run") == ["a"]
    with writing(store, tmp_path):
        eventually(lambda: store.ingests.status(dataset_key, batch.ingest_id).status == "pending")


@pytest.mark.lengthy
@both_engines
def test_a_resend_counts_once_however_long_the_writer_that_first_took_it_is_away(
    store, dataset_key, tmp_path
):
    @contextmanager
    def after_chores(name, **settings):
        passes = metric("chore_step_seconds_count", chore="forget_ingests")
        with writing(store, tmp_path / name, **settings) as writer:
            eventually(lambda: metric("chore_step_seconds_count", chore="forget_ingests") > passes)
            yield writer

    def forgets():
        with after_chores("other", ingest_dedup_window="1s"):
            return store.ingests.status(dataset_key, batch.ingest_id).status == "pending"

    with commits_failing(store), after_chores("away", drain=0) as writer:
        batch = batch_of(dataset_key, "a")
        writer.submit(for_writer(batch)).result()
    store.commits.commit([batch], None)  # Its answer was lost, so the acceptor tried the next writer.
    time.sleep(1.1)
    assert not forgets()
    with writing(store, tmp_path / "away"):
        pass
    assert stored_cases(store, dataset_key, "run") == ["a"]
    assert forgets()


@pytest.mark.lengthy
def test_batches_never_reach_another_store(store, dataset_key, tmp_path):
    leave_in_log(store, tmp_path, [batch_of(dataset_key, "a")])
    other = Store.open(data_dir=tmp_path / "other")
    with pytest.raises(CannotStart, match="belongs to another store"), writing(other, tmp_path):
        pass
    other.close()
