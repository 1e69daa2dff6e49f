"""What derived data is made from. Each piece keeps its stamp, and is behind once that differs.

A stamp is read before the records, so a commit in between leaves the piece behind, never wrong.
"""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core import __version__
from signaldb_core.access import DatasetKey
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.records.columns import REVIEW
from signaldb_store.engines.database import Database
from signaldb_store.tables import evaluator_settings, within


@cache
def program() -> int:
    """Another release may count otherwise, and another price table gives other costs."""
    return zlib.crc32(f"{__version__} {version('genai-prices')}".encode())


@dataclass(frozen=True, slots=True)
class Marks:
    """What reviews say in one run or hour: the text of a `scoring.reviews.Mark` by judgement."""

    digest: int  # Of both lists. It is 0 for none.
    keys: pa.Array = field(compare=False, repr=False)
    texts: pa.Array = field(compare=False, repr=False)

    @classmethod
    def joined(cls, parts: Iterable["Marks | None"]) -> "Marks":
        if not (some := [each for each in parts if each and each.digest]):
            return NO_MARKS
        keys, texts = (pa.concat_arrays([getattr(each, name) for each in some]) for name in ("keys", "texts"))
        return cls(hash(tuple(some)) | 1, keys, texts)

    def applied_to(self, results: pa.Table, keys: pa.ChunkedArray | None = None) -> pa.Table:
        """Add the column `review`, if there are any. The results' keys are by default their `record_id`."""
        if not self.digest:
            return results
        at = pc.index_in(results["record_id"] if keys is None else keys, self.keys)
        return results.append_column(REVIEW, self.texts.take(at))


NO_MARKS = Marks(0, pa.array([], pa.int64()), pa.array([], pa.string()))


def reviews_in(stamp: "RunStamp | HourStamp") -> int:
    return stamp.reviews.digest if stamp.reviews else 0


class RunStamp(NamedTuple):
    """How far one run has come, and where its results are."""

    run: int
    results: int
    first_batch: int
    last_batch: int
    spans: int | None = None  # Changes when its traces gain a span. None for a reader that does not care.
    reviews: Marks | None = None  # From `Reviewed`. Results that are read under the stamp get them.


class HourStamp(NamedTuple):
    """The change counters of one hour of production."""

    hour: int
    results: int
    spans: int | None = None
    reviews: Marks | None = None


class StoredSettings(NamedTuple):
    """A dataset's evaluator settings, by name. Their stored text is their stamp."""

    texts: Mapping[str, str]
    parsed: Mapping[str, EvaluatorSettings]
    are_stored: bool = True  # Tallies that were made under any others are not saved.

    def with_directions(self, directions: Mapping[str, str]) -> "StoredSettings":
        """As if these evaluators' directions had been set."""
        changed = {
            name: self.parsed.get(name, EvaluatorSettings()).model_copy(update={"direction": direction})
            for name, direction in directions.items()
        }
        texts = {name: each.model_dump_json(exclude_none=True) for name, each in changed.items()}
        return StoredSettings({**self.texts, **texts}, {**self.parsed, **changed}, are_stored=False)

    @classmethod
    def read(cls, database: Database, dataset_key: DatasetKey) -> Self:
        table = evaluator_settings
        query = sa.select(table.c.name, table.c.settings).where(within(table, dataset_key))
        texts = dict(database.rows(query))
        return cls(texts, {name: EvaluatorSettings.model_validate_json(text) for name, text in texts.items()})
