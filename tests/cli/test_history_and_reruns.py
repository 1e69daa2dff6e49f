"""`--history`, `--rerun-list` and `--reruns`."""

import json

import pytest

from support.histories import FLAKY, fresh, past, run

EXPORT = {"signaldb_export": 1}  # Only an export names its agent, version and set.


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(name, rows):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return name

    return call


def history_flags(files):
    return [word for file in files for word in ("--history", file)]


@pytest.fixture
def history(save):
    return history_flags(save(f"{at}.jsonl", rows) for at, rows in enumerate(past(5)))


def test_every_report_puts_broken_cases_first_with_their_record(bare_cli, save, history, tmp_path):
    sides = save("old.jsonl", run()), save("new.jsonl", run(FLAKY, 70, 80, 90))
    ended = bare_cli("evals", "gate", *sides, *history, "--markdown", "gate.md", "--junit", "gate.xml")
    assert ended.code == 1 and "[broken_cases]" in ended.out
    compared = bare_cli("evals", "compare", *sides, *history).out
    for text in (
        ended.out,
        compared,
        (tmp_path / "gate.md").read_text(),
        (tmp_path / "gate.xml").read_text(),
    ):
        assert 0 < text.index("passed 6 of 6 before") < text.index("passed 3 of 6 before")
    assert "4 cases regressed (3 broken, 1 flaky)" in compared
    assert "`case-0070`: **broken**, passed 6 of 6 before" in (tmp_path / "gate.md").read_text()


def test_another_harness_is_told_what_to_rerun_under_the_real_ids(bare_cli, save, tmp_path):
    def named(rows):
        return [row | {"case_id": row["case_id"].replace("case-0001", "ann@example.com")} for row in rows]

    gate = "evals", "gate", save("old.jsonl", named(run())), save("new.jsonl", named(run(1)))
    gate, listed = (*gate, "--rerun-list", "ids.txt", "--json"), tmp_path / "ids.txt"
    first = bare_cli(*gate)
    assert listed.read_text() == "ann@example.com\n" and "ann@" not in first.out
    assert "1 case to run again, for up to 6 more trials" in first.err
    again = "--reruns", save("again.jsonl", named(fresh({1: [0] * 6})))
    assert bare_cli(*gate, *again).code == 0 and listed.read_text() == ""
    both = bare_cli(*gate, *again, "--baseline-reruns", save("main.jsonl", named(fresh({1: [1] * 6}))))
    assert both.code == 1 and "the baseline passed 6 of 6 reruns" in both.out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--history", "old.jsonl"), "old.jsonl is given twice"),
        (("--reruns", "new.jsonl"), "new.jsonl is given twice"),
        (("--reruns", "0.jsonl", "--reruns", "./0.jsonl"), "0.jsonl is given twice"),
        (("--history", "-"), "not from standard input"),
        (("--history", "gone.jsonl"), "gone.jsonl"),
        (("--rerun-list", "new.jsonl"), "would overwrite new.jsonl"),
        (("--history", "0.jsonl", "--markdown", "0.jsonl"), "would overwrite 0.jsonl"),
    ],
)
def test_files_that_cannot_be_evidence_are_refused(bare_cli, save, history, flags, words):
    ended = bare_cli("evals", "gate", save("old.jsonl", run()), save("new.jsonl", run(1)), *flags)
    assert ended.code == 2 and words in ended.err


def test_a_copied_file_of_reruns_is_refused(bare_cli, save, history):
    rows = [row | {"latency_ms": 800.25 + at} for at, row in enumerate(fresh({1: [0] * 3}))]
    gate = "evals", "gate", save("old.jsonl", run()), save("new.jsonl", run(1)), *history
    once = "--reruns", save("again.jsonl", rows)
    assert bare_cli(*gate, *once).code == 0
    twice = bare_cli(*gate, *once, "--reruns", save("again (1).jsonl", rows))
    assert twice.code == 2 and "so it is a copy" in twice.err


def test_a_subset_is_not_history(bare_cli, save):
    sides = save("old.jsonl", run()), save("new.jsonl", run(1))
    ended = bare_cli(
        "evals", "gate", *sides, "--json", "--history", save("few.jsonl", run(case_subset="some"))
    )
    assert "stability" not in ended.json["comparison"] and "few.jsonl is not used as history" in ended.err


