import re
from contextlib import closing

import pytest

from signaldb_store import Store
from signaldb_writer.disk import lock_folder
from signaldb_writer.quarantine import Quarantine
from signaldb_writer.wal.segment import segment_paths
from support.batches import new_caller
from support.disks import contents, flip_bit
from support.servers import stored_cases
from support.writers import batch_of, leave_in_log


@pytest.fixture
def data(tmp_path):
    return tmp_path / "signaldb-data"


@pytest.fixture
def dataset_key(data):
    """Its three batches are in the log, and not in the store."""
    with closing(Store.open(data_dir=data)) as store:
        dataset_key = new_caller(store)[1].dataset_key
        leave_in_log(store, data, [batch_of(dataset_key, f"case-{n}") for n in (1, 2, 3)])
    return dataset_key


@pytest.mark.lengthy
def test_an_operator_gets_from_a_flipped_bit_back_to_serving(signaldb, data, dataset_key):
    assert "3 batches (1 to 3)" in signaldb("wal", "inspect").out
    [path] = segment_paths(data / "wal")
    flip_bit(path, path.read_bytes().index(b"case-2"))
    damaged = contents(data / "wal")

    start, inspection = signaldb("serve"), signaldb("wal", "inspect")
    assert (start.code, inspection.code) == (2, 2)
    fault = re.search(r"bad checksum at byte \d+, after batch 1", start.err)[0]
    assert f"DAMAGED: {fault}" in inspection.out
    with lock_folder(data):
        assert "another signaldb process" in signaldb("wal", "salvage").err
    assert contents(data / "wal") == damaged

    assert "Lost 1 batch: 2." in signaldb("wal", "salvage").out
    assert signaldb("wal", "inspect").code == signaldb("serve").code == 0
    with closing(Store.open(data_dir=data)) as store:
        assert stored_cases(store, dataset_key, "run") == ["case-1", "case-3"]


def test_set_aside_batches_are_listed_and_replayed_beside_a_running_writer(signaldb, data, dataset_key):
    batch = batch_of(dataset_key, "private text")
    assert signaldb("wal", "replay").out == "No batch is set aside.\n"
    Quarantine(data).keep(batch)
    with lock_folder(data):
        listing = signaldb("wal", "inspect").out
        assert "will try 1 batch again" in signaldb("wal", "replay").out
    assert batch.ingest_id in listing
    assert "private" not in listing
    assert len(Quarantine(data).to_replay()) == 1


@pytest.mark.lengthy
def test_a_lost_log_can_be_written_off(signaldb, data, dataset_key):
    wal_id = re.search(r"it awaits (\S+)", signaldb("wal", "forget", "typo").err)[1]
    assert signaldb("wal", "forget", wal_id).code == 0
    assert "awaits none" in signaldb("wal", "forget", wal_id).err


@pytest.mark.parametrize("command", ["inspect", "salvage", "replay"])
def test_a_folder_without_a_log_is_named_and_not_made(signaldb, tmp_path, command):
    outcome = signaldb("wal", command, "--data-dir", "typo")
    assert (outcome.code, outcome.err) == (2, "error: there is no log in typo: check --data-dir\n")
    assert contents(tmp_path) == {}
