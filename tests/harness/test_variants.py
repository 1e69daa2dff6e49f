"""`evals run --param` and `--matrix`."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_core.errors import BadData
from signaldb_core.variants import params_of, split_version, with_params
from signaldb_harness import run
from signaldb_harness.execution.params import Untyped, bound
from support.harness import numbered, rows_in, write
from support.mock_server import MockServer, chat

AGENT = """
from pathlib import Path
from signaldb_harness import Output

def answer(case, skill: int, style="plain", **more):
    with Path("calls").open("a") as calls:
        print(case.id, repr(skill), style, file=calls)
    return Output(case.input if int(case.input) < skill else "no", cost_usd=skill / 100)
"""


@pytest.fixture
def command(tmp_path):
    write("sums.jsonl", *({"id": f"c{n}", "input": str(n), "expected": str(n)} for n in range(20)))
    Path("variant_agent.py").write_text(AGENT)
    return ["evals", "run", "sums.jsonl", "--task", f"{tmp_path}/variant_agent.py:answer"]


@given(st.sampled_from(["1", "v[2]", "a=b"]), st.dictionaries(st.sampled_from("abc"), st.text(max_size=4)))
def test_a_label_gives_back_its_parameters_in_any_order(version, params):
    version = version if version != "v[2]" or not params else "v[2]x"
    labelled = with_params(version, params)
    assert params_of(labelled) == params and split_version(labelled)[0] == version
    assert labelled == with_params(version, dict(reversed(params.items())))


def test_values_take_the_types_of_the_task():
    def task(case, a: str, b: "float | None", c: bool, d: int, e="x", f=0, **more):
        return [a, b, c, d, e, f, *more.values()]

    texts = dict(
        zip("abcdefghij", ["1", "1e-3", "True", "07", "2", "0.5", "3.10", "4", "null", "NaN"], strict=True)
    )
    got = bound(task, {name: Untyped(text) for name, text in texts.items()})(None)
    assert repr(got) == repr(["1", 0.001, True, 7, "2", 0.5, "3.10", 4, None, "NaN"])
    with pytest.raises(BadData, match="a whole number for d, not 'x'"):
        bound(task, {name: Untyped(text) for name, text in (texts | {"d": "x"}).items()})


def test_python_gives_parameters_as_they_are():
    report = run(numbered(2), lambda case, n, word: [n, word], params={"word": "1", "n": 2}, version="3")
    assert (report.version, report.trials[0].output) == ("3[n=2,word=1]", '[2, "1"]')


@pytest.mark.lengthy
@pytest.mark.parametrize("served", [False, True])
def test_a_matrix_runs_each_combination_and_ranks_them(request, served, command):
    cli = request.getfixturevalue("cli" if served else "bare_cli")
    more = ["--matrix", "skill=2,19", "--matrix", "style=a/b,c", "--param", "note=x,y", "--run-id", "job"]
    found = cli(*command, *more, "--version", "7", "--json").json
    labels = [f"[note=x%2Cy,skill={skill},style={style}]" for skill in (2, 19) for style in ("a/b", "c")]
    assert [(each["run_id"], each["version"], each["stored"]) for each in found["runs"]] == [
        (f"job{label}", f"7{label}", served) for label in labels
    ]
    assert found["runs"][0]["params"] == {"note": "x,y", "skill": "2", "style": "a/b"}
    assert Path("calls").read_text().splitlines()[::20] == ["c0 2 a/b", "c0 2 c", "c0 19 a/b", "c0 19 c"]
    systems = found["ranking"]["systems"]
    assert [(each["params"]["skill"], each["pass_rate"], each["rank_interval"]) for each in systems] == [
        *[("19", 0.95, [1, 2])] * 2,
        *[("2", 0.1, [3, 4])] * 2,
    ]
    again = cli("evals", "rank", *(each["file"] for each in found["runs"]), "--json").json["systems"]
    assert again[0]["name"] == "skill=19,style=a_b" and again[0]["params"] == systems[0]["params"]
    if served:
        assert cli("evals", "runs", "--json").json["runs"][0]["params"]["skill"] == "19"
        Path("calls").unlink()
        assert "already has results" in cli(*command, *more).err and not Path("calls").exists()


def test_files_of_a_matrix_stand_beside_out_and_never_share_a_name(bare_cli, command):
    ended = bare_cli(*command, "--param", "skill=5", "--matrix", "style=A,a", "--out", "r.jsonl")
    assert "cannot tell any of the runs apart" in ended.words and "2 of 2 dev[skill=5,style=a]" in ended.err
    assert rows_in("r-2-style=a.jsonl")[0]["version"] == "dev[skill=5,style=a]"


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["--matrix", "skill=1,x"], "a whole number for skill"),
        (["--matrix", "style=a,b"], "missing a required argument: 'skill'"),
        (["--matrix", "skill=1"], "two values or more"),
        (["--matrix", "skill=1,1"], "a value twice"),
        (["--matrix", "skill=1,"], "empty value"),
        (["--param", "skill"], "like name=value"),
        (["--param", "skill=1", "--matrix", "skill=2,3"], "given twice"),
        (["--param", "skill=1", "--param", "a-b=1"], "letters, digits"),
        (["--param", "skill=1", "--matrix", "style=a," + "b" * 300], "name of its file"),
        (["--param", "skill=1", "--param", "api_key=hunter2hunter2"], "looks like a secret"),
        (["--param", "skill=1", "--version", "1[a=b]"], "already names parameters"),
        ([word for name in "abcdefg" for word in ("--matrix", f"{name}=1,2")], "128 combinations"),
        (["--matrix", "skill=1,2", "--gate", "--compare-to", "x"], "--gate is for one run"),
        (["--matrix", "skill=1,2", "--fail-if", "exact.pass_rate < 1"], "--fail-if is for one run"),
        (["--matrix", "skill=1,2", "--record", "calls.json"], "--record is for one run"),
    ],
)
def test_a_mistake_stops_it_before_any_variant_runs(bare_cli, command, more, said):
    ended = bare_cli(*command, *more)
    assert ended.code == 2 and said in ended.err and not Path("calls").exists()


def test_a_model_gets_its_name_prompt_and_settings_from_parameters(bare_cli):
    write("one.jsonl", {"id": "a", "input": "?", "expected": "yes"})
    Path("terse.txt").write_text("Be terse.")
    with MockServer(chat("yes")) as server:
        command = ["evals", "run", "one.jsonl", "--base-url", server.url, "--matrix", "model=small,large"]
        given = ["system_prompt=terse.txt", "temperature=0.50", "max_tokens=9", "top_k=4"]
        assert bare_cli(*command, *(word for each in given for word in ("--param", each))).code == 0
        assert "both as a parameter and as --model" in bare_cli(*command, "--model", "x").err
    messages = [{"role": "system", "content": "Be terse."}, {"role": "user", "content": "?"}]
    assert [json.loads(each.body) for each in server.seen] == [
        {"model": model, "messages": messages, "temperature": 0.5, "max_tokens": 9, "top_k": 4}
        for model in ("small", "large")
    ]


@pytest.mark.slow
def test_parameters_reach_child_processes_and_each_side_s_reruns(bare_cli, command):
    assert (
        bare_cli(*command, "--param", "skill=20", "--out", "base.jsonl", "--isolation", "process").code == 0
    )
    assert Path("calls").read_text().startswith("c0 20 plain")
    gate = ["--compare-to", "base.jsonl", "--gate", "--baseline-task", command[-1]]
    assert "with the baseline's task" in bare_cli(*command, "--param", "skill=19", *gate).err
    assert set(Path("calls").read_text().splitlines()[40:]) == {"c19 19 plain", "c19 20 plain"}


def test_another_variant_s_file_is_no_history(bare_cli, command):
    for name, style in (("past", "b"), ("base", "a"), ("new", "a")):
        bare_cli(*command, "--param", "skill=9", "--param", f"style={style}", "--out", f"{name}.jsonl")
    ended = bare_cli("evals", "compare", "base.jsonl", "new.jsonl", "--history", "past.jsonl")
    assert "its parameters are not the baseline's" in ended.err
