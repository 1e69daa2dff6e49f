"""Disks that misbehave, put under the writer's real files."""

import errno
import os
import stat
import threading
from pathlib import Path

from signaldb_writer import disk


class ForgetfulDisk:
    """Remembers only what was synced: a file's bytes at its fsync, and its name at its folder's."""

    def __init__(self, monkeypatch, root):
        self._root = root
        self._bytes, self._names = {}, {}
        self._lock = threading.Lock()
        monkeypatch.setattr(disk, "sync", self._sync)

    def _sync(self, fd):
        with self._lock:
            status = os.fstat(fd)
            if stat.S_ISDIR(status.st_mode):
                entries = {entry.name: (entry.inode(), entry.is_dir()) for entry in os.scandir(fd)}
                self._names[status.st_ino] = entries
            else:
                self._bytes[status.st_ino] = _find(self._root, status.st_ino).read_bytes()

    def after_power_loss(self, target):
        """Write out what a power cut at this moment would leave of the root folder."""
        with self._lock:
            self._restore(self._root.stat().st_ino, target)
        return target

    def _restore(self, inode, target):
        target.mkdir()
        for name, (child, is_folder) in self._names.get(inode, {}).items():
            if is_folder:
                self._restore(child, target / name)
            else:
                (target / name).write_bytes(self._bytes.get(child, b""))


def _find(root, inode):
    for folder, _, _ in os.walk(root):
        for entry in os.scandir(folder):
            if entry.inode() == inode:
                return Path(entry.path)
    raise AssertionError("a file outside the root was synced")


class FillingDisk:
    """Takes `room` more bytes, cutting the last write short as a real disk does."""

    def __init__(self, monkeypatch, room):
        self.room = room
        real = os.pwrite

        def pwrite(fd, data, offset):
            if self.room <= 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            written = real(fd, data[: self.room], offset)
            self.room -= written
            return written

        monkeypatch.setattr(os, "pwrite", pwrite)


def fail_next_sync(monkeypatch):
    """One fsync fails and later ones claim success, as on Linux."""
    real, failures = disk.sync, [OSError(errno.EIO, os.strerror(errno.EIO))]

    def sync(fd):
        if failures:
            raise failures.pop()
        real(fd)

    monkeypatch.setattr(disk, "sync", sync)


def flip_bit(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}
