"""Reading and managing runs, settings and accounts."""

import json

import pyarrow.parquet as pq
import pytest

from support.mock_server import MockServer, Reply
from support.tenant import ADMIN_KEY


def rows(failing, count=40, **more):
    return [
        {
            "case_id": f"case-{n:02}",
            "name": "Correctness",
            "score": int(n not in failing),
            "category": "refund" if n < 20 else "faq",
            "explanation": f"Wrong answer to question {n}." if n in failing else None,
            "input": f"Question {n}?",
            "output": "No idea." if n in failing else "Certainly.",
            **more,
        }
        for n in range(count)
    ]


@pytest.fixture
def two_runs(tenant):
    tenant.upload("before", rows({39}, 41, latency_ms=1000, tokens_in=100, cost_usd=0.02))
    after = rows(set(range(12)), latency_ms=1500, tokens_in=90, cost_usd=0.03)
    after[30] |= {"score": None, "error": "timeout"}
    tenant.upload("after", after, version="2")


def test_a_comparison_says_what_got_worse_on_which_cases_and_why(cli, two_runs):
    words = cli("evals", "compare", "latest:1", "after", "--limit", 2).words
    for expected in (
        "Worse by more than noise: Correctness",
        "12 cases regressed · 1 improved · 27 unchanged · 1 unjudged · 1 missing",
        "Correctness 97.6% → 69.2%",
        "▼ Latency p95 1.00 s → 1.50 s +50.0%",
        "Tokens 100 → 90 -10.0%",
        "Cost $0.0200 → $0.0300 +50.0%",
        "case-00 refund\n▼ Correctness pass 1.000 → fail 0.000\nWrong answer to question 0.",
        "And 10 more: signaldb-cli evals cases after --baseline before --only regressions",
        "but not now\ncase-30 Correctness errored",
        "baseline only\ncase-40",
    ):
        assert expected in words
    assert "Better by more than noise: Correctness" in cli("evals", "compare", "after", "before").words


def test_a_drop_that_may_be_noise_is_not_called_worse(cli, tenant):
    tenant.upload("before", rows({1}))
    tenant.upload("after", rows({2, 3}))
    words = cli("evals", "compare", "before", "after").words
    assert "No evaluator is worse by more than noise; a pass rate's drop of under" in words


def test_an_evaluator_that_the_candidate_lost_is_named_at_the_top(cli, tenant):
    tenant.upload("before", [*rows(()), *rows((), name="Safety")])
    tenant.upload("after", rows(()))
    assert "! Judged nothing in the candidate: Safety" in cli("evals", "compare", "before", "after").words


def test_a_drop_in_one_category_is_named_even_if_the_total_hides_it(cli, tenant):
    tenant.upload("before", rows(set(range(20, 32))))
    tenant.upload("after", rows(set(range(12))))
    words = cli("evals", "compare", "before", "after").words
    assert "Worse by more than noise: Correctness (in refund)" in words
    assert "refund 20 12 0 ▼ Correctness -60.0 pt" in words


def test_a_rise_is_worse_where_lower_is_better(cli, two_runs):
    cli("evals", "evaluators", "set", "Correctness", "--direction", "lower")
    words = cli("evals", "compare", "after", "before").words
    assert "▼ Correctness (lower is better) 0.692 → 0.976" in words


@pytest.mark.parametrize(
    ("command", "path", "params"),
    [
        ("runs --version 2", "/evals/runs", {"version": "2"}),
        (
            "compare before after --tools",
            "/evals/compare",
            {"baseline": "before", "candidate": "after", "tools": 1},
        ),
        (
            "cases after --only failing --offset 3",
            "/evals/cases",
            {"run": "after", "only": "failing", "offset": 3},
        ),
        ("case after case-01", "/evals/case", {"run": "after", "case": "case-01"}),
        ("evaluators", "/evals/evaluators", {}),
    ],
)
def test_json_is_the_apis_answer(cli, tenant, two_runs, command, path, params):
    assert cli("evals", *command.split(), "--json").json == tenant.get(path, **params)


def test_runs_cases_and_overviews_read_as_tables(cli, two_runs):
    assert "40 1 69.2% 1.50 s 90 $0.0300 before" in cli("evals", "runs").words
    assert "No runs" in cli("evals", "runs", "--agent", "nobody").words
    listed = cli("evals", "cases", "after", "--baseline", "before", "--only", "improvements").words
    assert listed.splitlines()[1:] == ["case-39 faq pass improvement ▲ Correctness"]
    assert "triage · 2 runs · 81 results" in cli("evals", "agents").words
    assert "Correctness higher 81 1" in cli("evals", "evaluators").words


def test_a_case_shows_both_answers_and_the_judges_reason(cli, two_runs):
    words = cli("evals", "case", "after", "case-01", "--baseline", "before").words
    assert "Input Question 1?\nBefore Certainly.\nNow No idea." in words
    assert "Wrong answer to question 1." in words
    assert "case-40 · faq · missing" in cli("evals", "case", "after", "case-40", "--baseline", "before").words


