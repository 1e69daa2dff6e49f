"""What reads and the read model's job cost, in rows and statements."""

import random
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pyarrow as pa
import pytest

from signaldb_core.records.columns import SENT_RESULTS
from signaldb_query.operations.comparisons import cases, comparisons
from signaldb_query.operations.overviews.agents import list_agents
from signaldb_query.operations.overviews.evaluators import list_evaluators
from signaldb_query.operations.runs import catalog
from signaldb_store.derived import backlog, rollups
from signaldb_store.derived.backlog import ReadModelBacklog
from signaldb_store.derived.recent import Recent
from support import random_runs
from support.batches import make_batch
from support.read_model import Dataset, before_each_statement, check_runs, spans_of, tidy_runs

# Both engines give the same rows and take the same statements.
on_one_engine = pytest.mark.parametrize("engine", ["duckdb"])


@pytest.fixture
def dataset(store):
    return Dataset(store)


@contextmanager
def counting(database):
    """The statements that were run, and the rows of results and spans that they gave."""
    cost, stream = SimpleNamespace(statements=[], results=0, spans=0), database.stream

    def streaming(connection, query):
        for part in stream(connection, query):
            for name in ("results", "spans"):
                setattr(cost, name, getattr(cost, name) + part.num_rows * (f"{name}." in str(query)))
            yield part

    database.stream = streaming
    with before_each_statement(database, cost.statements.append):
        yield cost


def test_after_the_job_lists_and_overviews_read_no_record(dataset):
    dataset.put([*tidy_runs(5, 4), {"agent": "triage", "name": "Tone", "score": 1}], spans=spans_of(5, 4))
    dataset.run_job()
    with counting(dataset.store.database) as cost:
        assert list_agents(dataset.context, source="both").agents[0].results == 61
        assert len(list_evaluators(dataset.context).evaluators) == 3
        assert all(run.latency_ms for run in catalog.list_runs(dataset.context).runs)
    assert (cost.results, cost.spans) == (0, 0)
    with counting(dataset.store.database) as cost:
        assert comparisons.compare(dataset.context, "run-0", "run-1", limit=0).p95_latency_ms
    assert (cost.results, cost.spans) == (24, 0)
    assert dataset.run_job() == 0


@pytest.mark.lengthy
@on_one_engine
def test_many_runs_take_the_statements_of_a_few(store):
    def statements(runs):
        dataset = Dataset(store)
        dataset.put(tidy_runs(runs, 2), spans=spans_of(runs, 2))
        with counting(store.database) as reading:
            assert list_agents(dataset.context).agents[0].runs == runs
        with counting(store.database) as building:
            dataset.run_job()
        return len(reading.statements), len(building.statements)

    assert statements(20) == statements(2)


@pytest.mark.lengthy
@on_one_engine
def test_the_job_works_in_bounded_steps_and_leaves_a_growing_run_alone(dataset, monkeypatch):
    monkeypatch.setattr(rollups, "RESULTS_AT_ONCE", 12)
    dataset.put(tidy_runs(6, 2))
    now = SimpleNamespace(seconds=0)
    job, read = ReadModelBacklog(dataset.store.database, dataset.model, lambda: now.seconds), []
    for now.seconds in (0, 1):
        dataset.put(tidy_runs(1, 1, first=9))
        steps = job.steps(dataset.key)
        with counting(dataset.store.database) as cost:
            read += [cost.results for _ in steps]
    assert read == [12, 24, 36]
    now.seconds = backlog._PATIENCE
    dataset.put(tidy_runs(1, 1, first=9))
    assert len(list(job.steps(dataset.key))) == 1


@on_one_engine
def test_the_job_rests_between_its_steps_during_a_burst_and_catches_up_after_it(dataset, monkeypatch):
    monkeypatch.setattr(rollups, "RESULTS_AT_ONCE", 12)
    dataset.put(tidy_runs(6, 2))
    now = SimpleNamespace(seconds=0, burst=True)

    def clock():
        now.seconds += 0.001
        return now.seconds

    job = ReadModelBacklog(dataset.store.database, dataset.model, clock, lambda: now.burst)
    steps = []
    for now.seconds, now.burst in ((0, True), (1, True), (2, False)):
        steps.append(len(list(job.steps(dataset.key))))
    assert steps == [0, 1, 2]