@pytest.mark.lengthy
def test_the_store_its_exports_and_a_file_beside_it_give_one_decision(cli, tenant, save):
    runs = {f"run-{at}": rows for at, rows in enumerate(past(4))} | {"old": run(), "new": run(1, 2, 3, FLAKY)}
    for run_id, rows in runs.items():
        tenant.upload(run_id, rows)
        assert cli("evals", "export", run_id, "--output", f"{run_id}.jsonl").code == 0
    again = "--reruns", save("again.jsonl", fresh({FLAKY: [0, 1]}))
    exports = history_flags(f"run-{at}.jsonl" for at in (2, 0, 3, 1))

    def decided(*args):
        answer = json.loads(cli("evals", "gate", *args, *again, "--json", "--no-record").out)
        cases = [
            (each["case_id"], each["stability"], each["record"])
            for each in answer["comparison"]["regressions"]
        ]
        return answer["decision"], answer["reasons"], answer["reruns"], cases

    stored = decided("old", "new")
    assert (stored[0], stored[1][0]["gate"]) == ("fail", "broken_cases")
    assert (
        stored
        == decided("old.jsonl", "new.jsonl", *exports)
        == decided("old", save("mine.jsonl", runs["new"]))
    )
    assert "a stored run's history is used" in cli("evals", "gate", "old", "new", *exports).err
    shown = cli("evals", "case", "new", "case-0001", "--baseline", "old").out
    assert "broken: passed 5 of 5 before" in shown
    assert "broken" in cli("evals", "cases", "new", "--baseline", "old").out


@pytest.mark.parametrize(
    ("flag", "version", "code"),
    [
        ("--reruns", "2", 0),
        ("--reruns", "1", 2),
        ("--reruns", "3", 2),
        ("--baseline-reruns", "baseline", 0),
        ("--baseline-reruns", "2", 2),
    ],
)
def test_reruns_of_the_wrong_version_are_refused(bare_cli, save, flag, version, code):
    sides = save("old.jsonl", run(version="1", **EXPORT)), save("new.jsonl", run(1, version="2", **EXPORT))
    ended = bare_cli(
        "evals", "gate", *sides, flag, save("again.jsonl", fresh({1: [1]}, version=version, **EXPORT))
    )
    assert ended.code == code and ("under its version" in ended.err) == bool(code)


@pytest.mark.parametrize("name", ["agent", "set"])
def test_another_agents_or_sets_file_is_not_history(bare_cli, save, name):
    sides = (
        save("old.jsonl", run(**EXPORT, **{name: "a"})),
        save("new.jsonl", run(1, **EXPORT, **{name: "a"})),
    )
    files = (
        save("own.jsonl", run(**EXPORT, **{name: "a"})),
        save("b.jsonl", run(**EXPORT, **{name: "b"})),
        save("bare.jsonl", run()),
    )
    ended = bare_cli("evals", "gate", *sides, "--json", *history_flags(files))
    assert ended.json["comparison"]["stability"]["history"] == ["bare.jsonl", "own.jsonl"]
    assert "b.jsonl is not used as history" in ended.err


def test_the_pin_waits_for_the_cases_on_the_rerun_list(cli, tenant, save):
    tenant.upload("old", run())
    tenant.upload("new", run(1))
    gate = "evals", "gate", "old", "new", "--pin-if-pass", "--rerun-list", "ids.txt"
    assert "Did not pin new" in cli(*gate).out and not tenant.get("/evals/run", id="new").get("pinned")
    assert "Pinned new" in cli(*gate, "--reruns", save("again.jsonl", fresh({1: [1]}))).out


def test_an_upload_says_that_it_is_a_subset(cli, save):
    few = save("few.jsonl", run(cases=3, case_subset="3 of 9 cases"))
    upload = "evals", "upload", few, "--agent", "a", "--version", "1", "--set", "s"
    assert all("3 of 9 cases" in cli(*upload, *more).out for more in ([], ["--dry-run"]))
