"""Keeps `scoring.tallies` of every run and every hour of production."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.records import arrays, columns
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.tallies import TALLIES, as_production, retally, tally
from signaldb_core.times import HOUR
from signaldb_store import tables
from signaldb_store.derived import saving
from signaldb_store.derived.reviewed import Reviewed, with_production_marks
from signaldb_store.derived.run_records import RunRecords, of_evaluators
from signaldb_store.derived.sharing import WorkClaims, steps
from signaldb_store.derived.stamps import HourStamp, RunStamp, StoredSettings, program, reviews_in
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Quotient, number
from signaldb_store.read.records import production_in
from signaldb_store.read.trace_spans import TraceSpans
from signaldb_store.write.rows import hashes_of

RUN = "run"
# What one step holds in memory. A subject is never cut, so one step may hold a single larger one.
SUBJECTS_AT_ONCE, RESULTS_AT_ONCE = 5000, 200_000
# Which kinds of span a production evaluator scores is read off two of its traces an hour.
_SAMPLED_TRACES = 2000
_STAMP = ("changes", "spans", "program", "settings", "reviews")

_Stamp = TypeVar("_Stamp", RunStamp, HourStamp)
# Gives some subjects' results, or only some evaluators' and the crashes; and the spans that they score.
_Read = Callable[[Sequence[_Stamp], Collection[str] | None], tuple[pa.Table, pa.Table]]


class Tallies:
    """Each call gives rows that are up to date with its stamps, and saves what it had to make.

    `span_types` are only right for stamps that have `spans`.
    """

    def __init__(self, database: Database, claims: WorkClaims, reviewed: Reviewed) -> None:
        self._database, self._claims, self._reviewed = database, claims, reviewed

    def of_runs(
        self,
        dataset_key: DatasetKey,
        runs: Sequence[RunStamp],
        settings: StoredSettings,
        names: Sequence[str] = TALLIES.names,
        records: RunRecords | None = None,
    ) -> pa.Table:
        def read(own: Sequence[RunStamp], evaluators: Collection[str] | None) -> tuple[pa.Table, pa.Table]:
            reader = records or RunRecords(self._database, dataset_key)
            spans = reader.spans(own) if evaluators is None and own[0].spans is not None else []
            return reader.stacked(own, evaluators), columns.stack(spans)

        return self._current(dataset_key, RUN, self._reviewed.runs(dataset_key, runs), settings, names, read)

    def of_hours(
        self,
        dataset_key: DatasetKey,
        hours: Sequence[HourStamp],
        settings: StoredSettings,
        names: Sequence[str] = TALLIES.names,
    ) -> pa.Table:
        def read(own: Sequence[HourStamp], evaluators: Collection[str] | None) -> tuple[pa.Table, pa.Table]:
            results = self._production(dataset_key, [each.hour for each in own], evaluators)
            results = with_production_marks(results, (each.reviews for each in own))
            sample = evaluators is None and own[0].spans is not None
            return results, self._sampled_spans(dataset_key, results) if sample else columns.NO_ROWS

        hours = self._reviewed.hours(dataset_key, hours)
        return self._current(dataset_key, saving.HOURLY, hours, settings, names, read)

    def _current(
        self,
        dataset_key: DatasetKey,
        kind: str,
        stamps: Sequence[_Stamp],
        settings: StoredSettings,
        names: Sequence[str],
        read: _Read[_Stamp],
    ) -> pa.Table:
        names = list(dict.fromkeys(("subject", "name", *names)))
        if not stamps:
            return TALLIES.empty_table().select(names)
        stamps = sorted(stamps)
        stored = self._load(dataset_key, kind, stamps, names)
        subject = arrays.ints(stored, "subject", 0)
        fresh = np.setdiff1d(subject[_are_current(stored, stamps)], subject[_changed(stored, settings)])
        if len(fresh) == len(stamps):
            return stored.select(names)
        parts = [stored.filter(np.isin(subject, fresh)).select(names)]
        behind = _only(stamps, fresh, invert=True)
        for step in steps(behind, (each.results for each in behind), SUBJECTS_AT_ONCE, RESULTS_AT_ONCE):
            with self._claims.on((dataset_key, kind), (each[0] for each in step)):
                parts.append(self._catch_up(dataset_key, kind, step, settings, read).select(names))
        return pa.concat_tables(parts)

    def _catch_up(
        self,
        dataset_key: DatasetKey,
        kind: str,
        stamps: list[_Stamp],
        settings: StoredSettings,
        read: _Read[_Stamp],
    ) -> pa.Table:
        stored = self._load(dataset_key, kind, stamps, TALLIES.names)
        stored = stored.filter(_are_current(stored, stamps))
        subject, changed = arrays.ints(stored, "subject", 0), _changed(stored, settings)
        touched = np.isin(subject, subject[changed])
        made, anew = [], _only(stamps, subject, invert=True)
        if touched.any():
            results, _ = read(
                _only(stamps, subject[changed]), stored["name"].filter(changed).unique().to_pylist()
            )
            rows, wrong = retally(stored.filter(touched), changed[touched], results, settings.parsed)
            made.append(rows.filter(~np.isin(subject[touched], wrong)))
            anew = sorted(anew + _only(stamps, wrong))
        if anew:
            results, spans = read(anew, None)
            made.append(_stamped(tally(results, settings.parsed, spans), anew))
        if not made:
            return stored
        rows = pa.concat_tables(made)
        rows = rows.set_column(rows.column_names.index("settings"), "settings", _settings_of(rows, settings))
        subjects = {each[0]: each.results for each in _only(stamps, arrays.ints(rows, "subject", 0))}
        if settings.are_stored:
            saving.save(self._database, dataset_key, subjects, saving.NewRows(tables.tallies, rows, kind))
        return pa.concat_tables([stored.filter(~touched), rows])

    def _load(
        self, dataset_key: DatasetKey, kind: str, stamps: Sequence[_Stamp], names: Sequence[str]
    ) -> pa.Table:
        table = tables.tallies
        query = sa.select(*(table.c[name] for name in dict.fromkeys((*names, *_STAMP))))
        query = query.where(saving.of_subjects(table, dataset_key, [each[0] for each in stamps], kind))
        return self._database.table(query)

    def _production(
        self, dataset_key: DatasetKey, hours: list[int], evaluators: Collection[str] | None
    ) -> pa.Table:
        parts = []
        for stretch in _stretches(hours):
            source = production_in(dataset_key, stretch[0], stretch[-1]).subquery()
            hour = Quotient(source.c.time_ns, number(HOUR))
            query = sa.select(source, hour.label("subject")).where(saving.listed(hour, stretch))
            if evaluators is not None:
                query = query.where(of_evaluators(source, evaluators))
            parts.append(self._database.table(query))
        return as_production(pa.concat_tables(parts))

    def _sampled_spans(self, dataset_key: DatasetKey, results: pa.Table) -> pa.Table:
        linked = results.select(["subject", "name", "trace_id"]).drop_null()
        sampled = linked.group_by(["subject", "name"]).aggregate([("trace_id", "min"), ("trace_id", "max")])
        traces = {*sampled["trace_id_min"].to_pylist(), *sampled["trace_id_max"].to_pylist()}
        most = _SAMPLED_TRACES * len(sampled["subject"].unique())
        return TraceSpans(self._database, dataset_key, hashes_of(sorted(traces)[:most])).outlines()


def _stretches(hours: list[int]) -> list[list[int]]:
    """Hours that are close are read in one statement. One late result must not take all since with it."""
    return [part.tolist() for part in np.split(hours, np.flatnonzero(np.diff(hours) > 24) + 1)]


def _only(stamps: Sequence[_Stamp], subjects: Ints, *, invert: bool = False) -> list[_Stamp]:
    known = set(subjects.tolist())
    return [each for each in stamps if (each[0] in known) != invert]


def _of_rows(rows: pa.Table, stamps: Sequence[_Stamp]) -> tuple[Ints, Ints, Ints]:
    """The results, spans and reviews of each row's stamp. The stamps are sorted."""
    at = np.searchsorted([each[0] for each in stamps], arrays.ints(rows, "subject", 0))
    spans = [-1 if each.spans is None else each.spans for each in stamps]
    return (
        np.array([each.results for each in stamps])[at],
        np.array(spans)[at],
        np.array(list(map(reviews_in, stamps)))[at],
    )


