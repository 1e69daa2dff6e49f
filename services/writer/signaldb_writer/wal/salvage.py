"""Makes a damaged log sound again, keeping every record that survives."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID

from signaldb_core.errors import CannotStart
from signaldb_store import Store, WalPosition
from signaldb_writer import disk
from signaldb_writer.wal.segment import Frame, WalIdentity, first_sequence, read_identity, scan, segment_paths
from signaldb_writer.wal.survey import survey


@dataclass(slots=True)
class Salvage:
    """What was copied aside, and what could not be recovered."""

    copies: Path | None = None  # Holds the damaged files as they were.
    lost: list[range] = field(default_factory=list)  # Acknowledged batches that the store does not have.


def salvage(folder: Path, store: Store) -> Salvage:
    """Each file is replaced in one step and numbering is kept, so running it again after a crash is safe."""
    identity, outcome = _identify(folder, store), Salvage()
    segments = survey(folder, identity).segments
    stored = store.commits.position(str(identity.wal_id)).sequence
    firsts = [first_sequence(segment.path) for segment in segments]
    if firsts[0] > stored + 1:
        outcome.lost.append(range(stored + 1, firsts[0]))
        store.commits.commit([], WalPosition(str(identity.wal_id), firsts[0] - 1))
    ends = [*firsts[1:], segments[-1].last_sequence + 1]
    for segment, first, end in zip(segments, firsts, ends, strict=True):
        if segment.last_sequence + 1 == end and not segment.damage:
            continue
        outcome.copies = outcome.copies or folder / f"damaged-{time.time_ns()}"
        disk.make_folder(outcome.copies)
        disk.write_file(outcome.copies / segment.path.name, [segment.path.read_bytes()])
        payloads = _payloads(segment.path, identity)
        disk.write_file(segment.path, _rebuilt(identity, range(first, end), payloads))
        for sequence in range(max(first, stored + 1), end):
            if sequence not in payloads:
                follows = outcome.lost and outcome.lost[-1].stop == sequence
                outcome.lost.append(range(outcome.lost.pop().start if follows else sequence, sequence + 1))
    return outcome


def _identify(folder: Path, store: Store) -> WalIdentity:
    paths, store_id = segment_paths(folder), UUID(store.uuid)
    identities = set(filter(None, map(read_identity, paths)))
    if not identities:  # No header survives, but only the right id makes the frames' checksums hold.
        guesses = (WalIdentity(UUID(wal_id), store_id) for wal_id in store.commits.open_wals())
        identities = {guess for guess in guesses if any(_payloads(path, guess) for path in paths)}
    if not identities:
        raise CannotStart(f"{folder} holds no batch that can be read: move it away, and start again")
    if len(identities) > 1:
        raise CannotStart(f"{folder} mixes files of several logs: see `signaldb wal inspect`, and part them")
    identity = identities.pop()
    if identity.store_id != store_id:
        raise CannotStart(f"the log in {folder} belongs to another store: check --database-url")
    return identity


def _payloads(path: Path, identity: WalIdentity) -> dict[int, bytes]:
    frames = (item for item in scan(path, identity) if isinstance(item, Frame))
    return {frame.sequence: bytes(frame.payload) for frame in frames if frame.payload is not None}


def _rebuilt(identity: WalIdentity, sequences: range, payloads: dict[int, bytes]) -> Iterator[bytes]:
    yield identity.header(sequences.start)
    for sequence in sequences:
        payload = payloads.get(sequence, b"")  # An empty record holds a lost one's place.
        yield identity.frame(sequence, payload) + payload
    yield identity.mark(sequences.stop - 1)
