"""`query`."""

import io
import json
import random
import re
from pathlib import Path

import pytest

from support.queries import table

RUN_ID = "run-0927-1004"
DOCUMENTED = re.search(
    r"```json\n(.*?)```", (Path(__file__).parents[2] / "docs/query-ir.md").read_text(), re.S
)
SPEC = Path(__file__).parents[3] / "shared/spec/evaluate.txt"


@pytest.fixture(params=["docs", "spec"])
def example(request):
    if request.param == "docs":  # With trailing commas, as SignalDB prints it.
        return re.sub(r"\n *[\]}]", r",\g<0>", DOCUMENTED[1])
    if not SPEC.exists():
        pytest.skip("SignalDB's page is not in ../shared")
    return re.search(r'^{\n  "irVersion".*?^}', SPEC.read_text(), re.S | re.M)[0]


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_the_example_reproduces_the_figures_of_the_runs_list(cli, tenant, example, tmp_path):
    rng = random.Random(7)
    for run_id in (RUN_ID, "another"):
        results = []
        for case, name in ((case, name) for case in range(60) for name in ("Correctness", "Tone")):
            score = rng.random()
            judged = {"score": score, "label": "pass" if score > 0.3 else "fail"}
            results.append({"case_id": case, "name": name} | (judged if case % 9 else {"error": "timeout"}))
        tenant.upload(run_id, results)
    (file := tmp_path / "run-scores.json").write_text(example)

    answer = cli("query", "--ir", "--file", file).json
    names = [column["name"] for column in answer["columns"]]
    assert names == ["gen_ai_evaluation_name", "gen_ai_evaluation_score_label", "error_type", "n", "mean"]
    [run] = [run for run in cli("evals", "runs", "--json").json["runs"] if run["run_id"] == RUN_ID]
    assert len(run["evaluators"]) == 2
    for figures in run["evaluators"]:
        groups = {
            label or error: rest for name, label, error, *rest in answer["rows"] if name == figures["name"]
        }
        (passes, high), (fails, low), (errors, _) = groups["pass"], groups["fail"], groups["timeout"]
        assert (figures["results"], figures["errors"]) == (passes + fails + errors, errors)
        assert figures["pass_rate"] == passes / (passes + fails)
        assert figures["mean"] == pytest.approx((passes * high + fails * low) / (passes + fails), rel=1e-12)


def test_a_document_comes_from_an_argument_a_file_or_standard_input(cli, tenant, tmp_path, monkeypatch):
    tenant.put(logs=[{"body": "é, ]"}, {"body": "é ]"}])
    text = json.dumps(table({"where": {"field": "body", "op": "eq", "value": "é, ]"}}, by=["body"]), indent=1)
    (file := tmp_path / "query.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    for args in (["--ir", text], ["-f", file], ["--ir"]):
        assert cli("query", *args).json["rows"] == [["é, ]", 1]]


def test_a_bad_document_exits_2_and_says_where(cli):
    for text, said in [
        ('{\n"from": "logs"\n"result": "rows"}', "line 3"),
        ("query.json", "use --file"),
        (json.dumps(table(source="metrics")), "`from`: must be 'logs' or 'traces'"),
    ]:
        ended = cli("query", "--ir", text)
        assert (ended.code, ended.out) == (2, "") and said in ended.err


def test_a_misspelt_group_is_warned_of(cli, tenant):
    tenant.upload("run", [{"case_id": "a", "name": "Tone", "score": 1}])
    ended = cli("query", json.dumps(table(by=["gen_ai.evaluation.nmae"])))
    assert ended.json["rows"] == [[None, 1]] and "try gen_ai.evaluation.name" in ended.err
