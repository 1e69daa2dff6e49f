"""The log on its own: opaque records in real files."""

import random
import shutil
import struct
import zlib
from contextlib import closing
from uuid import UUID

import pytest

from signaldb_core.errors import CannotStart
from signaldb_writer import disk
from signaldb_writer.wal import log
from signaldb_writer.wal.log import Wal, WalFailed
from signaldb_writer.wal.segment import FRAME_SIZE, HEADER_SIZE, DamagedLog, segment_paths
from support.disks import FillingDisk, ForgetfulDisk, contents, fail_next_sync, flip_bit

STORE = UUID(int=7)


def opened(folder, stored=0, store=STORE):
    return closing(Wal.open(folder, store, lambda _: stored))


def write(folder, *groups):
    with opened(folder) as wal:
        for group in groups:
            wal.append(group)
    return segment_paths(folder)[-1]


def unread(wal, stored=0):
    return [payload for _, payload in wal.records(stored, wal.last_sequence)]


def replay(folder, stored=0):
    with opened(folder, stored) as wal:
        return unread(wal, stored)


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 200)


@pytest.fixture
def no_sync(monkeypatch):
    """For tests that open a log hundreds of times and never lose power."""
    monkeypatch.setattr(disk, "sync", lambda fd: None)


def test_a_file_has_the_documented_bytes(tmp_path):
    with opened(tmp_path) as wal:
        wal.append([b"hello"])
    wal_id = UUID(wal.id).bytes
    header = b"SDBWAL\r\n" + struct.pack("<I", 1) + wal_id + STORE.bytes + struct.pack("<Q", 1)
    record = b"\xffWLR" + struct.pack("<IQI", 5, 1, zlib.crc32(b"hello"))
    mark = b"\xffWLS" + struct.pack("<IQI", 0, 1, 0)
    assert (tmp_path / "00000000000000000001.wal").read_bytes() == b"".join(
        [
            *(header, struct.pack("<I", zlib.crc32(header))),
            *(record, struct.pack("<I", zlib.crc32(wal_id + record)), b"hello"),
            *(mark, struct.pack("<I", zlib.crc32(wal_id + mark))),
        ]
    )


def test_replay_starts_after_the_stored_position(tmp_path, small_files, no_sync):
    payloads = [bytes([n]) * 50 for n in range(12)]
    write(tmp_path, *(payloads[n : n + 2] for n in range(0, 12, 2)))
    assert len(segment_paths(tmp_path)) > 3
    for stored in range(13):
        with opened(tmp_path, stored) as wal:
            assert unread(wal, stored) == payloads[stored:]


def test_any_choice_of_records_is_read_back_across_files(tmp_path, small_files, no_sync):
    chance = random.Random(1)
    payloads = [chance.randbytes(chance.randint(0, 90)) for _ in range(30)]
    with opened(tmp_path) as wal:
        locations = [at for start in range(0, 30, 3) for at in wal.append(payloads[start : start + 3])]
        assert locations == [at for at, _ in wal.records(0, 30)]
        for count in (1, 10, 20, 30):
            chosen = sorted(chance.sample(range(30), count))
            assert wal.read([locations[n] for n in chosen]) == [payloads[n] for n in chosen]


def test_trimming_keeps_all_that_is_not_stored(tmp_path, small_files, no_sync):
    payloads = [bytes([n]) * 50 for n in range(12)]
    write(tmp_path, *([payload] for payload in payloads))
    for stored in range(13):
        with opened(tmp_path, stored) as wal:
            wal.close_segment()
            wal.trim(stored)
        assert replay(tmp_path, stored) == payloads[stored:]
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [HEADER_SIZE]
    with opened(tmp_path, 12) as wal:
        assert wal.append([b"next"])[0].sequence == 13


def test_a_log_torn_at_any_byte_of_its_last_record_keeps_the_rest_and_goes_on(tmp_path, no_sync):
    path = write(tmp_path, [b"acknowledged"])
    start = path.stat().st_size
    whole = write(tmp_path, [b"in flight" * 5]).read_bytes()
    start += FRAME_SIZE  # Opening the log again added a mark.
    end = len(whole) - FRAME_SIZE
    for size in range(start, len(whole)):
        for rest in (b"", bytes(end - min(size, end)), b"\xff" * 600):
            path.write_bytes(whole[:size] + rest)
            kept = [b"acknowledged", *[b"in flight" * 5] * (size >= end)]
            write(tmp_path, [b"later"])
            assert replay(tmp_path) == [*kept, b"later"], f"torn after {size} bytes"
        for copy in tmp_path.glob("*.torn"):
            copy.unlink()