@pytest.mark.lengthy
@on_one_engine
def test_a_read_makes_up_only_what_is_behind(dataset):
    dataset.put(tidy_runs(5, 4), spans=spans_of(4, 4))
    dataset.run_job()
    dataset.put(tidy_runs(1, 1, first=2, trial=1))
    with counting(dataset.store.database) as cost:
        assert list_agents(dataset.context).agents[0].results == 63
    assert cost.results == 15

    dataset.run_job()
    dataset.put(spans=[random_runs.span(random.Random(0), trace, 1) for trace in (4800, 77_000)])
    with counting(dataset.store.database) as cost:
        assert catalog.get_run(dataset.context, "run-4").latency_ms
        catalog.list_runs(dataset.context)
    assert cost.spans == 1


@pytest.mark.lengthy
@on_one_engine
def test_a_changed_setting_reads_only_its_evaluator(dataset):
    crash = {"run_id": "run-0", "case_id": "lost", "kind": 1, "task_error": "KeyError"}
    dataset.put([*tidy_runs(5, 4), crash], spans=spans_of(5, 4))
    dataset.run_job()
    dataset.set("Unused", direction="lower")
    assert dataset.run_job() == 0
    for settings in ({"pass_threshold": 0.9}, {"direction": "neutral"}):
        dataset.set("Tone", **settings)
        for read in (list_agents, catalog.list_runs):
            with counting(dataset.store.database) as cost:
                read(dataset.context)
            assert (cost.results, cost.spans) == (5 * 4 + 1, 0)
        check_runs(dataset, dataset.store.evaluators.settings(dataset.key))


@on_one_engine
def test_readers_at_once_share_the_work(dataset):
    dataset.put(tidy_runs(5, 4))
    start, answers = threading.Barrier(4), []

    def read():
        start.wait()
        answers.append(list_agents(dataset.context).agents)

    with counting(dataset.store.database) as cost:
        readers = [threading.Thread(target=read) for _ in range(4)]
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join()
    assert cost.results == 60 and answers == answers[:1] * 4


@pytest.mark.lengthy
@on_one_engine
def test_one_case_reads_only_its_own_records(store):
    def cost_of(size):
        dataset = Dataset(store)
        dataset.put(tidy_runs(2, size, input="long " * 100), spans=spans_of(2, size))
        dataset.run_job()
        with counting(store.database) as cost:
            case = cases.get_case(
                dataset.context, comparisons.find_runs(dataset.context, "run-0", "run-1"), "case-2"
            )
        assert case.change.outcome == "regression" and case.candidate.trace
        return cost.results, cost.spans, len(cost.statements)

    assert cost_of(60) == cost_of(3)


@pytest.mark.lengthy
def test_a_comparisons_stability_outlasts_the_process_until_its_history_changes(dataset):
    def put(run, failing=()):
        common = {"run_id": f"run-{run}", "agent": "triage", "name": "Tone", "time_ns": started + run}
        dataset.put([common | {"case_id": f"case-{n}", "score": float(n not in failing)} for n in range(40)])

    def in_another_process():
        dataset.model.lists, dataset.model.lineups = Recent(1 << 20, 9), Recent(1 << 20, 9)
        with counting(dataset.store.database) as cost:
            found = comparisons.find_runs(dataset.context, "run-8", "run-9")
            change = cases.get_case(dataset.context, found, "case-2").change
        return change.stability, change.record, cost.results

    started = time.time_ns()
    dataset.set("Tone", pass_threshold=0.5)
    for run in range(2, 10):
        put(run, failing=range(6) if run == 9 else ())
    dataset.run_job()
    assert comparisons.compare(dataset.context, "run-8", "run-9").stability.broken == 6
    stability, record, results_read = in_another_process()
    assert (stability, record) == ("broken", "passed 7 of 7 before") and results_read < 10
    put(1, failing=[2])
    assert in_another_process()[1] == "passed 7 of 8 before"


