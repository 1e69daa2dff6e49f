"""What is kept of each run as JSON."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Literal, TypeVar

import pyarrow as pa
import sqlalchemy as sa
from pydantic import BaseModel, ValidationError

from signaldb_core.access import DatasetKey
from signaldb_store.derived import saving
from signaldb_store.derived.sharing import WorkClaims, steps
from signaldb_store.derived.stamps import RunStamp, program
from signaldb_store.engines.database import Database
from signaldb_store.tables import rollups

Kind = Literal["summary", "inputs", "activity", "pairing", "doubts", "stability", "coverage", "outcomes"]

# What one step holds in memory, with its spans. A run is never cut, so a step may hold a single larger one.
SUBJECTS_AT_ONCE, RESULTS_AT_ONCE = 100, 20_000


class Rollup(BaseModel):
    """Something that was worked out about one run, with its stamp."""

    program: int = 0
    changes: int = 0
    spans: int | None = None
    depends_on: str = ""  # Whatever else it was made from.

    def is_current(self, run: RunStamp) -> bool:
        """Results only grow, so a rollup that is newer than the stamp will do."""
        return self.program == program() and self.changes >= run.results and run.spans in (None, self.spans)

    def stamp(self, run: RunStamp) -> None:
        self.program, self.changes, self.spans = program(), run.results, run.spans


_R = TypeVar("_R", bound=Rollup)
# Makes some runs' rollups, given what is stored of them. Any other rows are saved in the same transaction.
Make = Callable[[list[RunStamp], Mapping[int, _R]], tuple[list[_R], Sequence[saving.NewRows]]]


class Rollups:
    """Each call gives rollups that are up to date with its stamps, and saves what it had to make."""

    def __init__(self, database: Database, claims: WorkClaims) -> None:
        self._database, self._claims = database, claims

    def current(
        self,
        dataset_key: DatasetKey,
        kind: Kind,
        model: type[_R],
        runs: Sequence[RunStamp],
        make: Make[_R],
        will_do: Callable[[RunStamp, _R], bool] = lambda run, found: True,
    ) -> list[_R]:
        def behind(wanted: Sequence[RunStamp]) -> list[RunStamp]:
            found.update(self._load(dataset_key, kind, model, [each.run for each in wanted]))
            return [
                each
                for each in wanted
                if not ((own := found.get(each.run)) and own.is_current(each) and will_do(each, own))
            ]

        found: dict[int, _R] = {}
        late = sorted(behind(runs)) if runs else []
        for step in steps(late, (each.results for each in late), SUBJECTS_AT_ONCE, RESULTS_AT_ONCE):
            with self._claims.on((dataset_key, kind), (each.run for each in step)):
                if step := behind(step):
                    made, more = make(step, found)
                    subjects = {each.run: each.results for each in step}
                    found.update(zip(subjects, made, strict=True))
                    bodies = pa.table(
                        {"subject": list(subjects), "body": [each.model_dump_json() for each in made]}
                    )
                    saving.save(
                        self._database, dataset_key, subjects, saving.NewRows(rollups, bodies, kind), *more
                    )
        return [found[each.run] for each in runs]

    def cached(
        self,
        dataset_key: DatasetKey,
        kind: Kind,
        model: type[_R],
        runs: Mapping[RunStamp, str],
        compute: Callable[[list[RunStamp]], list[_R]],
    ) -> list[_R]:
        """For what only readers make. Each run comes with a line of all else that `compute` depends on."""

        def make(step: list[RunStamp], _: Mapping[int, _R]) -> tuple[list[_R], Sequence[saving.NewRows]]:
            made = compute(step)
            for run, each in zip(step, made, strict=True):
                each.stamp(run)
                each.depends_on = runs[run]
            return made, ()

        return self.current(
            dataset_key, kind, model, list(runs), make, lambda run, own: own.depends_on == runs[run]
        )

    def _load(
        self, dataset_key: DatasetKey, kind: Kind, model: type[_R], subjects: Collection[int]
    ) -> dict[int, _R]:
        query = sa.select(rollups.c.subject, rollups.c.body)
        rows = self._database.rows(query.where(saving.of_subjects(rollups, dataset_key, subjects, kind)))
        found = {}
        for subject, body in rows:
            with suppress(ValidationError):  # Written by another release.
                found[subject] = model.model_validate_json(body)
        return found
