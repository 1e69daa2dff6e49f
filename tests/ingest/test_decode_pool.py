"""The decode pool gives what the server would, and losing it loses nothing."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from signaldb_core.access import DatasetKey
from signaldb_ingest import decode_pool, read_export
from signaldb_ingest.codec import decode, encoded
from support.golden import ask
from support.servers import ServerProcess, eventually, export, post

WHOSE = {"signal": "logs", "is_json": False, "dataset_key": DatasetKey(1, 2), "arrived_ns": 3}
BODY = export("run", [f"größe-{number}" for number in range(100)], explanation="a\0b") + export(
    "run", ["x" * 300]
)
ANSWER = encoded(read_export(BODY, **WHOSE).batch), 1


@pytest.fixture
def decoder():
    with closing(decode_pool.DecodePool()) as made:
        yield made


def first_answer(decoder):
    return eventually(lambda: decoder.read(lambda: BODY, **WHOSE))


def test_it_gives_the_same_export_and_leaves_a_bad_body_to_the_caller(decoder):
    assert decoder.read(lambda: BODY, **WHOSE) is None
    assert decoder.process is None  # One export is no load.
    assert first_answer(decoder) == ANSWER
    assert decoder.read(lambda: BODY[:-1], **WHOSE) is None
    assert decoder.read(lambda: BODY, **WHOSE) == ANSWER


def test_senders_at_once_each_get_their_own_answer_and_bad_bodies_use_up_no_pipe(decoder):
    first_answer(decoder)
    for _ in range(decode_pool.PIPES):
        with pytest.raises(ZeroDivisionError):
            decoder.read(lambda: 1 / 0, **WHOSE)
        assert decoder.read(lambda: None, **WHOSE) is None

    def tenant_of(number):
        answer = decoder.read(lambda: BODY, **WHOSE | {"dataset_key": DatasetKey(number, 1)})
        return decode(answer[0].payload).dataset_key.tenant

    with ThreadPoolExecutor(decode_pool.PIPES) as pool:
        assert list(pool.map(tenant_of, range(40))) == list(range(40))


@pytest.mark.parametrize("copies", [1, 20_000], ids=["while it decodes", "before it has read"])
def test_one_that_hangs_is_replaced_and_its_late_answer_goes_to_nobody(decoder, monkeypatch, copies):
    monkeypatch.setattr(decode_pool, "ANSWER_SECONDS", 0.5)
    first_answer(decoder)
    hung = decoder.process.child
    psutil.Process(hung.pid).suspend()
    assert decoder.read(lambda: export("other", ["a" * 200]) * copies, **WHOSE) is None
    assert hung.poll() is not None
    assert first_answer(decoder) == ANSWER


def test_a_server_stores_all_while_its_worker_is_killed_and_leaves_none_behind(tmp_path):
    with ServerProcess(tmp_path / "log", data_dir=tmp_path / "data") as server, ThreadPoolExecutor(3) as pool:
        own, sent = psutil.Process(server.start().process.pid), []

        def send_more():
            bodies = [export("run", [f"{len(sent) + n}-{case}" for case in range(300)]) for n in range(3)]
            assert len(bodies[0]) > decode_pool.MIN_BYTES
            sent.extend(pool.map(lambda body: post(server.addresses["OTLP/HTTP"], server.key, body), bodies))
            return own.children()

        (first,) = eventually(send_more)
        eventually(lambda: send_more() and first.io_counters().write_chars > 200_000)
        first.kill()
        (second,) = eventually(lambda: [each for each in send_more() if each.pid != first.pid])
        assert {answer.status_code for answer in sent} == {200}
        comparison = ("GET", "/evals/cases", {"run": "run", "limit": 1})
        assert ask(server.addresses["API"], server.key, comparison)["total_cases"] == 300 * len(sent)
        server.kill()
        eventually(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)
