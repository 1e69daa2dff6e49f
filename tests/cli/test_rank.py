"""`evals rank`, on files, stored runs and both."""

import random

import pytest

from signaldb_cli.checks.many_runs import local_runs
from signaldb_client import Client
from signaldb_core.errors import BadData
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.ranking.outcomes import RankTerms
from signaldb_core.ranking.standings import Standings
from support import eval_sets, random_runs, swe_bench
from support.files import jsonl
from support.mcp_clients import over_http
from support.scenario import put_both


@pytest.fixture(params=["duckdb", "postgres"])
def engine(request):
    return request.param


def rows(skill, cases=range(30)):
    return [
        {"case_id": f"c{at}", "trial": trial, "name": name, "cost_usd": skill / 10, "latency_ms": at + skill}
        | {"input": f"question {at}" + ", reworded" * (at == skill == 5)}
        | (
            {"error": "timeout"}
            if (at, skill) == (4, 7)
            else {"score": (at * 7 + trial + skill) % 11 * skill / 70}
        )
        for at in cases
        for trial in (0, 1)
        for name in ("Correctness", "Toxicity")
    ]


def figures(ranking):
    systems = [
        {k: v for k, v in each.items() if k not in ("run_id", "agent", "version")}
        for each in ranking["systems"]
    ]
    return ranking | {"systems": systems}


def test_the_24_systems_of_swe_bench_have_their_reference_values(bare_cli, tmp_path):
    files = swe_bench.files(tmp_path)
    found = bare_cli("evals", "rank", *files, "--json").json
    ranges = {each["name"]: each["rank_interval"] for each in found["systems"]}
    assert (found["separated_pairs"], found["total_pairs"], found["cases"]) == (195, 276, 500)
    assert [*ranges.items()][:3] + [*ranges.items()][-1:] == [
        ("claude-opus-4-5-20251101", [1, 3]),
        ("gemini-3-pro-preview-20251118", [1, 3]),
        ("sonnet-4-5-20250929", [1, 8]),
        ("qwen2-5-coder-32b-instruct", [24, 24]),
    ]
    floor = {each["removed"]: each["leader_stays"] for each in found["noise_floor"]}
    assert floor == pytest.approx({10: 0.70, 50: 0.57, 100: 0.54}, abs=0.015)
    assert [each["name"] for each in found["systems"] if each["frontier"]] == [
        *("claude-opus-4-5-20251101", "gemini-3-pro-preview-20251118"),
        *("gpt-5.1-2025-11-13", "gpt-5", "deepseek-v3.2-reasoner"),
    ]
    best = found["systems"][0]
    assert (best["pass_rate"], best["cost_usd"]) == pytest.approx((0.744, 360.62 / 500), abs=1e-4)
    assert found["cheapest"]["name"] == "gemini-3-pro-preview-20251118" and best["latency_ms"] is None
    shown = bare_cli("evals", "rank", *reversed(files)).words
    assert "3 sonnet-4-5-20250929 3 1–8 70.6% 66.5% to 74.4% $0.5583 9–24" in shown


@pytest.mark.lengthy
@pytest.mark.sampled(1)
@pytest.mark.parametrize("terms", [[], ["--evaluator", "Toxicity", "--by", "mean"], ["--cases-in", "every"]])
def test_files_stored_runs_and_exports_give_one_answer_in_any_order(
    cli, tenant, tmp_path, monkeypatch, terms
):
    monkeypatch.chdir(tmp_path)
    with Client(tenant.server.api_url, tenant.key) as client:
        client.set_evaluator_settings("Toxicity", EvaluatorSettings(direction="lower"))
    (tmp_path / "policy.toml").write_text('evaluators.Toxicity.direction = "lower"')
    for name, own in {"a": rows(3), "b": rows(7), "c": rows(5, range(25))}.items():
        (tmp_path / f"{name}.jsonl").write_bytes(jsonl(*own))
        tenant.upload(f"run-{name}", own, version=name)
        assert cli("evals", "export", f"run-{name}", "--output", f"{name}.csv").code == 0
    answers = [
        figures(cli("evals", "rank", *given.split(), *terms, "--limit", 50, "--json").json)
        for given in (
            "run-a latest:b run-c",
            "run-c run-a run-b",
            "b.jsonl c.jsonl a.jsonl --policy policy.toml",
            "a.jsonl run-c latest:b",
            "c.csv a.csv b.csv",
        )
    ]
    assert all(each == answers[0] for each in answers) and len(answers[0]["grid"]) == answers[0]["cases"]
    assert {each["name"]: each["unjudged"] for each in answers[0]["systems"]} == {"a": 0, "b": 1, "c": 0}
    assert any("1 case (c5) differ in" in each["detail"] for each in answers[0]["differences"])


