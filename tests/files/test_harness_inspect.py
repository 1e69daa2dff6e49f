"""Inspect logs whose reducers, edits, gaps and usage are easy to misread."""

import pytest

from support.files import read, refused, rows, scored
from support.harness_runs import fault, gate, gate_pair, outcomes, policy


def sample(id="c", epoch=1, value="C", **more):
    return {"id": id, "epoch": epoch, "scores": {"s": {"value": value}}, **more}


def log(*samples, config=(), ids=None, **more):
    spec = {"task": "t", "model": "m", "config": dict(config), "dataset": {"sample_ids": ids}}
    return {"version": 2, "status": "success", "eval": spec, "samples": samples, **more}


def epochs(reducer, values, **more):
    samples = [sample(epoch=epoch, value=value) for epoch, value in enumerate(values, 1)]
    return log(*samples, config={"epochs": len(values), "epochs_reducer": [reducer]}, **more)


def test_a_reducer_decides_the_pass_rate():
    rates = [scored(fault(f"inspect-reducer-{side}.json")).figures().pass_rate for side in ("base", "cand")]
    assert rates == [0.5, 0]
    assert gate_pair("inspect-reducer-*.json").decision == "fail"


@pytest.mark.parametrize(
    ("reducer", "values", "mean"),
    [
        ("max", "IIC", 1),
        ("min", "CCI", 0),
        ("median", "IPC", 0.5),
        ("mode", "ICC", 1),
        ("majority", "IPC", None),
        ("at_least_2", "CPP", 0),
        ("pass_at_2", "CII", 2 / 3),
        ("pass_k_2", "CCI", 1 / 3),
        ("pass_k_4", "CCC", None),
        ("collect", "CI", 0.5),
    ],
)
def test_inspects_own_reducers_need_no_scores_in_the_log(reducer, values, mean):
    assert scored(read(epochs(reducer, values))).case_row("c").cells["s"].mean == pytest.approx(mean)


def test_another_reducers_scores_come_from_the_log():
    stated = [{"scorer": "s", "reducer": "last", "samples": [{"sample_id": "c", "value": "I"}]}]
    assert outcomes(read(epochs("last", "CCI", reductions=stated)).results) == {"c": "fail"}
    assert "lacks the scores of its reducer 'last'" in str(refused(epochs("last", "CCI")))


def test_an_edited_score_wins_over_a_reduction_from_before_the_edit():
    stale = [{"scorer": "s", "reducer": "min", "samples": [{"sample_id": "c", "value": "C"}]}]
    edited = epochs("min", "CI", reductions=stale)
    edited["samples"][1]["scores"]["s"]["history"] = [{"value": "C"}, {"value": "I"}]
    assert outcomes(read(edited).results) == {"c": "fail"}


@pytest.mark.parametrize("ids", [list(range(20)), None])
def test_samples_that_a_drained_run_left_out_are_lost(ids):
    whole = log(*map(sample, range(20)), ids=ids)
    drained = log(*map(sample, range(12)), ids=ids, results={"total_samples": 20, "logged_samples": 12})
    assert scored(read(drained)).figures().task_errors == 8
    assert gate(read(whole), read(drained)).decision == "fail"


def test_an_epoch_that_was_stopped_early_is_no_crash():
    results = {"total_samples": 2, "early_stopping": {"early_stops": [{"id": "c", "epoch": 2}]}}
    found = rows(log(sample(), config={"epochs": 2}, results=results))
    assert [(row["trial"], row.get("error")) for row in found] == [(1, None), (2, "no_score")]


def test_an_invalidated_sample_is_an_evaluator_error():
    [row] = rows(log(sample(invalidation={"author": "ann", "reason": "leaked"})))
    assert (row["error"], row["explanation"], row.get("score")) == ("invalidated", "leaked", None)


def test_an_edit_of_the_metadata_counts():
    edits = [{"metadata_set": {"agent_version": "2"}}, {"metadata_remove": ["agent"]}, {"tags_add": ["x"]}]
    edited = log(sample(), log_updates=[{"edits": edits}])
    edited["eval"]["metadata"] = {"agent_version": "1", "agent": "wrong"}
    assert (read(edited).agent, read(edited).version) == ("t", "2")


@pytest.mark.parametrize(("value", "outcome"), [("C", "pass"), ("I", "crash")])
def test_a_crash_that_was_scored_all_the_same_passes_only_if_correct(value, outcome):
    crashed = sample(value=value, error={"message": "reset"}, events=[{"event": "error"}])
    assert outcomes(read(log(crashed)).results) == {"c": outcome}


def test_cached_tokens_count():
    base, longer, cold = (fault(f"inspect-cache-{side}.json") for side in ("base", "cand", "cold"))
    assert [scored(file).figures().tokens for file in (base, longer, cold)] == [2150, 20150, 2150]
    decisions = [gate(base, file, policy("tokens-10.toml")).decision for file in (longer, cold)]
    assert decisions == ["fail", "pass"]


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"input_tokens_cache_write": 400}, (500, 10)),
        ({"input_tokens_cache_read": 80, "total_tokens": 110}, (100, 10)),
        ({"total_tokens": 150}, (100, 50)),
    ],
)
def test_tokens_add_up_to_the_total(usage, tokens):
    [row] = rows(log(sample(model_usage={"m": {"input_tokens": 100, "output_tokens": 10, **usage}})))
    assert (row["tokens_in"], row["tokens_out"]) == tokens


@pytest.mark.parametrize(("cache", "latency"), [(None, 1000), ("read", None)])
def test_what_a_grader_or_a_cache_takes_is_not_the_agents(cache, latency):
    def call(tokens, **more):
        return {"event": "model", "output": {"usage": {"input_tokens": tokens, "total_cost": tokens}}, **more}

    events = [
        call(7, cache=cache),
        {"event": "span_begin", "type": "scorers", "working_start": 1.0},
        call(90),
    ]
    [row] = rows(log(sample(events=events, total_time=9, model_usage={"m": {"input_tokens": 97}})))
    assert (row["tokens_in"], row["cost_usd"], row.get("latency_ms")) == (7, 7, latency)


def test_a_log_without_costs_is_priced_so_that_a_lost_cache_shows():
    def run(cached):
        usage = {"input_tokens": 10_000 - cached, "input_tokens_cache_read": cached, "output_tokens": 100}
        return read(log(*(sample(n, model_usage={"openai/gpt-4o": usage}) for n in range(10))))

    assert [scored(run(cached)).figures().cost_usd for cached in (9000, 0)] == pytest.approx([0.01475, 0.026])
    assert [each.gate for each in gate(run(9000), run(0)).reasons] == ["max_cost_increase_pct"]
