"""SWE-bench's reports, and its leaderboard's files."""

import csv
import json
from collections import Counter

import pytest

from signaldb_core.errors import BadData
from signaldb_core.files.instance_ids import read_instance_ids
from signaldb_core.records.columns import NO_SCORE
from support.files import figures, public, read, refused, rows, rows_of

REPORT = {
    "resolved_ids": ["a"],
    "unresolved_ids": ["b", "c"],
    "empty_patch_ids": ["d"],
    "error_ids": ["e"],
    "incomplete_ids": ["f"],
    "infra_failure_ids": ["c"],
    "failure_reasons": {"c": "out_of_memory"},
    "schema_version": 2,
}
LEADERBOARD = {"resolved": ["a"], "no_generation": ["b"], "no_logs": []}


def outcomes(found):
    return {row["case_id"]: row.get("verdict") or row.get("error") or "crash" for row in found}


def test_only_a_resolved_instance_passes():
    assert outcomes(rows(REPORT)) == {
        "a": "pass",
        "b": "fail",
        "c": "infrastructure_failure",
        "d": "fail",
        "e": "crash",
    }


def test_a_list_of_ids_says_which_unsubmitted_instances_belong_to_the_run():
    found = outcomes(rows(REPORT, instance_ids=tuple("abcdeg")))
    assert (list(found), found["g"]) == (list("abcdeg"), NO_SCORE)


@pytest.mark.parametrize("name", ["harness-100", "harness-baseline-40", "harness-candidate-40"])
def test_other_teams_reports_agree_with_their_totals(name):
    data = public(f"swe-bench/{name}.json").read_bytes()
    theirs = json.loads(data)
    assert Counter(outcomes(rows(data)).values()) == Counter(
        {
            "pass": theirs["resolved_instances"],
            "fail": theirs["unresolved_instances"] + theirs["empty_patch_instances"],
            "crash": theirs["error_instances"],
        }
    )


def test_a_leaderboard_file_gives_its_published_rate_only_with_all_the_ids():
    data = public("swe-bench/leaderboard-results.json").read_bytes()
    assert "lists only the 442 resolved instances" in str(refused(data))
    ids = read_instance_ids(public("swe-bench/outcomes.csv").read_text())
    found = figures(read(data, instance_ids=ids))["resolved"]
    assert (found.results, found.pass_rate) == (500, 0.884)


@pytest.mark.parametrize(("name", "total"), [("outcomes.csv", 372), ("costs.csv", 360.62)])
def test_the_leaderboards_tables_give_their_totals(name, total):
    path = public(f"swe-bench/{name}")
    table = list(csv.DictReader(path.read_text().splitlines()))
    models = tuple(table[0])[1:]
    found = figures(read(path.read_bytes(), case_column="instance_id", score_columns=models))
    assert found["claude-opus-4-5-20251101"].mean * 500 == pytest.approx(total, abs=0.005)
    for model in models:
        ours = found[model].mean * (500 - found[model].errors)
        assert ours == pytest.approx(sum(float(row[model] or 0) for row in table))


def test_the_ids_may_come_beside_the_file_or_in_it():
    expected = {"a": "pass", "b": "fail", "c": "fail"}
    assert outcomes(rows(LEADERBOARD, instance_ids=("c", "b", "a"))) == expected
    for more in ({"instance_ids": ["a", "b", "c"]}, {"instance_ids": "a\nb\nc"}, {"generated": ["a", "c"]}):
        assert outcomes(rows_of(read(LEADERBOARD | more))) == expected


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa\r\n\r\nb \r\na",
        "a, b",
        "repo,instance_id\nx,a\ny,b\n",
        '["a", "b"]',
        '{"instance_id": "a", "patch": ""}\n{"instance_id": "b"}\n',
    ],
)
def test_a_list_of_ids_is_read_as_people_keep_it(text):
    assert read_instance_ids(text) == ("a", "b")


@pytest.mark.parametrize("text", ["", "[1]", '{"repo": "x"}', "[", "Verified instances\na"])
def test_anything_else_is_no_list_of_ids(text):
    with pytest.raises(BadData, match="instance ids"):
        read_instance_ids(text)


def test_what_does_not_add_up_is_refused():
    assert "Give the full list of ids" in str(refused(LEADERBOARD))
    assert "lack 1 that the file names, such as 'a'" in str(refused(LEADERBOARD, instance_ids=("b", "c")))
    assert "`unresolved_instances` is 3" in str(refused(REPORT | {"unresolved_instances": 3}))
    assert "apply to SWE-bench" in str(refused("case_id,name,score\na,n,1\n", instance_ids=("a",)))