@pytest.mark.lengthy
def test_usage_from_spans_and_the_tool_s_answer_are_the_route_s(cli, tenant, tmp_path):
    put_both(tenant)
    stored = cli("evals", "rank", "old", "new", "--json").json
    assert stored["systems"][0]["latency_ms"] and "/evals/rank?run=" in cli("evals", "rank", "old", "new").out
    exported = (
        tmp_path / f"{next(each['name'] for each in stored['systems'] if each['run_id'] == 'new')}.jsonl"
    )
    cli("evals", "export", "new", "--output", exported)
    mixed = cli("evals", "rank", "old", exported, "--json").json
    assert figures(mixed)["systems"] == figures(stored)["systems"]
    with over_http(tenant.server.api_url, tenant.key) as agent:
        assert agent.call("rank_eval_runs", runs=["old", "new"]) == stored


@pytest.mark.slow
def test_untidy_runs_rank_alike_on_the_server_and_downloaded(tenant):
    def or_refusal(work):
        try:
            return work().model_dump(mode="json")
        except BadData as error:
            return str(error)

    ranked = 0
    with Client(tenant.server.api_url, tenant.key) as client:
        for seed in range(6):
            chance, run_ids = random.Random(seed), [f"{seed}-{at}" for at in range(3)]
            for run_id in run_ids:
                about = {
                    "run_id": run_id,
                    "set_version": chance.choice([None, "v1", "v2"]),
                    "source": "upload",
                }
                tenant.put(
                    [row | about for row in random_runs.results(chance, chance.choice([1, 20, 60, 60, 60]))]
                )
            with local_runs(run_ids, lambda: client) as source:
                for terms in ({}, {"evaluator": "Tone", "by": "mean"}, {"cases_in": "any"}):
                    here = or_refusal(lambda: Standings(source, RankTerms(**terms)).ranking(9))  # noqa: B023
                    assert here == or_refusal(lambda: client.rank(run_ids, **terms, limit=9)), seed  # noqa: B023
                    ranked += isinstance(here, dict)
    assert ranked > 5


def test_a_ranking_is_never_stale(cli, tenant):
    def rates():
        return {
            each["name"]: each["pass_rate"] for each in tenant.get("/evals/rank", run=["a", "b"])["systems"]
        }

    for name in "ab":
        tenant.upload(name, [{"case_id": "x", "name": "E", "score": 0.6}], version=name)
    assert rates() == {"a": 1, "b": 1}
    tenant.upload("b", [{"case_id": "y", "name": "E", "score": 0.9}], version="b")
    assert rates() == {"a": 0.5, "b": 1}
    assert cli("evals", "evaluators", "set", "E", "--pass-threshold", "0.7").code == 0
    assert rates() == {"a": 0, "b": 0.5}
    review = {"run": "a", "case": "x", "evaluator": "E", "verdict": "pass"}
    assert tenant.http.post("/evals/reviews", json={"reviews": [review]}).is_success
    assert rates() == {"a": 0.5, "b": 0.5}


def test_a_stored_set_shows_what_a_run_skipped_also_in_its_export(cli, tenant, tmp_path):
    eval_sets.create(tenant, [eval_sets.case(f"c{at}") for at in range(10)])
    tenant.upload("old", rows(7, range(6)), version="old")
    tenant.http.post("/eval-sets/golden/cases", json={"cases": [eval_sets.case("c10")]}).raise_for_status()
    tenant.upload("new", rows(7, range(11)), version="new")
    cli("evals", "export", "old", "--output", tmp_path / "old.jsonl")
    for old in ("old", tmp_path / "old.jsonl"):
        found = cli("evals", "rank", old, "new", "--json").json
        assert (found["cases"], found["leader"], found["differences"][0]["kind"]) == (
            11,
            "new",
            "set_version",
        )


def test_one_file_may_hold_the_systems_and_like_stems_take_their_paths(bare_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "xy":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "r.csv").write_text("case_id,name,score\na,E,1")
    (tmp_path / "all.csv").write_text("case_id,model,name,score\na,small,E,0\na,large,E,1")

    def names(*given):
        return [each["name"] for each in bare_cli("evals", "rank", *given, "--json").json["systems"]]

    assert names("x/r.csv", "y/r.csv") == ["x/r.csv", "y/r.csv"]
    assert names("all.csv", "--system", "small", "--system", "large") == ["large", "small"]
    for given, said in {
        ("x/r.csv",): "2 to 100 runs, not 1",
        ("x/r.csv",) * 101: "not 101",
        ("x/r.csv", "y/../x/r.csv"): "given twice",
        ("x/r.csv", "typo"): "'typo' is not a file",
        ("x/r.csv", "none.csv"): "none.csv",
    }.items():
        ended = bare_cli("evals", "rank", *given)
        assert ended.code == 2 and said in ended.err
