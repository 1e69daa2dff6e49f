"""Derived data against plain recomputation from the records."""

import random
import time
from contextlib import suppress
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from signaldb_core.compare.lineup import Lineup, line_up
from signaldb_core.compare.pairing import inputs_of, pair_cases
from signaldb_core.scoring.tallies import TALLIES, as_production, tally
from signaldb_core.stability.history import CaseContent
from signaldb_core.times import HOUR
from signaldb_query.operations.comparisons import cases, comparisons
from signaldb_query.operations.comparisons.history import earlier_runs
from signaldb_store import tables
from signaldb_store.derived import activities, inputs
from support import random_runs
from support.quick_forms import examples
from support.read_model import Dataset, before_each_statement, check_runs, plain_data, spans_of, tidy_runs
from support.seeds import seeds


class Killed(BaseException):
    pass


@pytest.fixture
def dataset(store):
    return Dataset(store)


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


class PlainHistory:
    def __init__(self, dataset, baseline, candidate):
        self._dataset, self._pair = dataset, [candidate, baseline]
        self._earlier = earlier_runs(dataset.context, baseline, candidate)
        self.run_ids = [run.run_id for run in self._earlier]

    def results(self, runs, case_ids):
        found = (self._dataset.store.records.scoring(run) for run in self._earlier[:runs])
        return [
            own if case_ids is None else own.filter(pc.field("case_id").isin(list(case_ids))) for own in found
        ]

    def contents(self, runs, case_ids):
        stamps = [run.stamp for run in self._pair + self._earlier[:runs]]
        return [
            CaseContent(
                set_version=None, edited=None, inputs={c: hash(texts[c]) for c in case_ids if c in texts}
            )
            for texts in inputs._read(self._dataset.model.records(self._dataset.key), stamps)
        ]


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

    lined_up = line_up(data, settings, [pair_cases(*texts, *(each.results for each in data))])
    history = PlainHistory(dataset, *pair)
    plain = Plain(runs=lined_up, history=history if history.run_ids else None)

    for case_id in chance.sample(plain.pair.cases, min(2, len(plain.pair.cases))):
        case = cases.get_case(context, comparisons.find_runs(context, *ids), case_id)
        for each in case.change.evaluators:
            each.explanation = None
        expected = plain.pair.change(case_id)
        plain.stability(0.05).mark([expected] if plain.history else [])
        assert case.change.model_dump(exclude={"tools"}) == expected.model_dump(exclude={"tools"})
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


@pytest.mark.parametrize("seed", seeds(quick=0, in_ci=2, soak=8))
def test_derived_answers_are_those_of_the_records_at_length(dataset, seed):
    play(dataset, 1 + seed, 40)


def test_nothing_is_kept_of_a_run_that_is_deleted_while_it_is_being_built(dataset):
    dataset.put(tidy_runs(2, 2, input="question"), spans=spans_of(2, 2))
    dataset.run_job()
    assert sum(map(bool, dataset.derived_rows().values())) == len(tables.DERIVED) - 2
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
