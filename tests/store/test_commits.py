import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from signaldb_core.records.batch import Rejection
from signaldb_core.times import HOUR
from signaldb_store import Store, Unstorable, WalPosition
from signaldb_store.read.exported import everything
from signaldb_store.read.runs import RunFilter
from signaldb_store.write import commits
from support.batches import make_batch, new_caller
from support.quick_forms import examples

TRACE, OTHER_TRACE = "ab" * 16, "cd" * 16
LONG_AGO = 1_600_000_000 * 10**9


@pytest.fixture
def dataset_key(store):
    return new_caller(store)[1].dataset_key


def scores(run_id, count=3, **fields):
    return [{"run_id": run_id, "case_id": f"c{n}", "name": "E", "score": 1.0, **fields} for n in range(count)]


def stored(store, dataset_key, run_id):
    run = store.runs.get(dataset_key, run_id)
    return store.records.scoring(run).num_rows if run else 0


def test_a_batch_is_stored_once_however_often_it_is_committed(store, dataset_key):
    batch = make_batch(dataset_key, scores("r"))
    assert store.commits.commit([batch, batch], WalPosition("w", 2)) == 1
    assert store.commits.commit([batch], WalPosition("w", 1)) == 1
    assert stored(store, dataset_key, "r") == store.runs.get(dataset_key, "r").results == 3
    assert (store.commits.position("w").sequence, store.commits.position("other").sequence) == (2, 0)


def test_tenants_with_the_same_ids_stay_apart(store, dataset_key):
    other = new_caller(store)[1].dataset_key
    span = {"trace_id": TRACE, "span_id": "1" * 16}
    ours = make_batch(dataset_key, scores("r", 3, trace_id=TRACE), spans=[span | {"name": "ours"}])
    theirs = make_batch(other, scores("r", 5, trace_id=TRACE), ingest_id=ours.ingest_id)
    store.commits.commit([ours, theirs], None)
    assert (stored(store, dataset_key, "r"), stored(store, other, "r")) == (3, 5)
    assert store.records.of_trace(other, TRACE, 100).num_rows == 5
    assert store.records.spans(dataset_key, TRACE)["name"].to_pylist() == ["ours"]
    assert store.records.spans(other, TRACE).num_rows == 0
    assert store.records.traces_of(store.runs.get(other, "r")).outlines().num_rows == 0


