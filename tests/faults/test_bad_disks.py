"""A real writer and store over a disk that forgets, fails, fills or rots."""

import re
import shutil

import pytest

from signaldb_core.errors import CannotStart, Unavailable
from signaldb_ingest.pipeline import for_writer
from signaldb_writer.wal import log
from signaldb_writer.wal.salvage import salvage
from signaldb_writer.wal.segment import segment_paths
from support.disks import FillingDisk, ForgetfulDisk, fail_next_sync, flip_bit
from support.servers import eventually, stored_cases
from support.writers import batch_of, commits_failing, leave_in_log, writing


@pytest.fixture
def engine():
    return "duckdb"


def test_what_was_acknowledged_survives_a_power_cut(store, dataset_key, tmp_path, monkeypatch):
    root = tmp_path / "disk"
    root.mkdir()
    monkeypatch.setattr(log, "SEGMENT_BYTES", 3000)
    forgetful = ForgetfulDisk(monkeypatch, root)
    with commits_failing(store), writing(store, root, drain=0) as writer:
        for future in [writer.submit(for_writer(batch_of(dataset_key, case_id))) for case_id in "abcdef"]:
            future.result()
        writer.submit(for_writer(batch_of(dataset_key, "g"))).result()
        after = forgetful.after_power_loss(tmp_path / "after")
    monkeypatch.undo()
    with writing(store, after):
        pass
    assert stored_cases(store, dataset_key, "run") == list("abcdefg")


def test_a_failed_fsync_is_never_acknowledged_and_a_restart_recovers(
    store, dataset_key, tmp_path, monkeypatch
):
    doubtful = batch_of(dataset_key, "b")
    with writing(store, tmp_path) as writer:
        writer.submit(for_writer(batch_of(dataset_key, "a"))).result()
        fail_next_sync(monkeypatch)
        for _ in range(2):
            with pytest.raises(Unavailable, match="log has failed"):
                writer.submit(for_writer(doubtful)).result()
        assert "check the disk" in writer.failure
    assert stored_cases(store, dataset_key, "run") == ["a"]
    with writing(store, tmp_path) as writer:
        writer.submit(for_writer(doubtful)).result()
    assert stored_cases(store, dataset_key, "run") == ["a", "b"]


def test_a_full_disk_refuses_batches_and_takes_them_once_there_is_room(
    store, dataset_key, tmp_path, monkeypatch
):
    with commits_failing(store), writing(store, tmp_path, drain=0) as writer:
        writer.submit(for_writer(batch_of(dataset_key, "a"))).result()
        filling = FillingDisk(monkeypatch, room=100)
        with pytest.raises(Unavailable, match="No space left"):
            writer.submit(for_writer(batch_of(dataset_key, "refused"))).result()
        filling.room = 1 << 20
        writer.submit(for_writer(batch_of(dataset_key, "b"))).result()
    with writing(store, tmp_path):
        pass
    assert stored_cases(store, dataset_key, "run") == ["a", "b"]


def test_batches_are_refused_before_the_disk_is_full(store, dataset_key, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    with writing(store, tmp_path, min_free_disk_bytes="10MB") as writer:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10_000_000))
        for _ in range(2):
            with pytest.raises(Unavailable, match="min_free_disk_bytes"):
                writer.submit(for_writer(batch_of(dataset_key, "refused"))).result()
        monkeypatch.undo()
        writer.submit(for_writer(batch_of(dataset_key, "a"))).result()
    assert stored_cases(store, dataset_key, "run") == ["a"]


def test_damage_under_a_running_writer_stops_it_without_skipping_a_batch(store, dataset_key, tmp_path):
    with writing(store, tmp_path, commit_interval="1h", drain=0) as writer:
        writer.submit(for_writer(batch_of(dataset_key, "a"))).result()
        flip_bit(segment_paths(tmp_path / "wal")[0], 200)
        assert not writer.wait_until_stored(0.05)
        assert "bad checksum at byte 56" in eventually(lambda: writer.failure)
    assert store.commits.open_wals() == {writer.wal_id}


def _flip_in(text):
    def harm(paths):
        path = next(path for path in paths if text in path.read_bytes())
        flip_bit(path, path.read_bytes().index(text))

    return harm


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (_flip_in(b"case-3"), [3]),
        (_flip_in(b"case-6"), [6]),
        (lambda paths: paths[1].unlink(), [3, 4]),
        (lambda paths: paths[0].unlink(), [1, 2]),
        (lambda paths: paths[1].write_bytes(b""), [3, 4]),
        (lambda paths: [flip_bit(path, 20) for path in paths], []),
    ],
    ids=["mid-file", "last record", "missing file", "missing first file", "emptied file", "every header"],
)
def test_a_salvage_keeps_every_batch_that_survives(store, dataset_key, tmp_path, monkeypatch, harm, lost):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 15_000)
    leave_in_log(
        store, tmp_path, [batch_of(dataset_key, f"case-{n}", output="x" * 10_000) for n in range(1, 7)]
    )
    harm(segment_paths(tmp_path / "wal"))
    with pytest.raises(CannotStart, match="wal salvage"), writing(store, tmp_path):
        pass
    damaged = {path.name: path.read_bytes() for path in segment_paths(tmp_path / "wal")}

    outcome = salvage(tmp_path / "wal", store)

    assert [n for span in outcome.lost for n in span] == lost
    for path in segment_paths(tmp_path / "wal"):
        if path.read_bytes() != damaged[path.name]:
            assert (outcome.copies / path.name).read_bytes() == damaged[path.name]
    assert salvage(tmp_path / "wal", store).copies is None
    with writing(store, tmp_path) as writer:
        writer.submit(for_writer(batch_of(dataset_key, "case-7"))).result()
    assert stored_cases(store, dataset_key, "run") == [f"case-{n}" for n in range(1, 8) if n not in lost]


def test_salvage_names_a_batch_that_was_cut_out_whole(store, dataset_key, tmp_path):
    leave_in_log(store, tmp_path, [batch_of(dataset_key, case_id) for case_id in "abc"])
    [path] = segment_paths(tmp_path / "wal")
    data = path.read_bytes()
    _, second, third = (found.start() for found in re.finditer(b"\xffWLR", data))
    path.write_bytes(data[:second] + data[third:])
    with pytest.raises(CannotStart, match="batch 3 is out of order"), writing(store, tmp_path):
        pass
    assert salvage(tmp_path / "wal", store).lost == [range(2, 3)]
    with writing(store, tmp_path):
        pass
    assert stored_cases(store, dataset_key, "run") == ["a", "c"]
