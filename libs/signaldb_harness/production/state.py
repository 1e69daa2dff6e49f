"""How far the scoring has come, in a file that survives a kill at any moment."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from signaldb_core.errors import BadData, Conflict
from signaldb_core.models.scores import MAX_SCORES, NewScore

_TABLES = """
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS pending (trace_id TEXT PRIMARY KEY, due REAL NOT NULL);
CREATE INDEX IF NOT EXISTS pending_by_due ON pending (due);
CREATE TABLE IF NOT EXISTS unsent (id INTEGER PRIMARY KEY, score TEXT NOT NULL);
"""
_APPLICATION_ID = int.from_bytes(b"sdbs")
_SENT_CHARACTERS = 2 << 20


class ScoringState:
    """A trace is beyond the cursor, pending, or done. Its scores are saved before they are sent.

    So a kill never has a judge word a score anew that may have arrived: the same one is sent again, and
    the server counts it once. One process has the file at a time.
    """

    def __init__(self, path: Path, whose: str) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._faults():
            self._file = sqlite3.connect(path, timeout=0)
        try:
            self._open(whose)
        except BaseException:
            self.close()
            raise

    def _open(self, whose: str) -> None:
        with self._faults():
            self._file.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            [(is_ours,)] = self._rows(f"SELECT application_id = {_APPLICATION_ID} FROM pragma_application_id")
            if not is_ours and self._rows("SELECT 1 FROM sqlite_master"):
                raise BadData(f"{self.path} is another program's database: name a new file with --state")
            self._file.executescript(f"PRAGMA application_id = {_APPLICATION_ID}; {_TABLES}")
        if (known := self.fact("whose")) not in (None, whose):
            raise Conflict(f"{self.path} is the state for {known}, not {whose}: name another with --state")
        with self._change():
            self._note("whose", whose)
            self._file.execute("UPDATE pending SET due = 0")  # The clock may have been set back.

    def close(self) -> None:
        self._file.close()

    def fact(self, name: str) -> str | None:
        found = self._rows("SELECT value FROM facts WHERE name = ?", name)
        return found[0][0] if found else None

    def start_over(self) -> None:
        """Forget the position. Unsent scores stay."""
        with self._change():
            self._file.execute("DELETE FROM facts WHERE name = 'cursor'")
            self._file.execute("DELETE FROM pending")

    def arrived(self, trace_ids: Iterable[str], cursor: str) -> None:
        with self._change():
            self._file.executemany("INSERT OR REPLACE INTO pending VALUES (?, 0)", zip(trace_ids))
            self._note("cursor", cursor)

    def pending(self) -> int:
        return int(self._rows("SELECT count(*) FROM pending")[0][0])

    def due(self, most: int) -> list[str]:
        query = "SELECT trace_id FROM pending WHERE due <= ? ORDER BY due, rowid LIMIT ?"
        return [trace_id for (trace_id,) in self._rows(query, time.time(), most)]

    def put_off(self, seconds: Mapping[str, float]) -> None:
        with self._change():
            times = ((time.time() + each, trace_id) for trace_id, each in seconds.items())
            self._file.executemany("UPDATE pending SET due = ? WHERE trace_id = ?", times)

    def done(self, trace_ids: Iterable[str], scores: Iterable[NewScore] = ()) -> None:
        with self._change():
            self._file.executemany("DELETE FROM pending WHERE trace_id = ?", zip(trace_ids))
            texts = (each.model_dump_json(exclude_none=True) for each in scores)
            self._file.executemany("INSERT INTO unsent (score) VALUES (?)", zip(texts))

    def unsent(self) -> dict[int, NewScore]:
        """The oldest, as many as fit one request."""
        found, size = {}, 0
        for number, text in self._rows("SELECT id, score FROM unsent ORDER BY id LIMIT ?", MAX_SCORES):
            if (size := size + len(text)) > _SENT_CHARACTERS:
                break
            found[int(number)] = NewScore.model_validate_json(text)
        return found

    def sent(self, numbers: Iterable[int]) -> None:
        with self._change():
            self._file.executemany("DELETE FROM unsent WHERE id = ?", zip(numbers))

    def _note(self, name: str, value: str) -> None:
        self._file.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))

    def _rows(self, query: str, *values: object) -> Sequence[tuple[str, ...]]:
        with self._faults():
            return self._file.execute(query, values).fetchall()

    @contextmanager
    def _change(self) -> Iterator[None]:
        with self._faults(), self._file:
            yield

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise Conflict(
                    f"another `evals score` is using {self.path}: stop it, or name another file with --state"
                ) from None
            raise BadData(f"cannot keep the state in {self.path}: {error}") from None