@pytest.mark.lengthy
def test_a_run_is_closed_pinned_and_deleted(cli, two_runs):
    assert "Status errors: 1 evaluator error" in cli("evals", "close", "after").words
    assert (
        "before is now @pinned"
        in cli("evals", "pin", "latest:1", "--agent", "triage", "--set", "golden").words
    )
    assert cli("evals", "compare", "@pinned", "after", "--json").json["baseline"]["run_id"] == "before"
    assert not cli("evals", "pin", "before", "--remove", "--json").json["pinned"]
    refused = cli("evals", "delete", "before")
    assert (refused.code, "--yes" in refused.err) == (2, True)
    assert cli("evals", "delete", "before", "--yes").words == "Deleted run before with its 41 results."
    assert cli("evals", "compare", "before", "after").code == 2


@pytest.mark.lengthy
def test_an_export_takes_its_format_from_the_file_name_and_uploads_again(cli, two_runs, tmp_path):
    assert len([json.loads(line) for line in cli("evals", "export", "after").out.splitlines()]) == 40
    for name in ("run.parquet", "run.csv"):
        assert cli("evals", "export", "after", "-o", tmp_path / name).code == 0
    assert pq.read_table(tmp_path / "run.parquet").num_rows == 40
    again = cli("evals", "upload", tmp_path / "run.csv", "--agent", "a", "--version", "1", "--set", "s")
    assert "Correctness 40 1 0.692" in again.words


def test_a_broken_download_leaves_the_old_file_alone(cli, tenant, two_runs, tmp_path):
    target = tmp_path / "run.jsonl"
    target.write_text("old")
    replies = (
        Reply(body=tenant.get("/evals/run", id="after")),
        Reply(body=b"{}\n", headers={"Content-Length": 99}),
    )
    with MockServer(*replies) as server:
        assert cli("evals", "export", "after", "-o", target, "--url", server.url).code == 2
    assert target.read_text() == "old"


def test_evaluator_settings_add_up_until_reset(cli):
    def change(*flags):
        return cli("evals", "evaluators", "set", "Toxicity", *flags)

    change("--direction", "lower", "--scale", "-1", "5", "--pass-label", "ok", "--pass-label", "fine")
    assert change("--pass-threshold", 0, "--min-change", 0.5, "--fail-label", "rude", "--json").json == {
        "direction": "lower",
        "pass_threshold": 0,
        "min_change": 0.5,
        "scale": [-1, 5],
        "pass_labels": ["ok", "fine"],
        "fail_labels": ["rude"],
    }
    for bad in (
        (),
        ("--scale", 5, 1),
        ("--min-change", -1),
        ("--pass-threshold", "nan"),
        ("--fail-label", "OK"),
    ):
        ended = change(*bad)
        assert (ended.code, ended.err.count("\n"), "unexpected" in ended.err) == (2, 1, False)
    assert change("--reset").words == "Toxicity is read with the defaults."


def test_an_operator_sets_up_a_tenant_and_takes_it_down(cli, monkeypatch):
    assert cli("admin", "tenant", "list").code == 2  # With a tenant's key.
    monkeypatch.setenv("SIGNALDB_ADMIN_KEY", ADMIN_KEY)

    def admin(words):
        return cli("admin", *words.split())

    assert "shop Shop main" in admin("tenant create shop --name Shop --default-dataset main").words
    assert "30 days 500" in admin("tenant change shop --retention-days 30 --records-per-second 500").words
    assert "30 days not set" in admin("tenant change shop --records-per-second 0").words
    assert "shop Shop main" in admin("tenant list").words
    admin("dataset create shop staging")
    assert "main yes\nstaging no" in admin("dataset list shop").words

    created = admin(
        "api-key create shop --name ci --scope evals:write --scope logs:read --dataset staging"
    ).words
    key_id, key = created.splitlines()[0].split()[-1], created.split()[-1]
    assert "Dataset staging" in cli("whoami", "--api-key", key, "--dataset-id", "staging").words
    changed = admin(f"api-key change shop {key_id} --scope evals:read --all-datasets --json").json
    assert (changed["name"], changed["scopes"], changed["dataset_ids"]) == ("ci", ["evals:read"], None)
    listed = admin("api-key list shop").words
    assert key_id in listed and key not in listed
    admin(f"api-key revoke shop {key_id}")
    assert cli("whoami", "--api-key", key).code == 2

    assert [admin(words).code for words in ("dataset delete shop staging", "tenant delete shop")] == [2, 2]
    assert [admin(words).code for words in ("dataset delete shop staging -y", "tenant delete shop -y")] == [
        0,
        0,
    ]
    assert "shop" not in admin("tenant list").words