def _are_current(rows: pa.Table, stamps: Sequence[_Stamp]) -> Flags:
    """Apart from their settings. Counters only grow, so rows that are newer than the stamp will do."""
    results, spans, reviews = _of_rows(rows, stamps)
    current: Flags = (arrays.ints(rows, "changes", 0) >= results) & (
        arrays.ints(rows, "program", 0) == program()
    )
    current &= (spans < 0) | (arrays.ints(rows, "spans", -1) == spans)
    current &= arrays.ints(rows, "reviews", 0) == reviews
    return current


def _settings_of(rows: pa.Table, settings: StoredSettings) -> pa.Array:
    at = pc.index_in(rows["name"], pa.array(settings.texts, pa.string()))
    return pa.array(settings.texts.values(), pa.string()).take(at)


def _changed(rows: pa.Table, settings: StoredSettings) -> Flags:
    differ = pc.not_equal(rows["settings"].fill_null(""), _settings_of(rows, settings).fill_null(""))
    return np.asarray(differ.to_numpy(), np.bool_)


def _stamped(rows: pa.Table, stamps: Sequence[_Stamp]) -> pa.Table:
    """A subject that has no results left gets a row without a `part`, so that it is not made again."""
    if empty := _only(stamps, arrays.ints(rows, "subject", 0), invert=True):
        blank = columns.complete(pa.table({"subject": [each[0] for each in empty]}), TALLIES)
        rows = pa.concat_tables([rows, blank])
    results, spans, reviews = _of_rows(rows, stamps)
    rows = rows.append_column("changes", [results]).append_column("spans", pa.array(spans, mask=spans < 0))
    rows = rows.append_column("program", [np.full(len(spans), program())])
    return rows.append_column("settings", pa.nulls(len(spans), pa.string())).append_column(
        "reviews", [reviews]
    )