def test_writers_that_race_store_each_batch_once(store, dataset_key):
    batches = [make_batch(dataset_key, scores(f"r{n % 4}") + scores(None, 1)) for n in range(24)]
    orders = [batches, batches[::-1], batches[1::2] + batches[::2]]

    def commit_all(order):
        return sum(store.commits.commit(order[n : n + 6], None) for n in range(0, 24, 6))

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(commit_all, orders)) == 48
    for run in store.runs.matching(dataset_key, RunFilter(), 10):
        assert run.results == store.records.scoring(run).num_rows == 18
    assert sum(hour.results for hour in store.read_model.hours(dataset_key, 0, time.time_ns() // HOUR)) == 24


def test_the_earliest_result_with_a_value_names_the_run_in_any_order(store, dataset_key):
    rows = [
        {"time_ns": LONG_AGO + 1, "set": "s"},
        {"time_ns": LONG_AGO + 2, "agent": "b", "set": "t"},
        {"time_ns": LONG_AGO + 2, "agent": "B"},
    ]
    for n, order in enumerate(itertools.permutations(rows)):
        together = [make_batch(dataset_key, scores(f"together{n}", 1, **row)) for row in order]
        store.commits.commit(together, None)
        for row in order:
            store.commits.commit([make_batch(dataset_key, scores(f"apart{n}", 1, **row))], None)
    runs = store.runs.matching(dataset_key, RunFilter(), 100)
    assert len(runs) == 12
    assert {(r.agent, r.version, r.set, r.started_ns, r.last_result_ns) for r in runs} == {
        ("B", None, "s", LONG_AGO + 1, LONG_AGO + 2)
    }


awkward = st.sampled_from(["", "\ufeff", "\\.", "\n\\.\n", '"', "\r", "\r\n", ",", "NULL", "\\N", "%s", "$1"])
texts = st.none() | awkward | st.text(st.characters(codec="utf-8", exclude_characters="\0"))
results = st.fixed_dictionaries(
    {
        "explanation": texts,
        "label": texts,
        "score": st.none() | st.floats(allow_nan=False, allow_infinity=False),
        "trial": st.none() | st.integers(0, 2**63 - 1),
    }
)


@settings(max_examples=examples(25), suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rows=st.lists(results, min_size=1, max_size=20), prefix=awkward)
def test_values_come_back_exactly(store, dataset_key, rows, prefix):
    run_id = f"{prefix}{time.time_ns()}"
    store.commits.commit(
        [make_batch(dataset_key, [row | {"run_id": run_id, "case_id": prefix} for row in rows])], None
    )
    run = store.runs.get(dataset_key, run_id)
    assert store.records.of_cases(run, [prefix], list(rows[0])).to_pylist() == rows
    assert store.records.of_cases(run, [prefix], ["label"])["label"].to_pylist() == [r["label"] for r in rows]


def test_each_record_keeps_its_own_resource(store, dataset_key):
    def batch(*services):
        origins = [{"origin": n, "service_name": name} for n, name in enumerate(services)]
        rows = [{"run_id": "r", "origin": n, "label": name} for n, name in enumerate(services)]
        return make_batch(dataset_key, rows[::-1], origins=origins)

    store.commits.commit([batch("a", "b"), batch("b", "c", "a")], None)
    store.commits.commit([batch("c"), make_batch(dataset_key, scores("r", 1))], None)
    rows = pa.concat_tables(everything(store.database, store.runs.get(dataset_key, "r")))
    assert rows.num_rows == 7
    assert rows["service_name"].to_pylist() == rows["label"].to_pylist()


def test_a_span_sent_in_two_exports_is_read_once(store, dataset_key):
    span = {"trace_id": TRACE, "span_id": "1" * 16}
    store.commits.commit(
        [make_batch(dataset_key, scores("r", trace_id=TRACE), spans=[span | {"name": "first"}])], None
    )
    store.commits.commit([make_batch(dataset_key, spans=[span | {"name": "second"}])], None)
    assert store.records.spans(dataset_key, TRACE)["name"].to_pylist() == ["first"]
    assert store.records.traces_of(store.runs.get(dataset_key, "r")).outlines()["name"].to_pylist() == [
        "first"
    ]


def test_a_refused_batch_stores_nothing_and_is_visible_until_replayed(store, dataset_key):
    good = make_batch(dataset_key, scores("good"))
    bad = make_batch(dataset_key, scores("bad", trace_id="not hex"))
    with pytest.raises(Unstorable):
        store.commits.commit([good, bad], WalPosition("w", 2))
    assert (stored(store, dataset_key, "good"), store.commits.position("w").sequence) == (0, 0)

    store.commits.set_aside(bad, "refused", WalPosition("w", 2))
    assert store.ingests.status(dataset_key, bad.ingest_id).status == "quarantined"
    assert store.ingests.runs_set_aside(dataset_key, ["good", "bad"]) == {"bad"}
    assert [held.run_ids for held in store.ingests.health(dataset_key).quarantined] == [["bad"]]

    store.commits.commit([replace(bad, results=bad.results.drop_columns("trace_id"))], None)
    assert store.ingests.status(dataset_key, bad.ingest_id).status == "stored"
    assert store.ingests.runs_set_aside(dataset_key, ["bad"]) == set()


def test_a_deleted_run_stays_deleted_but_can_be_sent_anew(store, dataset_key):
    upload = make_batch(dataset_key, scores("r"), upload_run_id="r")
    late = make_batch(dataset_key, scores("r") + scores("kept") + scores(None, 2))
    store.commits.commit([upload], None)
    store.deletions.delete_run(store.runs.get(dataset_key, "r"))

    store.commits.commit([upload, late], None)
    assert (store.runs.get(dataset_key, "r"), stored(store, dataset_key, "kept")) == (None, 3)
    assert store.records.production(dataset_key, 0, late.arrived_ns // HOUR).num_rows == 2
    assert [(r.reason, r.count) for r in store.ingests.health(dataset_key).rejections] == [("run_deleted", 3)]

    store.commits.commit([replace(upload, arrived_ns=time.time_ns())], None)
    assert stored(store, dataset_key, "r") == 3


def test_deleting_a_run_removes_only_the_traces_that_nothing_else_refers_to(store, dataset_key):
    spans = [{"trace_id": trace, "span_id": "1" * 16} for trace in (TRACE, OTHER_TRACE)]
    rows = scores("r", trace_id=TRACE) + scores("r", trace_id=OTHER_TRACE) + scores("kept", trace_id=TRACE)
    store.commits.commit([make_batch(dataset_key, rows, spans=spans)], None)
    store.deletions.delete_run(store.runs.get(dataset_key, "r"))
    assert store.records.outlines(dataset_key, [TRACE, OTHER_TRACE])["trace_id"].to_pylist() == [TRACE]


def test_records_count_once_after_their_requests_are_forgotten(store, dataset_key):
    rejected = (Rejection(reason="invalid_span_id", detail="why", count=1),)
    export = make_batch(dataset_key, scores("export"), rejections=rejected)
    upload = make_batch(dataset_key, scores("upload"), upload_run_id="upload")
    store.commits.commit([export, upload], None)
    store.commits.forget_ingests(time.time_ns())
    assert store.ingests.health(dataset_key).rejections == []
    store.commits.commit([export, upload], None)
    assert (stored(store, dataset_key, "export"), stored(store, dataset_key, "upload")) == (3, 3)


def test_only_the_newest_exports_are_known_by_their_ids(store, dataset_key, monkeypatch):
    monkeypatch.setattr(commits, "MAX_EXPORTS_KNOWN", 2)
    batches = [make_batch(dataset_key, scores("r"), upload_run_id=run) for run in ("r", None, None, None)]
    store.commits.commit(batches, None)
    store.commits.forget_ingests(0)
    known = [store.ingests.status(dataset_key, batch.ingest_id).status == "stored" for batch in batches]
    assert known == [True, False, True, True]


def test_writers_that_race_with_other_batches_store_each_record_once(store, dataset_key):
    rows = [row | {"time_ns": LONG_AGO + n} for n, row in enumerate(scores("r", 20) + scores(None, 20))]
    orders = [rows, rows[::-1], rows[1::2] + rows[::2]] * 2

    def commit_all(order):
        for start in range(0, 40, 20):
            store.commits.commit([make_batch(dataset_key, order[start : start + 20])], None)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(commit_all, orders))
    assert stored(store, dataset_key, "r") == store.records.production(dataset_key, 0, 2**21).num_rows == 20
    assert store.ingests.health(dataset_key).duplicates == 5 * 40


def test_ids_are_not_reused_after_a_restart(tmp_path, database_url):
    first = Store.open(data_dir=tmp_path, database_url=database_url)
    caller = new_caller(first)[1]
    first.accounts.delete_tenant(caller.tenant_id)
    first.close()
    second = Store.open(data_dir=tmp_path, database_url=database_url)
    assert second.uuid == first.uuid
    assert new_caller(second)[1].dataset_key.tenant > caller.dataset_key.dataset
    second.close()
