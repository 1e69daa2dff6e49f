"""Batches that the store refused, kept whole in files of their own until they are replayed."""

from pathlib import Path
from uuid import UUID

from signaldb_core.records.batch import Batch
from signaldb_ingest.codec import decode, encode
from signaldb_writer import disk
from signaldb_writer.wal.segment import WalIdentity

_KEPT, _TO_REPLAY = ".batch", ".replay"
# A file is one frame of the log's format, for its checksums.
_FRAMING = WalIdentity(UUID(int=0), UUID(int=0))


class Quarantine:
    """The folder of a writer's set-aside batches."""

    def __init__(self, data_dir: Path) -> None:
        # Inside the log's folder, because a batch's ids mean something only to the log's store.
        self._folder = data_dir / "wal" / "set-aside"

    def keep(self, batch: Batch) -> None:
        disk.make_folder(self._folder)
        payload = encode(batch)
        name = f"{batch.dataset_key.tenant}-{batch.dataset_key.dataset}-{batch.ingest_id}{_KEPT}"
        disk.write_file(self._folder / name, [_FRAMING.frame(0, payload), payload])

    def paths(self) -> list[Path]:
        return sorted([*self._folder.glob(f"*{_KEPT}"), *self.to_replay()])

    def to_replay(self) -> list[Path]:
        return sorted(self._folder.glob(f"*{_TO_REPLAY}"))

    def ask_replay(self) -> int:
        """Renaming is the whole request, so it works beside a running writer as well as a stopped one."""
        paths = self.paths()
        for path in paths:
            path.replace(path.with_suffix(_TO_REPLAY))
        return len(paths)

    @staticmethod
    def put_back(path: Path) -> None:
        path.replace(path.with_suffix(_KEPT))

    @staticmethod
    def read(path: Path) -> Batch | None:
        """None when the file is damaged."""
        frame = _FRAMING.read(path.read_bytes(), 0)
        return decode(frame.payload) if frame and frame.payload else None
