"""The file operations that durability rests on."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from signaldb_core.errors import CannotStart


def sync(fd: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)  # On macOS, fsync leaves the bytes in the drive's cache.
    else:
        os.fsync(fd)


def write_at(fd: int, data: bytes, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written


def sync_folder(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def write_file(path: Path, parts: Iterable[bytes]) -> None:
    """After a crash the file is whole, or as it was before."""
    draft = path.with_suffix(".tmp")
    try:
        with draft.open("wb") as file:
            file.writelines(parts)
            file.flush()
            sync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Make the data folder if need be, and keep other processes out. The lock dies with the process."""
    try:
        make_folder(folder)
        fd = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise CannotStart(
            f"cannot use {folder} as the data folder ({error.strerror}): "
            "give --data-dir a folder that this user can write"
        ) from None
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CannotStart(
                f"another signaldb process is using {folder}: stop it, or choose another --data-dir"
            ) from None
        yield
    finally:
        os.close(fd)
