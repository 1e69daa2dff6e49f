"""Whole inputs and outputs, kept under their content's hash in a folder or a bucket of the user's own."""

import os
import re
import threading
import uuid
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from signaldb_core.errors import BadData, NotFound, SignalDBError, Unavailable
from signaldb_core.files.problems import quoted
from signaldb_core.present.formatting import count

if TYPE_CHECKING:
    from signaldb_client.s3 import Location

MAX_PAYLOAD_BYTES = 1 << 30

_PREFIX = "sha256:"
_REF = re.compile(_PREFIX + "[0-9a-f]{64}")
_REMEMBERED = 100_000
_FAILURES_IN_A_ROW = 3


def is_ref(value: object) -> bool:
    return isinstance(value, str) and bool(_REF.fullmatch(value))


class Payloads:
    """Texts in a folder, or under `s3://BUCKET/PREFIX`. Equal texts are one object, so runs can share it."""

    def __init__(self, place: str | os.PathLike[str]) -> None:
        from signaldb_client import s3  # The client is slow to import, and most runs need none.

        place = os.fspath(place)
        if not place.strip():
            raise BadData("payloads need a folder, or a URL like s3://BUCKET/PREFIX")
        self._store = _Bucket(s3.Location(place)) if s3.is_url(place) else _Folder(Path(place).absolute())
        self.place = self._store.place
        self._written: set[str] = set()

    def __reduce__(self) -> tuple[type["Payloads"], tuple[str]]:
        return Payloads, (self.place,)

    def put(self, text: str) -> str:
        """Keep the text as it is, and give its reference: `sha256:` and the hash of its UTF-8."""
        if len(data := text.encode()) > MAX_PAYLOAD_BYTES:
            raise BadData(f"a payload is over the limit of {MAX_PAYLOAD_BYTES >> 30} GiB")
        if (ref := _ref_of(data)) not in self._written:
            self._store.write(_key(ref), data)
            if len(self._written) >= _REMEMBERED:
                self._written.clear()
            self._written.add(ref)
        return ref

    def get(self, ref: str) -> str:
        """Raises `NotFound`, or `BadData` if the object is not what its reference says."""
        if not is_ref(ref):
            raise BadData(f"{quoted(ref)} is not a payload's reference: `sha256:` and 64 hex digits")
        try:
            data = self._store.read(_key(ref))
        except NotFound:
            raise NotFound(f"{self.place} has no payload {ref}") from None
        if _ref_of(data) != ref:
            raise BadData(f"the payload {ref} in {self.place} is damaged: its content has another hash")
        return data.decode(errors="replace")


class RunPayloads:
    """One run's use of a store. An outage costs no trial and no payload: those go to the folder `spare`."""

    def __init__(self, store: Payloads, *, spare: Path) -> None:
        store.put("")  # A store that takes nothing stops the run before it starts.
        self._store, self._spare, self._lock = store, Payloads(spare), threading.Lock()
        self._failures = self._spared = self._lost = 0
        self._cause = ""

    def keep(self, text: str) -> str | None:
        # A store that is down would hold up every trial until it timed out.
        if self._failures < _FAILURES_IN_A_ROW:
            try:
                ref, self._failures = self._store.put(text), 0
                return ref
            except SignalDBError as error:
                self._failures, self._cause = self._failures + isinstance(error, Unavailable), str(error)
        try:
            spared: str | None = self._spare.put(text)
        except SignalDBError as error:
            spared, self._cause = None, str(error)
        with self._lock:
            self._spared, self._lost = self._spared + bool(spared), self._lost + (not spared)
        return spared

    def warnings(self) -> list[str]:
        found = []
        if self._spared:
            found.append(
                f"{count(self._spared, 'payload')} went to {self._spare.place} instead ({self._cause}): "
                f"copy that folder's contents into {self._store.place}"
            )
        if self._lost:
            found.append(f"{count(self._lost, 'payload')} could not be kept: {self._cause}")
        return found


def _ref_of(data: bytes) -> str:
    return _PREFIX + sha256(data).hexdigest()


def _key(ref: str) -> str:
    digest = ref.removeprefix(_PREFIX)
    return f"{digest[:2]}/{digest}"


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path, self.place = path, str(path)

    def write(self, key: str, data: bytes) -> None:
        file = self._path / key
        partial = file.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            if file.is_file() and file.stat().st_size == len(data) and file.read_bytes() == data:
                return
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(data)
                partial.replace(file)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise Unavailable(f"cannot write to {self.place}: {error.strerror}") from None

    def read(self, key: str) -> bytes:
        try:
            with (self._path / key).open("rb") as file:
                return file.read(min(os.fstat(file.fileno()).st_size, MAX_PAYLOAD_BYTES))
        except FileNotFoundError:
            raise NotFound(key) from None
        except OSError as error:
            raise Unavailable(f"cannot read {self.place}: {error.strerror}") from None


class _Bucket:
    def __init__(self, at: "Location") -> None:
        self._at, self.place = at, at.url

    def write(self, key: str, data: bytes) -> None:
        at = self._at
        with at.errors("write to"), at.files.open_output_stream(f"{at.path}/{key}", None) as stream:
            stream.write(data)

    def read(self, key: str) -> bytes:
        at = self._at
        with at.errors("read"), at.files.open_input_file(f"{at.path}/{key}") as stream:
            return bytes(stream.read(min(stream.size(), MAX_PAYLOAD_BYTES)))
