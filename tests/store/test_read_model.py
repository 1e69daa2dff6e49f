"""Derived data against plain recomputation from the records, and what reads cost in rows and statements."""

import random
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import sqlalchemy as sa

from signaldb_core.compare.lineup import Lineup, line_up
from signaldb_core.compare.pairing import inputs_of, pair_cases
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.runs import RunFigures
from signaldb_core.records.columns import NO_ROWS, SENT_RESULTS
from signaldb_core.scoring.run_data import RunData
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.scoring.tallies import TALLIES, as_production, tally
from signaldb_core.scoring.trial_verdicts import with_trial_verdicts_applied
from signaldb_core.times import HOUR
from signaldb_query.operations.comparisons import cases, comparisons
from signaldb_query.operations.context import Context
from signaldb_query.operations.overviews.agents import list_agents
from signaldb_query.operations.overviews.evaluators import list_evaluators
from signaldb_query.operations.runs import catalog
from signaldb_store import tables
from signaldb_store.derived import activities, backlog, inputs, rollups
from signaldb_store.derived.backlog import Backlog
from signaldb_store.derived.recent import Recent
from signaldb_store.engines.database import Database
from signaldb_store.read.runs import RunFilter
from support import random_runs
from support.batches import make_batch, new_caller
from support.quick_forms import examples

# Both engines give the same rows and take the same statements.
on_one_engine = pytest.mark.parametrize("engine", ["duckdb"])


class Killed(BaseException):
    pass


class Dataset:
    """A tenant of a store that has no server, so that the test says when the job runs."""

    def __init__(self, store):
        self.store, principal = store, new_caller(store)[1]
        self.key, self.model = principal.dataset_key, store.read_model
        writer = SimpleNamespace(wait_until_stored=lambda *_: True)
        self.context = Context(SimpleNamespace(store=store, writer=writer), principal)

    def put(self, results=(), **fields):
        self.store.commits.commit([make_batch(self.key, results, **fields)], None)

    def set(self, name, **settings):
        self.store.evaluators.replace_settings(self.key, name, EvaluatorSettings(**settings))

    def runs(self):
        return self.store.runs.matching(self.key, RunFilter(), 1000)

    def run_job(self):
        """Returns how many steps it took."""
        now = SimpleNamespace(seconds=0)
        job, steps = Backlog(self.store.database, self.model, lambda: now.seconds), 0
        while self.key in job.datasets():
            steps += sum(1 for _ in job.steps(self.key))
            now.seconds += 5
            assert now.seconds < 500
        return steps

    def derived_rows(self):
        with self.store.database.read() as connection:
            return {
                table.name: len(
                    connection.execute(table.select().where(tables.within(table, self.key))).all()
                )
                for table in tables.DERIVED
            }


@pytest.fixture
def dataset(store):
    return Dataset(store)


@contextmanager
def before_each_statement(database, call):
    """Arrow reads go around SQLAlchemy."""
    stream = database.stream

    def streaming(connection, query):
        call(str(query))
        return stream(connection, query)

    def executing(_connection, _cursor, statement, *_):
        call(statement)

    database.stream, database.fetch = streaming, partial(Database.fetch, database)
    sa.event.listen(database.engine, "before_cursor_execute", executing)
    try:
        yield
    finally:
        sa.event.remove(database.engine, "before_cursor_execute", executing)
        del database.stream, database.fetch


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


def plain_data(dataset, run):
    records = dataset.store.records
    results = records.scoring(run).combine_chunks()
    traces = results["trace_id"].unique().drop_null().to_pylist()
    spans = records.outlines(dataset.key, traces) if traces else NO_ROWS
    sources = sorted(results["source"].unique().drop_null().to_pylist())
    return RunData(
        results=results,
        spans=spans,
        describe=lambda figures: catalog.describe(run, figures, sources, set_aside=False, coverage=None),
    )


def check_runs(dataset, settings):
    runs = dataset.runs()
    for run, listed in zip(runs, catalog.describe_all(dataset.context, runs), strict=True):
        data = plain_data(dataset, run)
        plain = ScoredRun.alone(with_trial_verdicts_applied(data.results), settings, data.spans)
        assert RunFigures(**dict(listed)) == plain.figures()


