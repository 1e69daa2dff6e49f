"""Many runs tallied at once, and one evaluator tallied anew, against each run scored by itself."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from signaldb_core.records import columns
from signaldb_core.scoring.facts import doubts_among, facts_of
from signaldb_core.scoring.pass_rule import rules_for
from signaldb_core.scoring.scored_run import ScoredRun, VerdictCounts, direction_in_doubt
from signaldb_core.scoring.tallies import VERDICT_COUNTS, as_production, retally, tally
from signaldb_core.scoring.trial_verdicts import with_trial_verdicts_applied
from support import random_runs
from support.scored import settings_of

SCHEMA = pa.schema(
    [*columns.SCORING, ("subject", pa.int64()), ("agent", pa.string()), ("version", pa.string())]
)


def draw(chance, subjects, *, production=False):
    rows = []
    for subject in range(subjects):
        agents, versions = (chance.choice([["x"], ["x", "y", None]]) if production else [None] for _ in "av")
        rows += [
            row | {"subject": 7 * subject, "agent": chance.choice(agents), "version": chance.choice(versions)}
            for row in random_runs.results(chance, chance.choice([1, 4, 12, 40]))
        ]
    chance.shuffle(rows)
    table = pa.Table.from_pylist([row | {"time_ns": chance.randrange(50)} for row in rows], SCHEMA)
    return as_production(table) if production else table


def draw_settings(chance):
    return settings_of({name: chance.choice([{}, *random_runs.SETTINGS]) for name in random_runs.NAMES})


def own(table, **values):
    for name, value in values.items():
        table = table.filter(pc.field(name).is_null() if value is None else pc.field(name) == value)
    return table


@pytest.mark.lengthy
@pytest.mark.sampled(2)
@pytest.mark.parametrize("production", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_each_subject_has_the_figures_that_it_has_alone(seed, production):
    chance = random.Random(seed)
    results, settings = draw(chance, 15, production=production), draw_settings(chance)
    tallies = tally(results, settings)
    for subject in results["subject"].unique().to_pylist():
        applied = with_trial_verdicts_applied(own(results, subject=subject))
        for agent in applied["agent"].unique().to_pylist():
            alone = ScoredRun(own(applied, agent=agent), rules_for([applied], settings))
            rows = own(tallies, subject=subject, agent=agent)

            def total(column, name, rows=rows):
                return sum(own(rows, name=name)[column].to_pylist())

            assert VerdictCounts(*(total(column, None) for column in VERDICT_COUNTS)) == alone.verdict_counts
            figures = alone.figures().evaluators
            assert {each.name for each in figures} == set(rows["name"].drop_null().to_pylist())
            for each in figures:
                for column in ("results", "errors", "scored", "task_errors", "trials"):
                    assert total(column, each.name) == getattr(each, column)
                assert total("passes", each.name) == round((each.pass_rate or 0) * each.judged)
                assert total("passes", each.name) + total("fails", each.name) == each.judged
                assert total("passed_trials", each.name) == round((each.trial_pass_rate or 0) * each.trials)
                assert bool(total("direction_in_doubt", each.name)) == direction_in_doubt(each.name, alone)
                assert bool(total("pass_rate_in_doubt", each.name)) == (each.doubt == "direction")
                assert production or own(rows, name=each.name)["mean"].to_pylist() == [each.mean]


@pytest.mark.parametrize("production", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_one_evaluator_and_the_crashes_give_its_new_tallies_or_say_that_they_cannot(seed, production):
    chance = random.Random(seed)
    results, before = draw(chance, 80, production=production), draw_settings(chance)
    old, enough = tally(results, before), 0
    for name, changed in zip(random_runs.NAMES * 2, random_runs.SETTINGS, strict=True):
        after = before | settings_of({name: changed})
        part = results.filter((pc.field("name") == name) | pc.field("task_error").is_valid())
        rows, wrong = retally(old, np.asarray(pc.equal(old["name"], name).fill_null(False)), part, after)
        kept = ~np.isin(old["subject"], wrong)
        assert rows.filter(kept).drop_columns("separable").to_pylist() == (
            tally(results, after).filter(kept).drop_columns("separable").to_pylist()
        )
        enough += 80 - len(wrong)
    assert enough > 60


@pytest.mark.lengthy
def test_the_facts_of_two_runs_show_the_doubts_that_their_scores_do():
    chance, unknown = random.Random(0), 0
    for _ in range(100):
        settings = draw_settings(chance) if chance.random() < 0.3 else {}
        tables = [with_trial_verdicts_applied(draw(chance, 1)) for _ in "ab"]
        rules = rules_for(tables, settings)
        runs = [ScoredRun(table, rules) for table in tables]
        found = doubts_among(
            [facts_of(ScoredRun.alone(table, settings)) for table in tables], rules, list(rules)
        )
        unknown += found is None
        assert found in (
            None,
            {
                name: any(name in run.decided_by_score for run in runs)
                for name in rules
                if direction_in_doubt(name, *runs)
            },
        )
    assert unknown < 20
