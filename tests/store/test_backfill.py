"""The records of format 1 get the ids that they would get today."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import pytest

from signaldb_core.times import HOUR
from signaldb_store import tables
from signaldb_store.write import backfill, duplicates, rows
from support import otlp
from support.batches import new_caller
from support.otlp import ARRIVED_NS, CASE, RUN

EARLIER = ARRIVED_NS - HOUR
SPAN = {"trace_id": otlp.TRACE_ID, "span_id": otlp.SPAN_ID}
OTHER_SPAN = SPAN | {"trace_id": bytes(range(16))}


def scored(case, **fields):
    return otlp.result({RUN: "r", CASE: case}, **fields)


RESENT = scored("resent", time_unix_nano=EARLIER)
EXPORTS = [
    otlp.logs(RESENT, scored("milliseconds", time_unix_nano=EARLIER // 10**6)),
    otlp.logs(*[scored("repeated", time_unix_nano=EARLIER)] * 2, RESENT),
    otlp.logs(otlp.result(time_unix_nano=EARLIER, **SPAN), otlp.result(time_unix_nano=EARLIER, **OTHER_SPAN)),
    otlp.traces(otlp.span({RUN: "r", CASE: "waited"})),
    otlp.logs(otlp.log(body="note", time_unix_nano=EARLIER)),
]


def commit(store, dataset_key, exports, suffix=""):
    for export in exports:
        batch = otlp.read(export, dataset_key=(dataset_key.tenant, dataset_key.dataset)).batch
        store.commits.commit([replace(batch, ingest_id=batch.ingest_id + suffix)], None)
    store.waiting.resolve(dataset_key)


def stored(store, dataset_key):
    with store.database.read() as connection:
        records = [
            sorted(
                connection.execute(
                    table.select()
                    .with_only_columns(table.c.record_id, table.c.time_ns, table.c.sent_ns)
                    .where(tables.within(table, dataset_key))
                ).all()
            )
            for table in (tables.results, tables.waiting_results, tables.logs)
        ]
    run = store.runs.get(dataset_key, "r")
    return records, run.results, run.started_ns, run.last_result_ns


@pytest.fixture
def format_1(store, monkeypatch):
    """Stores exports as format 1 did: every record, under the time that it came with, and without an id."""

    todays_hashes = rows.origin_hashes

    def fill(exports):
        dataset_key = new_caller(store)[1].dataset_key
        with monkeypatch.context() as patch:
            patch.setattr(
                rows,
                "_identified",
                lambda records: (
                    records.append_column("record_id", [np.arange(len(records))]) if len(records) else records
                ),
            )
            patch.setattr(rows, "origin_hashes", lambda origins: pc.negate(todays_hashes(origins)))
            patch.setattr(duplicates, "copies", lambda *given: np.zeros(len(given[-1]), bool))
            commit(store, dataset_key, exports)
        with store.database.write() as connection:
            for table in (tables.results, tables.waiting_results, tables.logs):
                connection.execute(
                    table.update().where(tables.within(table, dataset_key)).values(record_id=None)
                )
        return dataset_key

    return fill


@pytest.mark.lengthy
def test_it_leaves_what_commits_would_have_and_goes_on_after_a_kill(store, format_1, monkeypatch, caplog):
    old, new = format_1(EXPORTS), new_caller(store)[1].dataset_key
    assert (store.runs.get(old, "r").results, store.runs.get(old, "r").started_ns) == (6, EARLIER // 10**6)
    commit(store, new, EXPORTS)

    monkeypatch.setattr(backfill, "ROWS_AT_ONCE", 1)
    monkeypatch.setattr(backfill, "_BATCHES_TOGETHER", 1)
    identify, starts = backfill._identify, 0

    def one_step_only(*given):
        identify(*given)
        if steps:
            raise KeyboardInterrupt
        steps.append(given)

    monkeypatch.setattr(backfill, "_identify", one_step_only)
    with caplog.at_level(logging.INFO, backfill.__name__):
        while "migrated the store" not in caplog.text:
            steps, starts = [], starts + 1
            with suppress(KeyboardInterrupt):
                backfill.run(store.database)
    assert starts == 5 and "0 of 8 records (0%)" in caplog.text
    assert stored(store, old) == stored(store, new)
    assert stored(store, old)[1:] == (5, EARLIER, ARRIVED_NS)

    commit(store, old, EXPORTS, suffix="again")
    assert stored(store, old) == stored(store, new)


def test_it_keeps_equal_records_without_a_time_which_may_be_real_repeats(store, format_1):
    old = format_1([otlp.logs(scored("a")), otlp.logs(scored("a"), scored("b"))])
    backfill.run(store.database)
    assert store.records.scoring(store.runs.get(old, "r")).num_rows == 3


def test_it_drops_copies_among_more_waiting_results_than_a_step_holds(store, format_1, monkeypatch):
    waits = [otlp.result({RUN: "r"}, time_unix_nano=EARLIER + n, **SPAN) for n in range(5)]
    old = format_1([otlp.logs(RESENT, *waits), otlp.logs(waits[0], waits[-1])])
    for module, limit in (
        (backfill, "ROWS_AT_ONCE"),
        (backfill, "_BATCHES_TOGETHER"),
        (duplicates, "_FEW_RECORDS"),
    ):
        monkeypatch.setattr(module, limit, 1)
    backfill.run(store.database)
    assert store.waiting.by_run(old) == {"r": 5}