def check_tallies(dataset, settings):
    def comparable(table):
        table = table.filter(pc.field("part").is_valid()).select(TALLIES.names)
        return sorted(map(repr, table.drop_columns(["span_types", "separable"]).to_pylist()))

    def alone(results, subject):
        return tally(results.append_column("subject", pa.repeat(subject, results.num_rows)), settings)

    model, records, stored = dataset.model, dataset.store.records, dataset.model.settings(dataset.key)
    runs, hours = dataset.runs(), [each._replace(spans=None) for each in model.hours(dataset.key, 0, 2**21)]
    plain = [alone(records.scoring(run), run.run) for run in runs]
    plain += [alone(as_production(records.production(dataset.key, h.hour, h.hour)), h.hour) for h in hours]
    found = [model.tallies.of_runs(dataset.key, [run.stamp for run in runs], stored)]
    found += [model.tallies.of_hours(dataset.key, hours, stored)]
    assert comparable(pa.concat_tables(found)) == comparable(
        pa.concat_tables([TALLIES.empty_table(), *plain])
    )


def check_pair(dataset, settings, chance):
    if len(runs := dataset.runs()) < 2:
        return
    pair, context = chance.sample(runs, 2), dataset.context
    ids, data = [run.run_id for run in pair], [plain_data(dataset, run) for run in pair]
    texts = [inputs._read(dataset.model.records(dataset.key), [run.stamp])[0] for run in pair]
    for run, own in zip(pair, texts, strict=True):
        sent = dataset.store.records.of_cases(run, random_runs.CASES, ["case_id", "input"])
        assert inputs_of([sent]).items() <= own.items()

    class Plain(Lineup):
        def activities(self):
            records = dataset.model.records(dataset.key)
            return [activities._read(records, [run.stamp]).get(run.stamp) for run in pair]

    plain = Plain(runs=line_up(data, settings, [pair_cases(*texts, *(each.results for each in data))]))

    for case_id in chance.sample(plain.pair.cases, min(2, len(plain.pair.cases))):
        case = cases.get_case(context, comparisons.find_runs(context, *ids), case_id)
        for each in case.change.evaluators:
            each.explanation = None
        of_a_trial = {"tools", "baseline_trace_id", "candidate_trace_id"}  # A case shows its worst.
        expected = plain.pair.change(case_id).model_dump(exclude=of_a_trial)
        assert case.change.model_dump(exclude=of_a_trial) == expected
        for side, whole in zip((case.baseline, case.candidate), plain.runs, strict=True):
            row = whole.scored.case_row(case_id)
            assert (side and side.cells) == (row and row.cells)
            own = [each for each in whole.results.to_pylist() if each["case_id"] == case_id]
            assert not side or side.trace_id in {each["trace_id"] for each in own}
            assert not side or side.total_results == whole.results["case_id"].to_pylist().count(case_id)
    found, expected = comparisons.load(context, *ids).compare(), plain.compare()
    assert found == expected


def play(dataset, seed, turns):
    chance, now, unsent = random.Random(seed), time.time_ns(), [(t, n) for t in range(48) for n in (1, 2, 3)]
    chance.shuffle(unsent)

    def send_results():
        run = chance.randrange(4)
        rows = random_runs.results(chance, chance.choice([3, 20]), range(12 * (run % 3), 12 * (run % 3) + 12))
        dataset.put([row | {"run_id": f"run-{run}", "agent": "triage"} for row in rows])

    def send_production():
        rows = random_runs.results(chance, 10, range(36, 48))
        about = {"agent": "triage", "version": chance.choice(["1", "2"])}
        dataset.put([row | about | {"time_ns": now - chance.randrange(2 * HOUR)} for row in rows])

    def send_spans():
        if sent := [unsent.pop() for _ in range(min(20, len(unsent)))]:
            dataset.put(spans=[random_runs.span(chance, *each) for each in sent])

    def change_setting():
        dataset.set(chance.choice(random_runs.NAMES), **chance.choice(random_runs.SETTINGS))

    def delete_run():
        for run in dataset.runs()[-1:]:
            dataset.store.deletions.delete_run(run)

    def kill_job():
        statements, fatal = count(), chance.randrange(40)

        def die(_):
            if next(statements) == fatal:
                raise Killed

        with suppress(Killed), before_each_statement(dataset.store.database, die):
            dataset.run_job()

    events = [
        send_results,
        send_production,
        send_spans,
        change_setting,
        delete_run,
        kill_job,
        dataset.run_job,
    ]
    for event in [send_results] * 3 + chance.choices(events, [3, 1, 3, 4, 0.5, 2, 1], k=turns):
        event()
        settings = dataset.store.evaluators.settings(dataset.key)
        for check in chance.sample([check_runs, check_tallies, lambda *given: check_pair(*given, chance)], 2):
            if chance.random() < 0.6:
                check(dataset, settings)