@on_one_engine
def test_a_list_that_was_shown_gives_a_cases_neighbours_until_it_changes(dataset):
    dataset.put(tidy_runs(2, 6))
    context, wanted = dataset.context, cases.CaseSearch(only="regressions")
    cases.list_cases(context, comparisons.load(context, "run-0", "run-1"), wanted)

    def neighbours():
        return cases.list_holding(context, comparisons.find_runs(context, "run-0", "run-1"), wanted, "case-2")

    with counting(dataset.store.database) as cost:
        assert neighbours() == (wanted, ["case-2", "case-5"])
    assert cost.results == 0
    for name in random_runs.NAMES:
        dataset.set(name, direction="lower")
    assert neighbours()[0].only == "all"


@pytest.mark.lengthy
@on_one_engine
def test_a_comparison_is_remembered_but_not_what_can_change_without_its_results(dataset):
    dataset.put(tidy_runs(2, 3))
    first = comparisons.compare(dataset.context, "run-0", "run-1", limit=0)
    catalog.pin_run(dataset.context, "run-0")
    catalog.close_run(dataset.context, "run-1")
    with counting(dataset.store.database) as cost:
        again = comparisons.compare(dataset.context, "run-0", "run-1", limit=0)
    assert (cost.results, again.evaluators) == (0, first.evaluators)
    assert (again.baseline.pinned, again.candidate.status, again.p95_latency_ms) == (True, "complete", None)
    dataset.put(spans=spans_of(2, 3))
    assert comparisons.compare(dataset.context, "run-0", "run-1").p95_latency_ms.cases == 3


@on_one_engine
def test_a_run_that_cannot_be_built_does_not_hold_up_the_older_ones(dataset, monkeypatch):
    monkeypatch.setattr(rollups, "SUBJECTS_AT_ONCE", 1)
    dataset.put(tidy_runs(2, 1))
    build, built, newest = dataset.model.build_runs, [], max(run.run for run in dataset.runs())

    def failing(key, runs):
        built.append(runs[0].run)
        return 1 / 0 if built[-1] == newest else build(key, runs)

    monkeypatch.setattr(dataset.model, "build_runs", failing)
    now = SimpleNamespace(seconds=0)
    job = ReadModelBacklog(dataset.store.database, dataset.model, lambda: now.seconds)
    for now.seconds in range(4):
        with suppress(ZeroDivisionError):
            list(job.steps(dataset.key))
    assert built == sorted((run.run for run in dataset.runs()), reverse=True)


def test_what_is_remembered_is_bounded():
    recent, made = Recent(most_bytes=10, most_entries=2), []
    for key, size in ("a1", "b1", "a1", "c1", "b1", "d9", "e2", "d9", ("f", 11), ("f", 11), "d9"):
        recent.get(key, partial(made.append, key), lambda _, size=size: int(size))
    assert "".join(made) == "abcbdedff"


@pytest.mark.lengthy
@on_one_engine
def test_other_waiting_results_cost_a_comparison_nothing(dataset):
    def waiting(trace):
        search = {"awaited_span_id": f"{1:016x}", "ranks": 0, "climbed": 0}
        return {
            "time_ns": time.time_ns(),
            "kind": 0,
            "name": "E",
            "trace_id": random_runs.trace_id(trace),
        } | search

    dataset.put(tidy_runs(2, 2))
    sent = pa.Table.from_pylist([waiting(9000 + n) for n in range(50)], SENT_RESULTS)
    dataset.store.commits.commit([replace(make_batch(dataset.key), results=sent)], None)
    dataset.run_job()
    assert dataset.store.waiting.has_any(dataset.key)
    with counting(dataset.store.database) as cost:
        comparisons.compare(dataset.context, "run-0", "run-1", limit=0)
    assert cost.results == 12  # It counts waiting ones too.