def test_a_torn_tail_is_copied_before_it_is_cut(tmp_path):
    path = write(tmp_path, [b"one"])
    path.write_bytes(path.read_bytes() + b"half a rec")
    assert replay(tmp_path) == [b"one"]
    assert [copy.read_bytes() for copy in tmp_path.glob("*.torn")] == [b"half a rec"]


def test_pages_of_an_unsynced_group_may_land_out_of_order(tmp_path):
    path = write(tmp_path, [b"one"], [b"a" * 600, b"b" * 600])
    data = bytearray(path.read_bytes()[:-FRAME_SIZE])
    data[200:712] = bytes(512)
    path.write_bytes(data)
    assert replay(tmp_path) == [b"one"]


def test_a_payload_cannot_pass_for_a_mark(tmp_path):
    other = write(tmp_path / "other", [b"x"]).read_bytes()
    path = write(tmp_path / "ours", [b"one"], [other + b"padding"])
    path.write_bytes(path.read_bytes()[: -FRAME_SIZE - 3])
    assert replay(tmp_path / "ours") == [b"one"]


@pytest.mark.parametrize(
    ("order", "fault"),
    [
        ("13", "batch 3 is out of order at byte 81, after batch 1"),
        ("1m", "batch 3 is out of order at byte 81, after batch 1"),
        ("23m", "batch 2 is out of order at byte 56, after batch 0"),
        ("123m1", "batch 1 is out of order at byte 155, after batch 3"),
    ],
)
def test_whole_frames_that_are_cut_out_or_repeated_stop_the_start(tmp_path, order, fault):
    path = write(tmp_path, [b"1", b"2", b"3"])
    sound = path.read_bytes()
    starts = range(HEADER_SIZE, len(sound), FRAME_SIZE + 1)
    frames = {name: sound[at : at + FRAME_SIZE + 1] for name, at in zip("123m", starts, strict=True)}
    path.write_bytes(sound[:HEADER_SIZE] + b"".join(frames[name] for name in order))
    before = contents(tmp_path)
    with pytest.raises(DamagedLog, match=fault):
        replay(tmp_path)
    assert contents(tmp_path) == before


def test_a_flipped_bit_in_any_acknowledged_byte_stops_the_start_and_changes_nothing(tmp_path):
    path = write(tmp_path, [b"first"], [b"second", b"third"])
    sound = path.read_bytes()
    sizes = [HEADER_SIZE, FRAME_SIZE + 5, FRAME_SIZE, FRAME_SIZE + 6, FRAME_SIZE + 5]
    start = 0
    for size in sizes:
        for offset in range(start, start + size):
            path.write_bytes(sound)
            flip_bit(path, offset, offset % 8)
            before = contents(tmp_path)
            with pytest.raises(DamagedLog, match=rf"{path.name}: bad \w+ at byte {start}\b.*wal salvage"):
                replay(tmp_path)
            assert contents(tmp_path) == before
        start += size
    assert start == len(sound) - FRAME_SIZE


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda paths: paths[1].unlink(), "starts at batch 5, but the file before it ends at batch 2"),
        (lambda paths: paths[0].unlink(), "the store lacks batches 1 to 2"),
        (lambda paths: paths[0].write_bytes(paths[0].read_bytes()[:-40]), "bad checksum at byte 150"),
        (lambda paths: paths[1].write_bytes(b""), "bad header"),
        (lambda paths: shutil.copy(paths[0], paths[1]), "bad header"),
    ],
    ids=["missing", "first missing", "cut short", "emptied", "overwritten"],
)
def test_harm_to_an_older_file_stops_the_start(tmp_path, small_files, harm, message):
    write(tmp_path, *[[b"x" * 46]] * 6)
    harm(segment_paths(tmp_path))
    with pytest.raises(CannotStart, match=message):
        replay(tmp_path)


