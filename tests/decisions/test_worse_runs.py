"""A clearly worse run never passes, in any format or by any route, and all routes decide alike."""

import random
from dataclasses import replace

import pytest

from support.decisions import spoilings
from support.decisions.formats import FILES, FORMATS, TELEMETRY
from support.decisions.routes import Outcome, cli_gate
from support.decisions.runs import good_run, run_again
from support.decisions.spoilings import SPOILINGS

# What may block each, so that a file that is refused or misread does not count as a catch.
BLOCKED_BY = {
    spoilings.wrong_answers: {"significant_drop", "review_drop"},
    spoilings.crashes: {"max_error_rate", "significant_drop", "review_drop"},
    spoilings.judge_errors: {"max_error_rate"},
    spoilings.dropped_cases: {"max_missing_cases", "max_error_rate"},
    spoilings.dropped_repeats: {"max_error_rate", "lost_cases"},
    spoilings.lost_evaluator: {"missing_evaluator", "max_error_rate"},
    spoilings.lost_cache: {"max_cost_increase_pct"},
}


def two_good_runs(format, chance, ways):
    repeats = chance.randint(2 if spoilings.dropped_repeats in ways else 1, 3) if format.has_repeats else 1
    baseline = good_run(chance, evaluators=format.evaluators, repeats=repeats)
    return baseline, run_again(baseline, chance)


def spoiled(run, chance, *ways):
    for way in sorted(ways, key=SPOILINGS.index):
        run = way(run, chance)
    return replace(run, name="-and-".join(way.__name__ for way in ways))


def assert_blocked(outcome, *ways):
    assert outcome.decision in ("fail", "inconclusive"), (ways, outcome)
    assert set(outcome.gates) & set().union(*map(BLOCKED_BY.get, ways)), (ways, outcome)


def test_each_spoiling_is_tried_in_many_formats():
    assert all(sum(way in format.spoilings for format in FILES) >= 8 for way in SPOILINGS)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("format", FILES, ids=lambda format: format.name)
def test_of_two_files_only_the_unspoiled_one_passes(bare_cli, format):
    chance = random.Random(format.name)
    baseline, candidate = two_good_runs(format, chance, format.spoilings)
    old = format.save(baseline)

    def outcome(run):
        return Outcome.of(cli_gate(bare_cli, old, format.save(run), *format.flags))

    assert outcome(candidate) == Outcome("pass")
    for way in format.spoilings:
        assert_blocked(outcome(spoiled(candidate, chance, way)), way)


@pytest.mark.lengthy
@pytest.mark.sampled(1)
@pytest.mark.parametrize(("engine", "ways"), [("duckdb", SPOILINGS[1::2]), ("postgres", SPOILINGS[::2])])
def test_over_otlp_only_the_unspoiled_run_passes(user, engine, ways):
    """Each run takes the next form and transport, so the two sides mostly differ in them."""
    chance = random.Random(engine)
    formats = iter(chance.sample(TELEMETRY, len(TELEMETRY)))
    baseline, candidate = two_good_runs(TELEMETRY[0], chance, ways)
    next(formats).store(baseline, user)

    def outcome(run):
        next(formats).store(run, user)
        return Outcome.of(user.http_gate(baseline.name, run.name))

    assert outcome(candidate) == Outcome("pass")
    for way in ways:
        assert_blocked(outcome(spoiled(candidate, chance, way)), way)


def assert_every_route_agrees(user, format, chance, mixes):
    """Each mix is the ways in which one candidate is spoiled. With none, it must pass."""
    baseline, candidate = two_good_runs(format, chance, [way for ways in mixes for way in ways])
    old = user.send(baseline, format)
    for ways in mixes:
        if ways:
            assert_blocked(user.outcome(old, user.send(spoiled(candidate, chance, *ways), format)), *ways)
        else:
            assert user.outcome(old, user.send(candidate, format)) == Outcome("pass")


@pytest.mark.lengthy
@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("name", "engine", "mixes"),
    [
        ("inspect.eval", "duckdb", [[], [spoilings.wrong_answers, spoilings.judge_errors]]),
        ("wide.csv", "postgres", [[spoilings.dropped_cases, spoilings.lost_evaluator]]),
        ("logs-grpc", "postgres", [[], [spoilings.dropped_repeats]]),
        ("evals-run", "duckdb", [[spoilings.crashes, spoilings.lost_cache]]),
    ],
)
def test_every_route_decides_alike(user, name, mixes):
    assert_every_route_agrees(user, FORMATS[name], random.Random(name), mixes)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_every_route_decides_alike_in_every_format_on_every_spoiling(user, engine, name):
    format, chance = FORMATS[name], random.Random(f"{name} {engine}")
    # Without repeats to drop, a run may have a single trial of each case.
    ways = [way for way in format.spoilings if engine == "duckdb" or way is not spoilings.dropped_repeats]
    mixes = [[], *([way] for way in ways), chance.sample(ways, chance.randint(2, 3))]
    assert_every_route_agrees(user, format, chance, mixes)


@pytest.mark.slow
@pytest.mark.parametrize("format", FILES, ids=lambda format: format.name)
def test_no_mix_of_spoilings_passes_as_two_files(bare_cli, format):
    for seed in range(50):
        chance = random.Random(f"{format.name} {seed}")
        ways = chance.sample(format.spoilings, chance.randint(1, 3))
        baseline, candidate = two_good_runs(format, chance, ways)
        files = map(format.save, (baseline, spoiled(candidate, chance, *ways)))
        assert_blocked(Outcome.of(cli_gate(bare_cli, *files, *format.flags)), *ways)