def test_derived_answers_are_those_of_the_records(dataset):
    play(dataset, 0, examples(14))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 9))
def test_derived_answers_are_those_of_the_records_at_length(dataset, seed):
    play(dataset, seed, 40)


def tidy_runs(runs, cases, first=0, **fields):
    return [
        {"run_id": f"run-{run}", "agent": "triage", "case_id": f"case-{case}", "name": name}
        | {"score": (run + case) % 3 / 2, "trace_id": random_runs.trace_id(1200 * run + case), **fields}
        for run in range(first, first + runs)
        for case in range(cases)
        for name in random_runs.NAMES
    ]


def spans_of(runs, cases):
    chance = random.Random(0)
    return [random_runs.span(chance, 1200 * run + case, 1) for run in range(runs) for case in range(cases)]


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


@on_one_engine
def test_the_job_works_in_bounded_steps_and_leaves_a_growing_run_alone(dataset, monkeypatch):
    monkeypatch.setattr(rollups, "RESULTS_AT_ONCE", 12)
    dataset.put(tidy_runs(6, 2))
    now = SimpleNamespace(seconds=0)
    job, read = Backlog(dataset.store.database, dataset.model, lambda: now.seconds), []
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

    job = Backlog(dataset.store.database, dataset.model, clock, lambda: now.burst)
    steps = []
    for now.seconds, now.burst in ((0, True), (1, True), (2, False)):
        steps.append(len(list(job.steps(dataset.key))))
    assert steps == [0, 1, 2]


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
    job = Backlog(dataset.store.database, dataset.model, lambda: now.seconds)
    for now.seconds in range(4):
        with suppress(ZeroDivisionError):
            list(job.steps(dataset.key))
    assert built == sorted((run.run for run in dataset.runs()), reverse=True)


def test_what_is_remembered_is_bounded():
    recent, made = Recent(most_bytes=10, most_entries=2), []
    for key, size in ("a1", "b1", "a1", "c1", "b1", "d9", "e2", "d9", ("f", 11), ("f", 11), "d9"):
        recent.get(key, partial(made.append, key), lambda _, size=size: int(size))
    assert "".join(made) == "abcbdedff"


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


def test_nothing_is_kept_of_a_run_that_is_deleted_while_it_is_being_built(dataset):
    dataset.put(tidy_runs(2, 2, input="question"), spans=spans_of(2, 2))
    dataset.run_job()
    assert sum(map(bool, dataset.derived_rows().values())) == len(tables.DERIVED) - 1
    dataset.put(tidy_runs(2, 1, trial=1))
    stamps = dataset.model.with_spans(dataset.key, [run.stamp for run in dataset.runs()])
    records, settings = dataset.model.records(dataset.key), dataset.model.settings(dataset.key)
    records.spans(stamps)
    for run in dataset.runs():
        dataset.store.deletions.delete_run(run)
    dataset.model.summaries.of(dataset.key, stamps, settings, records)
    dataset.model.tallies.of_runs(dataset.key, stamps, settings, (), records)
    assert not any(dataset.derived_rows().values())


def test_previous_runs_follow_agent_set_and_start(dataset):
    chance, now = random.Random(0), time.time_ns()
    dataset.put(
        [
            {"run_id": f"run-{run}", "name": "E", "time_ns": now - chance.randrange(8)}
            | {name: chance.choice(["x", None]) for name in ("agent", "set")}
            for run in range(30)
        ]
    )
    runs, expected = dataset.runs(), {}
    for run in runs:
        alike = (each for each in runs if (each.agent, each.set) == (run.agent, run.set))
        if before := next((each for each in alike if each.started_ns < run.started_ns), None):
            expected[run.run_id] = before.run_id
    for some in (runs, runs[3:9], [run for run in runs if run.agent], *([run] for run in runs[::3])):
        own = {run.run_id: expected[run.run_id] for run in some if run.run_id in expected}
        assert dataset.store.runs.previous_ids(dataset.key, some) == own
