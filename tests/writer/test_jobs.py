import threading
from contextlib import contextmanager

import pytest

from signaldb_core.access import DatasetKey
from signaldb_ingest.pipeline import for_writer
from signaldb_writer.jobs import runner
from signaldb_writer.jobs.job import Job, LocalJob
from support.servers import eventually
from support.writers import batch_of, metric, writing

A1, A2, B = DatasetKey(1, 11), DatasetKey(1, 12), DatasetKey(2, 21)


@pytest.fixture
def engine():
    return "duckdb"


@contextmanager
def running(store, *jobs):
    started = runner.JobRunner(store.database, jobs)
    try:
        yield started
    finally:
        started.stop()


def job(steps, *dataset_keys, name="job", **more):
    return Job(name=name, datasets=lambda: dataset_keys, every_seconds=3600, steps=steps, **more)


def test_tenants_take_turns_however_many_datasets_they_have(service):
    taken = []

    def steps(dataset_key):
        for _ in range(3):
            taken.append(dataset_key)
            yield

    with running(service.store, job(steps, A1, A2, B)):
        eventually(lambda: len(taken) == 9)
    assert taken == [A1, B, A2, B, A1, B, A2, A1, A2]


def test_a_stuck_job_holds_up_neither_commits_nor_a_job_that_they_wake(store, dataset_key, tmp_path):
    release, woken = threading.Event(), []
    stuck = job(lambda _: [release.wait(30)], dataset_key, name="stuck")
    follower = job(lambda key: [woken.append(store.runs.get(key, "run").results)], seconds_after_commit=0)
    with writing(store, tmp_path, jobs=[stuck, follower]) as writer:
        writer.submit(for_writer(batch_of(dataset_key, "a", "b"))).result()
        assert writer.wait_until_stored(30)
        assert eventually(lambda: woken) == [2]
        release.set()


def test_a_commit_during_a_pass_starts_another(service):
    entered, release, passes = threading.Event(), threading.Event(), []

    def steps(dataset_key):
        entered.set()
        yield release.wait(30)
        passes.append(dataset_key)

    with running(service.store, job(steps, B, seconds_after_commit=0)) as jobs:
        assert entered.wait(30)
        jobs.after_commit([B])
        release.set()
        eventually(lambda: passes == [B, B])


@pytest.mark.lengthy
def test_a_failure_is_counted_and_tried_again_and_spares_other_tenants(service, monkeypatch):
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0.01)
    done, broken = [], LocalJob("broken", 0.01, lambda: 1 / 0)
    halting = job(lambda key: [1 / (key.tenant - 1), done.append(key)], A1, B, name="halting")
    with running(service.store, broken, halting):
        eventually(lambda: min(metric("chore_failures_total", chore=n) for n in ("broken", "halting")) >= 2)
    assert done == [B]


@pytest.mark.parametrize("engine", ["postgres"])
def test_one_writer_at_a_time_takes_a_tenants_step(service, monkeypatch):
    monkeypatch.setattr(runner, "_LEASE_RETRY_SECONDS", 0.01)
    entered, release, second = threading.Event(), threading.Event(), []
    with running(service.store, job(lambda _: [entered.set(), release.wait(30)], A1)):
        assert entered.wait(30)
        with running(service.store, job(lambda key: [second.append(key)], A1, B)):
            assert eventually(lambda: second) == [B]
            release.set()
            eventually(lambda: second == [B, A1])
