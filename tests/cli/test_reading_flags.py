"""The flags that say how files are read, and flags that are given twice."""

import json
import subprocess
import sys

import pytest
from typer.core import TyperGroup, TyperOption

from signaldb_cli.main import root
from support.files import FAULTS, SAMPLES, jsonl, xlsx

FIRST, SECOND = FAULTS / "pf-two-systems-a.jsonl", FAULTS / "pf-two-systems-b.jsonl"


@pytest.mark.parametrize("candidate", [FIRST, SECOND])
def test_two_systems_name_the_baseline_and_then_the_candidate(bare_cli, candidate):
    def gate(old, new):
        return bare_cli("evals", "gate", FIRST, candidate, "--system", old, "--system", new).code

    assert (gate("old", "new"), gate("new", "old")) == (1, 0)
    compared = bare_cli("evals", "compare", FIRST, candidate, "--system=old", "--system=new", "--json")
    assert compared.json["counts"]["regressions"] == 8


def test_one_system_serves_both_sides(bare_cli):
    assert bare_cli("evals", "gate", FIRST, SECOND, "--system", "new").code == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["gate", FIRST, FIRST, "--system=new", "--system=new"], "the same file"),
        (["gate", FIRST, FIRST, "--system=2", "--system=new"], "the same results"),
        (["gate", FIRST, SECOND, "--system=1", "--system=2", "--system=1"], "once for both sides, or twice"),
        (["gate", "@pinned", FIRST, "--system=old", "--system=new"], "give --system once"),
        (["gate", FIRST, "id:run", "--system=old", "--system=new"], "give --system once"),
        (["upload", FIRST, "--system=old", "--system=new"], "needs --compare-to with a file"),
    ],
)
def test_systems_that_do_not_give_two_sides_are_refused(bare_cli, words, cause):
    ended = bare_cli("evals", *words)
    assert (ended.code, cause in ended.err) == (2, True), ended.err


def test_two_sheets_of_a_workbook_can_be_gated(bare_cli, tmp_path):
    old, new = ([["case_id", "name", "score"], *([n, "Tone", score] for n in range(20))] for score in (1, 0))
    (book := tmp_path / "runs.xlsx").write_bytes(xlsx(old=old, new=new))
    assert bare_cli("evals", "gate", book, book, "--system=old", "--system=new").code == 1


def test_a_fall_under_one_filter_is_not_hidden_by_a_rise_under_another(bare_cli):
    sides = FAULTS / "lmeval-filters-base.jsonl", FAULTS / "lmeval-filters-cand.jsonl"
    assert bare_cli("evals", "gate", *sides).code == 1


def test_leaderboard_files_are_gated_over_the_list_of_ids(bare_cli, tmp_path):
    ids, sides = [f"repo-{n}" for n in range(30)], [tmp_path / "old.json", tmp_path / "new.json"]
    (tmp_path / "ids.txt").write_text("\n".join(ids))
    for side, resolved in zip(sides, (25, 10), strict=True):
        side.write_text(json.dumps({"resolved": ids[:resolved], "no_generation": [], "no_logs": []}))
    without = bare_cli("evals", "gate", *sides)
    assert (without.code, "--instance-ids" in without.err) == (2, True)
    assert bare_cli("evals", "gate", *sides, "--instance-ids", tmp_path / "ids.txt").code == 1


def test_an_export_is_read_as_it_is_beside_a_wide_table(bare_cli, tmp_path):
    (export := tmp_path / "old.csv").write_text("case_id,name,score,signaldb_export\na,Tone,1,1\n")
    (table := tmp_path / "new.csv").write_text("test,Tone\na,0\n")
    ended = bare_cli("evals", "compare", export, table, "--case-column=test", "--score-column=Tone", "--json")
    assert ended.json["counts"]["regressions"] == 1


