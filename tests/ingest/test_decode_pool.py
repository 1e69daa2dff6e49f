"""The decode pool gives what the server would, and losing a worker loses nothing."""

import gzip
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from signaldb_core.access import SERVER, DatasetKey, Principal
from signaldb_core.errors import BadData
from signaldb_ingest import decode_pool
from signaldb_ingest.codec import decode
from signaldb_ingest.pipeline import Export, prepare_export
from support.golden import ask
from support.servers import ServerProcess, eventually, export, post

LIMIT = 16 << 20
SENDER = Principal(
    actor=SERVER, dataset_key=DatasetKey(1, 2), tenant_id="t", dataset_id="d", scopes=frozenset()
)
BODY = export("run", [f"größe-{n}" for n in range(200)], explanation="a\0b") + export("run", ["x" * 300])
EXPORT = Export(principal=SENDER, signal="logs", body=BODY)
ANSWER = prepare_export(EXPORT, LIMIT)
OTHERS = []  # The workers of servers that other tests left running in this process.


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setitem(globals(), "OTHERS", workers())
    with closing(decode_pool.DecodePool(2, LIMIT)) as made:
        yield made
    assert workers() == []


def workers(server=None):
    found = []
    for child in psutil.Process(server).children():
        with suppress(psutil.NoSuchProcess):
            found += [child] if "--multiprocessing-fork" in child.cmdline() and child not in OTHERS else []
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def first_answer(pool):
    return eventually(lambda: pool.prepare(EXPORT))


@pytest.mark.lengthy
def test_it_starts_only_under_load_and_gives_the_same_batch_or_refusal(pool):
    assert pool.prepare(EXPORT) is None
    assert workers() == []
    assert first_answer(pool) == ANSWER
    assert ANSWER.rejected == 1
    assert pool.prepare(replace(EXPORT, body=gzip.compress(BODY, 0), encoding="gzip")) == ANSWER
    assert pool.prepare(replace(EXPORT, body=gzip.compress(bytes(LIMIT + 1)), encoding="gzip")) is None
    assert pool.prepare(replace(EXPORT, principal=replace(SENDER, processors=("any",)))) is None
    with pytest.raises(BadData) as here:
        prepare_export(replace(EXPORT, body=BODY[:-1]), LIMIT)
    for _ in range(2 * decode_pool.EXPORTS_PER_WORKER):  # None of them uses up a slot.
        with pytest.raises(BadData) as there:
            pool.prepare(replace(EXPORT, body=BODY[:-1]))
        assert str(there.value) == str(here.value)
    assert pool.prepare(EXPORT) == ANSWER


@pytest.mark.lengthy
def test_senders_at_once_each_get_their_own_answer(pool):
    first_answer(pool)
    eventually(lambda: len(pool._ready) == 2)

    def tenant_of(number):
        sent = replace(EXPORT, principal=replace(SENDER, dataset_key=DatasetKey(number, 1)))
        return decode(pool.prepare(sent).payload).dataset_key.tenant

    with ThreadPoolExecutor(2 * decode_pool.EXPORTS_PER_WORKER) as senders:
        assert list(senders.map(tenant_of, range(40))) == list(range(40))
    assert len(workers()) == 2


@pytest.mark.lengthy
@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("copies", "answer"),
    [(1, b""), (100, b""), (1, struct.pack("!i", 1000) + b"half")],
    ids=["while it decodes", "before it has read", "while it answers"],
)
def test_one_that_hangs_is_replaced_and_its_late_answer_goes_to_nobody(pool, monkeypatch, copies, answer):
    first_answer(pool)
    eventually(lambda: len(pool._ready) == 2)
    for worker in (hung := workers()):
        worker.suspend()
    for worker in pool._ready if answer else ():
        # Written to, this is the other end of its pipe.
        Path(f"/proc/self/fd/{worker._answers.fileno()}").write_bytes(answer)
    with monkeypatch.context() as patch:
        patch.setattr(decode_pool, "ANSWER_SECONDS", 0.1)
        assert pool.prepare(replace(EXPORT, body=export("other", ["a" * 200] * 100) * copies)) is None
    eventually(lambda: all(map(has_ended, hung)))
    assert first_answer(pool) == ANSWER


@pytest.mark.lengthy
def test_it_ends_when_idle_and_starts_again(pool, monkeypatch):
    monkeypatch.setattr(decode_pool, "IDLE_SECONDS", 1)
    first_answer(pool)
    eventually(lambda: not workers())
    assert first_answer(pool) == ANSWER


def test_a_system_that_cannot_run_it_is_told_of_once(pool, monkeypatch, caplog):
    def refuse(*_):
        raise OSError("too many processes")

    monkeypatch.setattr(decode_pool, "DecodeWorker", refuse)
    eventually(lambda: pool.prepare(EXPORT) or caplog.messages)
    assert not any(pool.prepare(EXPORT) for _ in range(3 * decode_pool.START_AFTER_EXPORTS))
    assert ["too many processes" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("cores", "files", "count"),
    [
        (1, {}, 0),
        (2, {}, 1),
        (64, {"cpu.max": "max 100000", "memory.max": "max"}, 3),
        (64, {"cpu.max": "100000 100000"}, 0),
        (64, {"cpu.max": "250000 100000"}, 2),
        (64, {"memory.max": 2 << 30}, 2),
        (64, {"memory.max": 512 << 20}, 0),
        (64, {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 1),
        (3, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 2),
        (64, {"memory/memory.limit_in_bytes": 1 << 30}, 1),
    ],
)
def test_it_is_sized_by_the_cores_within_a_containers_limits(tmp_path, monkeypatch, cores, files, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert decode_pool.worker_count(tmp_path) == count


@pytest.mark.lengthy
@pytest.mark.skipif(not decode_pool.worker_count(), reason="this machine has no core for a worker")
@pytest.mark.parametrize("ending", ["kill", pytest.param("stop", marks=pytest.mark.slow)])
def test_a_server_stores_all_while_a_worker_is_killed_and_leaves_none_behind(tmp_path, ending):
    with ServerProcess(tmp_path / "log", data_dir=tmp_path / "data") as server, ThreadPoolExecutor(3) as pool:
        own, sent = server.start().process.pid, []

        def send_more():
            bodies = [export("run", [f"{len(sent) + n}-{case}" for case in range(300)]) for n in range(3)]
            assert len(bodies[0]) > decode_pool.MIN_BYTES
            sent.extend(pool.map(lambda body: post(server.addresses["OTLP/HTTP"], server.key, body), bodies))
            return workers(own)

        first, *_ = before = eventually(send_more)
        eventually(lambda: send_more() and first.io_counters().write_chars > 200_000)
        first.kill()
        eventually(lambda: [each for each in send_more() if each not in before] and has_ended(first))
        assert {answer.status_code for answer in sent} == {200}
        comparison = ("GET", "/evals/cases", {"run": "run", "limit": 1})
        assert ask(server.addresses["API"], server.key, comparison)["total_cases"] == 300 * len(sent)
        children = psutil.Process(own).children()
        getattr(server, ending)()
        eventually(lambda: all(map(has_ended, children)))
    if ending == "stop":
        assert server.process.returncode == 0
        assert "leaked" not in server.log_path.read_text()
