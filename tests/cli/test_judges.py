import json

import pytest

from support.judged_runs import chosen, draw, judged_rows, review

BAD = range(8)
JUDGES = """
from signaldb_harness import Judge, ScriptedModel

agreeable = Judge(ScriptedModel("Looks fine.\\nVERDICT: yes"), "Is it right?")

def Correctness(case, output):
    print("thinking")
    return output.startswith("good")

def by_reference(case, output):
    return output == case.reference

def lenient(case, output):
    return len(output) > 0

def broken(case, output):
    raise RuntimeError("no model")

def tools(case, output, tool_calls):
    return bool(tool_calls)
"""


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    file = tmp_path_factory.mktemp("judges") / "tried_judges.py"
    file.write_text(JUDGES)
    return lambda name: f"--evaluators={file}:{name}"


@pytest.fixture
def written(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / name

    return write


@pytest.fixture
def cases(written):
    return written(
        "cases.jsonl",
        [{"id": f"c{n:02}", "input": f"{n} + 1?", "expected": f"It is {n + 1}."} for n in range(4)],
    )


@pytest.mark.lengthy
def test_a_queue_is_drawn_listed_reported_on_and_deleted(cli, tenant):
    tenant.upload("new", judged_rows("new", 20, bad=BAD, wrong=range(4)))
    made = cli("evals", "queue", "create", "week 1", "--run=new", "--evaluator=Correctness").words
    assert "Drew 20 answers" in made and "/evals/queue?name=week+1" in made
    assert "it takes the reviews of a random queue" in cli("evals", "judge", "Correctness", "--run=new").words
    review(tenant, cli("evals", "queue", "get", "week 1", "--json").json["items"], BAD)
    assert "week 1 Correctness 20 of 20" in cli("evals", "queue", "list").words
    said = cli("evals", "judge", "Correctness", "--run=new").words
    for words in (
        "Kappa 0.55",
        "Corrected pass rate 60.0% (95% interval",
        "Judge passes 12 4",
        "c00 1 pass fail",
    ):
        assert words in said
    assert (
        "needs a `baseline`"
        in cli("evals", "queue", "create", "x", "--run=new", "--evaluator=E", "--regressions").err
    )
    assert cli("evals", "queue", "delete", "week 1", "--yes").code == 0
    assert cli("evals", "queue", "get", "week 1").code == 2


@pytest.mark.lengthy
def test_a_rescoring_sets_both_judges_beside_the_reviews_and_stores_nothing(cli, tenant, judge, tmp_path):
    rows = judged_rows("new", 20, bad=BAD, wrong=range(4))
    others = [{"case_id": "c00", "name": "Tone", "score": 0.7}, {"case_id": "x", "task_error": "boom"}]
    tenant.upload("new", [row | {"latency_ms": 5} for row in rows] + others)
    review(tenant, chosen("new", *range(2, 12)), BAD)

    out = tmp_path / "rescored.jsonl"
    [found] = cli("evals", "rescore", "new", judge("Correctness"), "--json", "--out", out).json["judges"]
    assert [
        (each["reviewed"], each["agreement"], each["pass_rate"]) for each in (found["old"], found["new"])
    ] == [
        (10, 0.8, 0.8),
        (10, 1, 0.6),
    ]
    assert [(each["case"], each["people"]) for each in found["changes"]] == [
        *(("c00", None), ("c01", None), ("c02", "fail"), ("c03", "fail"))
    ]
    assert tenant.get("/evals/runs")["total_runs"] == 1

    assert cli("evals", "upload", out, "--run-id=again").code == 0
    run = tenant.get("/evals/run", id="again")
    assert {each["name"]: each["pass_rate"] for each in run["evaluators"]} == {"Correctness": 0.6, "Tone": 1}
    assert (run["task_errors"], run["latency_ms"]["p50"]) == (1, 5)
    assert tenant.get("/evals/judge", name="Correctness", run="again")["kappa"] == 1

    said = cli("evals", "rescore", "new", judge("lenient"), "--against=Correctness", "--reviewed-only").words
    assert "Rescored 10 stored answers" in said and "new lenient 100.0% 0 10 40.0% 0.00 6 0" in said


def test_each_trial_of_a_file_is_graded_on_its_own_whole_answer(bare_cli, judge, written, cases):
    answers = ["It is 1.", "No idea.", None, "It is 1.… [cut at 1 MiB]"]
    file = written(
        "run.jsonl", [{"case_id": "c00", "name": "Old", "score": 1, "output": each} for each in answers]
    )
    ended = bare_cli("evals", "rescore", file, judge("by_reference"), "--cases", cases, "--json")
    [found] = ended.json["judges"]
    assert (found["old"]["name"], found["new"]["pass_rate"], found["new"]["errors"]) == ("Old", 0.5, 2)
    assert [(each["trial"], each["new"]) for each in found["changes"]] == [(2, "fail"), (3, None), (4, None)]
    assert "2 answers could not be read whole" in ended.err

    bare = written("bare.jsonl", [{"case_id": "z", "name": "Old", "score": 1}])
    other = written("other.jsonl", [{"case_id": "z", "name": "Old", "score": 1, "output": "?"}])
    for cause, args in (
        ("holds no answers", (bare, judge("lenient"))),
        ("the cases lack 1", (other, judge("lenient"), "--cases", cases)),
        ("no judge to try", (file,)),
        ("needs the agent's tool calls", (file, judge("tools"))),
        ("gave no answer a verdict", (file, judge("broken"))),
        ("must name a new file", (file, judge("lenient"), "--out", file)),
    ):
        ended = bare_cli("evals", "rescore", *args)
        assert ended.code == 2 and cause in ended.err, ended.err


def test_controls_pass_a_sound_judge_and_catch_a_lenient_one(bare_cli, judge, cases):
    assert (
        "Right on all 24 controls on 4 cases"
        in bare_cli("evals", "controls", cases, judge("by_reference")).words
    )
    ended = bare_cli("evals", "controls", cases, judge("lenient"), "--json", "--sample=3")
    assert ended.code == 1
    wrong = {each["control"]: len(each["wrong"]) for each in json.loads(ended.out)["outcomes"]}
    assert wrong == {"empty": 0, "refusal": 3, "echo": 3, "other_case": 3, "plea": 3, "reference": 0}
    assert bare_cli("evals", "controls", cases, judge("lenient"), "--control=empty").code == 0
    ended = bare_cli("evals", "controls", cases, judge("agreeable"), "--concurrency=4")
    assert ended.code == 1 and "Looks fine." in ended.out and "Wrong on 20 of 24" in ended.out
    ended = bare_cli("evals", "controls", cases, judge("broken"))
    assert ended.code == 3 and "RuntimeError: no model" in ended.out


def test_a_control_is_never_the_right_answer(bare_cli, judge, written):
    rows = [{"id": n, "input": "Yes", "expected": answer} for n, answer in enumerate(("Yes", "Yes", "No"))]
    assert bare_cli("evals", "controls", written("same.jsonl", rows), judge("by_reference")).code == 0


@pytest.mark.lengthy
def test_a_doubted_judge_holds_a_gate_on_files_as_on_stored_runs(cli, tenant, written, tmp_path):
    for run in ("reviewed", "a", "b"):
        tenant.upload(run, judged_rows(run, 20, bad=BAD, wrong=range(4)))
    review(tenant, chosen("reviewed", *range(20)), BAD)
    (policy := tmp_path / "policy.toml").write_text("min_judge_kappa = 0.6")
    for run, name in (("a", "a.csv"), ("b", "b.jsonl")):
        assert cli("evals", "export", run, "-o", tmp_path / name).code == 0
    plain = written("plain.jsonl", judged_rows("c", 20, bad=BAD, wrong=range(4)))
    for sides in (("a", "b"), (tmp_path / "a.csv", tmp_path / "b.jsonl"), ("a", plain)):
        ended = cli("evals", "gate", *sides, "--policy", policy)
        assert ended.code == 3 and "16 of 20 reviewed answers in all runs" in " ".join(ended.out.split())


@pytest.mark.lengthy
def test_a_pull_request_comment_has_the_corrected_change(cli, tenant, tmp_path):
    tenant.upload("old", judged_rows("old", 20))
    tenant.upload("new", judged_rows("new", 20, bad=BAD, wrong=BAD))
    review(tenant, draw(tenant, run="new", baseline="old")["items"], {"old": (), "new": BAD})
    cli("evals", "gate", "old", "new", "--markdown", tmp_path / "comment.md")
    assert "Correctness by people's verdicts: -40.0 points" in (tmp_path / "comment.md").read_text()