def test_a_sheet_of_ragass_results_can_be_the_golden_run(bare_cli, tmp_path):
    header, questions = ["user_input", "response", "faithfulness"], [f"Order {n}?" for n in range(60)]
    replies = {"same": "It ships today", "other": "Sorry, no idea"}
    sheets = {name: [header, *([each, reply, 1] for each in questions)] for name, reply in replies.items()}
    (golden := tmp_path / "golden.xlsx").write_bytes(xlsx(**sheets))
    current = tmp_path / "production.jsonl"
    current.write_bytes(jsonl(*({"input": each, "output": replies["same"]} for each in questions)))
    words = ["evals", "drift", "--golden", golden, "--current", current, "--system"]
    assert [bare_cli(*words, name).code for name in replies] == [0, 1]


def single_valued_flags(command, path=()):
    if isinstance(command, TyperGroup):
        for name, below in command.commands.items():
            yield from single_valued_flags(below, (*path, name))
    for param in command.params:
        if isinstance(param, TyperOption) and not (param.is_flag or param.multiple or param.hidden):
            yield path, param


def test_no_flag_of_any_command_lets_its_last_value_win(bare_cli):
    (commands := root()).load()
    flags = dict(single_valued_flags(commands))  # One of each command.
    assert len(flags) > 30
    for path, flag in flags.items():
        ended = bare_cli(*path, flag.opts[0], *["1"] * flag.nargs, flag.opts[-1], *["2"] * flag.nargs)
        assert (ended.code, "takes one value" in ended.err) == (2, True), (path, flag.opts)


def test_a_key_given_twice_at_different_levels_is_refused_and_not_shown(bare_cli):
    ended = bare_cli("--api-key", "first-key", "evals", "runs", "--api-key=second-key")
    assert (ended.code, "--api-key takes one value" in ended.err, "d-key" in ended.err) == (2, True, False)


def test_the_same_value_twice_is_fine(bare_cli):
    assert bare_cli("evals", "gate", FIRST, SECOND, "--system=new", "--limit", "5", "--limit=5").code == 0


def test_the_servers_command_refuses_a_repeated_flag_too(tmp_path):
    words = [sys.executable, "-m", "signaldb_server", "migrate", "--data-dir=a", "--data-dir=b"]
    ended = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, "--data-dir takes one value" in ended.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.lengthy
def test_a_file_and_its_stored_copy_agree_in_each_format(cli, tmp_path):
    (book := tmp_path / "ragas.xlsx").write_bytes(xlsx(["question", "faithfulness"], ["a", 1], ["b", None]))
    (leaderboard := tmp_path / "results.json").write_text('{"resolved": ["a"], "no_logs": []}')
    (ids := tmp_path / "ids.txt").write_text("a\nb\n")
    for file, *flags in [
        [book],
        [leaderboard, "--instance-ids", ids],
        [SAMPLES / "deepeval/candidate.json"],
        [SAMPLES / "lm-eval/samples.jsonl"],
        [SAMPLES / "swe-bench/report.json"],
    ]:
        run = ["--agent=triage", "--version=1", "--set=golden", "--json"]
        run_id = cli("evals", "upload", file, *run, *flags).json["run_id"]
        compared = cli("evals", "compare", run_id, file, "--json", *flags).json
        assert compared["baseline"]["evaluators"] == compared["candidate"]["evaluators"] != []
        assert compared["counts"]["regressions"] == compared["counts"]["baseline_only"] == 0


def test_an_upload_reads_a_baseline_file_with_the_same_flags(cli, tmp_path):
    run = ["--agent=triage", "--version=1", "--set=golden", "--gate", "--compare-to"]
    assert cli("evals", "upload", SECOND, *run, FIRST, "--system=old", "--system=new").code == 1
    for name, score in (("old.csv", 1), ("new.csv", 0)):
        (tmp_path / name).write_text("test,Tone\n" + "".join(f"{n},{score}\n" for n in range(20)))
    flags = ["--case-column=test", "--score-column=Tone"]
    assert cli("evals", "upload", tmp_path / "new.csv", *run, tmp_path / "old.csv", *flags).code == 1
