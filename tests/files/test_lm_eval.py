"""lm-evaluation-harness's samples."""

import json
import math
from statistics import fmean

import pytest

from signaldb_core.records.columns import NO_SCORE
from support.files import FAULTS, figures, jsonl, public, read, refused, rows


def sample(doc_id=0, doc=None, **metrics):
    return {"doc_id": doc_id, "doc": doc, "filter": "none", "metrics": list(metrics), **metrics}


def means(content):
    return {name: each.mean for name, each in figures(read(content)).items()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lmeval-one-row.jsonl", {"exact_match": 1}),
        ("lmeval-filters-base.jsonl", {"exact_match,strict": 1, "exact_match,loose": 0}),
        ("lmeval-filters-cand.jsonl", {"exact_match,strict": 0, "exact_match,loose": 1}),
    ],
)
def test_each_filter_is_an_evaluator(name, expected):
    assert means((FAULTS / name).read_bytes()) == expected


def test_another_teams_samples_give_lm_evals_mean():
    data = public("harness-files/lmeval-samples-math.jsonl").read_bytes()
    scores = [json.loads(line)["exact_match"] for line in data.splitlines()]
    found = figures(read(data))["exact_match"]
    assert (found.mean, found.pass_rate, found.results) == (fmean(scores), fmean(scores), len(scores))


@pytest.mark.parametrize(
    ("metric", "value", "name", "score", "direction"),
    [
        ("acc_norm", 1.0, "acc_norm", 1, "higher"),
        ("ter", 40.0, "ter", 40, "lower"),
        ("mine", 3, "mine", 3, None),
        ("perplexity", -2.5, "log_perplexity", 2.5, "lower"),
        ("word_perplexity", [-30.0, 10], "log_word_perplexity", 3, "lower"),
        ("bits_per_byte", [-8 * math.log(2), 4], "bits_per_byte", 2, "lower"),
        ("brier_score", [1, "[2.5e-01 7.5e-01]"], "brier_score", 0.125, "lower"),
        ("f1", [1, 0], "label_match", 0, "higher"),
        ("mcc", [1, "1"], "label_match", 1, "higher"),
    ],
)
def test_what_a_sample_holds_becomes_a_score_that_runs_the_right_way(metric, value, name, score, direction):
    [row] = rows(jsonl(sample(**{metric: value})))
    assert (row["name"], row["score"], row.get("direction")) == (name, pytest.approx(score), direction)


def test_instructions_are_averaged_as_lm_eval_does():
    lines = jsonl(sample(0, inst_level_acc=[True, True, False]), sample(1, inst_level_acc=[False]))
    assert figures(read(lines))["inst_level_acc"].results == 4


def test_a_metric_with_no_value_for_a_case_is_an_error():
    found = rows(jsonl(sample(acc=1, bleu=["a cat", "a dog"], mine=math.nan)))
    assert [row.get("error") for row in found] == [None, "not_scored_per_case", NO_SCORE]
    assert "no case has a score" in str(refused(jsonl(sample(ter=["a cat", "a dog"]))))


def test_a_listed_metric_without_a_key_is_refused():
    assert "lists the metric 'ACC'" in str(refused(jsonl(sample(acc=1) | {"metrics": ["ACC"]})))


def test_joined_tasks_keep_their_documents_apart():
    found = rows(
        jsonl(sample(0, {"q": "a"}, acc=1), sample(0, {"q": "b"}, acc=0), sample(0, {"q": "a"}, acc=1))
    )
    assert found[0]["case_id"] == found[2]["case_id"] != found[1]["case_id"]
    assert [(row["trial"], row["input"]) for row in found[1:]] == [(0, '{"q": "b"}'), (1, '{"q": "a"}')]


def test_filters_that_an_older_version_does_not_name_are_not_repeats():
    old = {"doc_id": 0, "doc": {}, "filtered_resps": ["4"], "doc_hash": "ab"}
    assert means(jsonl(old | {"acc": 1}, old | {"acc": 0})) == {"acc": 1, "acc,filter-2": 0}


@pytest.mark.parametrize("indent", [None, 2])
def test_the_file_of_totals_points_to_the_samples(indent):
    totals = {"results": {"gsm8k": {"exact_match,none": 0.5}}, "configs": {}, "versions": {}}
    assert "--log_samples" in str(refused(json.dumps(totals, indent=indent)))