def test_damage_that_appears_while_running_is_not_skipped(tmp_path):
    with opened(tmp_path) as wal:
        locations = wal.append([b"one", b"two"])
        flip_bit(segment_paths(tmp_path)[0], HEADER_SIZE + FRAME_SIZE)
        with pytest.raises(DamagedLog, match=f"byte {HEADER_SIZE}"):
            unread(wal)
        with pytest.raises(DamagedLog, match=f"byte {HEADER_SIZE}"):
            wal.read(locations)


def test_the_log_of_another_store_is_refused(tmp_path):
    write(tmp_path, [b"one"])
    before = contents(tmp_path)
    with pytest.raises(CannotStart, match="belongs to another store"):
        opened(tmp_path, store=UUID(int=8))
    assert contents(tmp_path) == before


def test_a_newer_format_is_refused(tmp_path):
    path = write(tmp_path)
    fields = b"SDBWAL\r\n\2" + path.read_bytes()[9 : HEADER_SIZE - 4]
    path.write_bytes(fields + struct.pack("<I", zlib.crc32(fields)))
    with pytest.raises(CannotStart, match=r"format 2.*upgrade"):
        replay(tmp_path)


def test_an_old_copy_of_the_log_never_reuses_a_stored_number(tmp_path):
    write(tmp_path, [b"one"])
    with opened(tmp_path, stored=5) as wal:
        assert wal.append([b"new"])[0].sequence == 6
    assert replay(tmp_path, stored=5) == [b"new"]


@pytest.mark.parametrize("seed", range(3))
def test_a_power_cut_at_any_sync_loses_nothing_acknowledged(tmp_path, monkeypatch, small_files, seed):
    root, chance = tmp_path / "disk", random.Random(seed)
    root.mkdir()
    forgetful, cuts = ForgetfulDisk(monkeypatch, root), []
    acknowledged, stored, remember = [], 0, disk.sync

    def cut():
        cuts.append((forgetful.after_power_loss(tmp_path / str(len(cuts))), stored, list(acknowledged)))

    monkeypatch.setattr(disk, "sync", lambda fd: (cut(), remember(fd)))
    with opened(root / "data" / "wal") as wal:
        for _ in range(25):
            group = [chance.randbytes(chance.randint(1, 150)) for _ in range(chance.randint(1, 3))]
            wal.append(group)
            acknowledged += group
            cut()
            if chance.random() < 0.3:
                stored = chance.choice([len(acknowledged), chance.randint(stored, len(acknowledged))])
                wal.close_segment()
                wal.trim(stored)
    monkeypatch.setattr(disk, "sync", lambda fd: None)
    for folder, position, owed in cuts:
        assert replay(folder / "data" / "wal", position)[: len(owed) - position] == owed[position:]


def test_what_a_killed_process_left_unsynced_is_synced_before_it_is_replayed(tmp_path, monkeypatch):
    root = tmp_path / "disk"
    root.mkdir()
    forgetful = ForgetfulDisk(monkeypatch, root)
    write(root)
    with opened(root) as wal, monkeypatch.context() as killed:
        killed.setattr(disk, "sync", lambda fd: None)
        wal.append([b"in the page cache"])
    assert replay(root) == [b"in the page cache"]
    after = forgetful.after_power_loss(tmp_path / "after")
    monkeypatch.undo()
    assert replay(after) == [b"in the page cache"]


def test_after_a_failed_fsync_nothing_is_appended_until_a_restart(tmp_path, monkeypatch):
    with opened(tmp_path) as wal:
        wal.append([b"safe"])
        fail_next_sync(monkeypatch)
        for payload in (b"doubtful", b"refused"):
            with pytest.raises(WalFailed, match="Input/output error"):
                wal.append([payload])
    write(tmp_path, [b"after"])
    assert replay(tmp_path) == [b"safe", b"after"]


def test_a_disk_that_fills_at_any_byte_leaves_a_sound_log(tmp_path, monkeypatch, no_sync):
    expected = []
    with opened(tmp_path) as wal:
        filling = FillingDisk(monkeypatch, 0)
        for room in range(2 * FRAME_SIZE + 12):
            filling.room = room
            if room < FRAME_SIZE + 10:
                with pytest.raises(OSError, match="No space"):
                    wal.append([b"0123456789"])
            else:
                wal.append([b"0123456789"])
                expected.append(b"0123456789")
            filling.room = 1 << 20
            wal.append([b"x"])
            expected.append(b"x")
        assert unread(wal) == expected
    assert replay(tmp_path) == expected
    assert not list(tmp_path.glob("*.torn"))
