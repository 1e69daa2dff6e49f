"""`evals gate`, `evals compare` on files, and `evals upload --gate`."""

import io
import json
import sys
from pathlib import Path

import pytest

from signaldb_cli.checks import sides
from signaldb_cli.checks.after_run import CheckFlags, Checks
from signaldb_cli.reports import Reports
from support import dialects, otlp
from support.mock_server import MockServer, Reply
from support.scored import case, scores

SAMPLES = Path(__file__).parents[1] / "samples/files"
GOOD = scores([1] * 20, trace_id="a" * 32)
BAD = scores([0] * 8, explanation="Refunded twice.", trace_id="b" * 32) + GOOD[8:]
UNSURE = BAD[:3] + GOOD[3:]
REPORTS = ("--markdown", "out/gate.md", "--junit", "out/gate.xml", "--json-report", "out/gate.json")


@pytest.fixture(params=["duckdb", "postgres"])
def engine(request):
    return request.param


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"old": GOOD, "same": GOOD, "bad": BAD, "unsure": UNSURE, "empty": []}.items():
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("typo.toml").write_text("alfa = 0.1")


def saved():
    return json.loads(Path("out/gate.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "code", "decision"),
    [
        (["same.jsonl"], 0, "pass"),
        (["bad.jsonl"], 1, "fail"),
        (["unsure.jsonl"], 3, "inconclusive"),
        (["unsure.jsonl", "--strict"], 1, "fail"),
        (["same.jsonl", "--expect-cases", 21], 2, "error"),
    ],
)
def test_two_files_need_no_server_and_every_output_gives_one_decision(bare_cli, arguments, code, decision):
    ended = bare_cli("evals", "gate", "old.jsonl", *arguments, *REPORTS)
    assert (ended.code, f"Gate: {decision.upper()}," in ended.out, saved()["exit_code"]) == (code, True, code)
    assert f"Eval gate: {decision}\n" in Path("out/gate.md").read_text()
    assert f'name="decision" value="{decision}"' in Path("out/gate.xml").read_text()
    ended = bare_cli("evals", "gate", "old.jsonl", *arguments, "--json")
    assert (ended.code, json.loads(ended.out)) == (code, saved())


def test_the_text_names_the_reason_its_cases_the_judges_words_and_the_traces(bare_cli):
    out = bare_cli("evals", "gate", "old.jsonl", "bad.jsonl").out
    assert "The pass rate of Correctness fell by 40.0 points on 20 cases" in out
    assert out.endswith(f"cases: {', '.join(map(case, range(5)))} and 3 more\n")
    assert "Refunded twice." in out and f"{'a' * 32} → {'b' * 32}" in out
    assert "evals case" not in out  # It would need a server.


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["same.jsonl", "--policy", "typo.toml"], "typo.toml: invalid policy: unknown key 'alfa'"),
        (["same.jsonl", "--policy", "none.toml"], "none.toml: No such file"),
        (["empty.jsonl"], "empty.jsonl: "),
        (["none.jsonl"], "none.jsonl: No such file"),
        (["./old.jsonl"], "the same file"),
        (["out"], "'out' is a folder"),
        (["run-7"], "'run-7' is not a file"),
        (["same.jsonl", "--tools"], "holds no spans"),
        (["same.jsonl", "--wait", 1], "--wait needs --expect-cases"),
    ],
)
def test_bad_input_exits_2_with_its_cause_in_place_of_an_earlier_pass(bare_cli, arguments, cause):
    assert bare_cli("evals", "gate", "old.jsonl", "same.jsonl", *REPORTS).code == 0
    ended = bare_cli("evals", "gate", "old.jsonl", *arguments, *REPORTS, "--json")
    assert (ended.code, cause in ended.err) == (2, True), ended.err
    assert json.loads(ended.out) == saved()
    assert (saved()["decision"], cause in saved()["reasons"][0]["detail"]) == ("error", True)


def test_a_server_in_trouble_or_gone_is_an_error(bare_cli):
    with MockServer(Reply(503, headers={"Retry-After": 0})) as server:
        command = ("evals", "gate", "a", "b", "--url", server.url, "--api-key", "key", "--no-retry", *REPORTS)
        assert (bare_cli(*command).code, saved()["reasons"][0]["gate"]) == (2, "unavailable")
    assert (bare_cli(*command).code, saved()["reasons"][0]["gate"]) == (2, "unavailable")


@pytest.mark.parametrize("flags", [("--junit", "./bad.jsonl"), ("--junit", "a", "--markdown", "a")])
def test_a_report_never_overwrites_an_input_or_another_report(bare_cli, flags):
    before = Path("bad.jsonl").read_text()
    ended = bare_cli("evals", "gate", "old.jsonl", "bad.jsonl", *flags)
    assert (ended.code, "would overwrite" in ended.err, Path("bad.jsonl").read_text()) == (2, True, before)


def test_the_step_summary_is_added_to_and_cannot_change_the_decision(bare_cli, monkeypatch):
    Path("summary").write_text("Earlier step.")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary")
    bare_cli("evals", "gate", "old.jsonl", "bad.jsonl", "--markdown", "gate.md")
    assert Path("summary").read_text() == "Earlier step.\n" + Path("gate.md").read_text()
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "no/such/folder")
    ended = bare_cli("evals", "gate", "old.jsonl", "same.jsonl")
    assert (ended.code, "GITHUB_STEP_SUMMARY" in ended.err) == (0, True)


def test_files_are_compared_under_a_policys_settings_and_one_may_be_piped(bare_cli, monkeypatch):
    assert "8 cases regressed" in bare_cli("evals", "compare", "old.jsonl", "bad.jsonl").words
    Path("lower.toml").write_text("[evaluators.Correctness]\ndirection = 'lower'")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("bad.jsonl").read_bytes())))
    answer = bare_cli("evals", "compare", "old.jsonl", "-", "--policy", "lower.toml", "--json").json
    assert (answer["counts"]["regressions"], answer["counts"]["improvements"]) == (0, 8)


@pytest.mark.parametrize("harness", sorted({each.parent.name for each in SAMPLES.glob("*/*baseline*")}))
def test_every_harnesss_own_files_can_be_gated(bare_cli, harness):
    found = (max((SAMPLES / harness).glob(f"*{side}*")) for side in ("baseline", "candidate"))
    before, after = (each / "report.json" if each.is_dir() else each for each in found)
    ended = bare_cli("evals", "gate", before, after, "--strict", "--json")
    answer = json.loads(ended.out)
    assert answer["comparison"]["counts"]["regressions"] > 0
    assert "max_regressions" in [reason["gate"] for reason in answer["reasons"]]


@pytest.mark.lengthy
def test_a_pinned_run_gates_a_stored_run_or_a_file_alike(cli, tenant):
    tenant.upload("old", GOOD)
    tenant.upload("new", BAD)
    ended = cli("evals", "gate", "@pinned", "new")
    assert (ended.code, "evals pin RUN" in ended.err) == (2, True)
    assert cli("evals", "pin", "old").code == 0
    ended = cli("evals", "gate", "@pinned", "new", *REPORTS)
    assert (ended.code, ended.out.splitlines()[-1]) == (1, f"Compare: {saved()['link']}")
    for pair in (("@pinned", "bad.jsonl"), ("old.jsonl", "new")):
        assert json.loads(cli("evals", "gate", *pair, "--json").out)["reasons"] == saved()["reasons"]
    assert cli("evals", "evaluators", "set", "Correctness", "--direction", "lower").code == 0
    assert [cli("evals", "gate", "old", side).code for side in ("new", "bad.jsonl")] == [0, 0]
    tenant.upload("old", GOOD[:1])
    assert "Two uploads to the baseline" in cli("evals", "gate", "old", "bad.jsonl").out


def write(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))


def store_set(tenant, method, cases):
    path = "/eval-sets" if method == "POST" else "/eval-sets/golden"
    spec = {"name": "golden", "agent": "triage", "cases": [{"input": "Hello", **each} for each in cases]}
    tenant.http.request(method, path, json=spec).raise_for_status()


@pytest.mark.lengthy
@pytest.mark.parametrize("slice_of", [{"category": "refunds"}, {"tags": ["refunds"]}])
def test_a_file_is_sliced_by_the_stored_set_as_its_upload_would_be(cli, tenant, slice_of):
    store_set(tenant, "POST", [{"id": case(n), **(slice_of if n < 10 else {})} for n in range(20)])
    for name, first in (("old", 1), ("new", 0)):
        write(f"{name}.jsonl", rows := scores([first] * 10 + [1 - first] * 10))
        tenant.upload(name, rows)
    pairs = ("old", "new"), ("old", "new.jsonl"), ("old.jsonl", "new")
    stored, *mixed = (json.loads(cli("evals", "gate", *pair, "--json").out)["reasons"] for pair in pairs)
    assert (stored[0]["gate"], mixed) == ("slice_drop", [stored, stored])


@pytest.mark.lengthy
def test_a_file_need_not_hold_the_cases_that_left_the_stored_set(cli, tenant):
    store_set(tenant, "POST", [{"id": case(n)} for n in range(20)])
    tenant.upload("old", GOOD)
    write("fewer.jsonl", GOOD[:18])
    assert cli("evals", "gate", "old", "fewer.jsonl").code == 1
    store_set(tenant, "PUT", [{"id": case(n)} for n in range(18)])
    ended = cli("evals", "gate", "old", "fewer.jsonl")
    assert (ended.code, "no longer holds them: case-0018" in ended.words) == (0, True)


@pytest.mark.lengthy
def test_a_run_with_waiting_results_cannot_pass_against_a_file(cli, tenant):
    tenant.upload("new", GOOD)
    dialects.send(tenant, otlp.logs(dialects.result(1, {otlp.RUN: "new", otlp.SCORE: 0.0})))
    ended = cli("evals", "gate", "old.jsonl", "new")
    assert (ended.code, "[waiting_results]" in ended.out) == (2, True)
    assert "cannot count yet" in cli("evals", "compare", "old.jsonl", "new").err


def test_a_run_id_that_looks_like_a_file_takes_the_id_prefix(cli, tenant):
    tenant.upload("bad.jsonl", GOOD)
    assert [cli("evals", "gate", "old.jsonl", side).code for side in ("bad.jsonl", "id:bad.jsonl")] == [1, 0]


class Clock:
    """Each second of waiting lets one more batch of results arrive."""

    def __init__(self, tenant, batches):
        self.tenant, self.batches, self.now = tenant, list(batches), 0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        if self.batches:
            self.tenant.put([row | {"run_id": "new", "source": "log"} for row in self.batches.pop(0)])


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("batches", "wait", "code", "waited", "said"),
    [
        ([GOOD[:10], GOOD[10:], [], scores([1], "Late")], 60, 0, 10, "Late"),
        ([GOOD[:19]], 3, 2, 3, "holds 19 cases, but 20 were expected"),
        ([GOOD, GOOD, GOOD], 3, 2, 3, "still arriving"),
        ([], 2, 2, 2, "there is no run 'new'"),
    ],
)
def test_it_waits_for_the_expected_cases_to_settle(
    cli, tenant, monkeypatch, batches, wait, code, waited, said
):
    tenant.upload("old", GOOD)
    monkeypatch.setattr(sides, "time", clock := Clock(tenant, batches))
    ended = cli("evals", "gate", "old", "new", "--expect-cases", 20, "--wait", wait)
    assert (ended.code, clock.now, said in ended.out + ended.err) == (code, waited, True)


def test_an_open_run_gets_a_note_and_a_closed_one_needs_no_wait(cli, tenant, monkeypatch):
    tenant.upload("old", GOOD)
    tenant.put([row | {"run_id": "new", "source": "log"} for row in GOOD])
    assert "The candidate is still open" in cli("evals", "gate", "old", "new").words
    cli("evals", "close", "new")
    monkeypatch.setattr(sides, "time", clock := Clock(tenant, []))
    assert (cli("evals", "gate", "old", "new", "--expect-cases", 20).code, clock.now) == (0, 0)


@pytest.mark.lengthy
def test_an_upload_is_gated_in_one_step(upload, tenant):
    tenant.upload("old", GOOD)
    gate = ("--compare-to", "old", "--gate", *REPORTS)
    assert [upload(rows, *gate).code for rows in (GOOD, UNSURE, BAD)] == [0, 3, 1]
    assert upload(BAD, "--compare-to", "old.jsonl", "--gate").code == 1
    ended = upload(BAD, *gate, "--json")
    assert (ended.code, json.loads(ended.out)["rows"], "gate: fail" in ended.err) == (1, 20, True)
    assert upload(GOOD, *gate, "--fail-if", "Correctness.results < 21").code == 1
    assert (saved()["decision"], saved()["reasons"][0]["gate"]) == ("fail", "fail_if")


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ({"compare_to": "old.jsonl"}, 0),
        ({"compare_to": "old.jsonl", "gate": True}, 1),
        ({"compare_to": "none.jsonl", "gate": True}, 2),
        ({"conditions": ["Correctness.pass_rate == 0.6"]}, 1),
    ],
)
def test_results_that_were_only_saved_are_checked_with_no_server(bare_cli, flags, code):
    given = CheckFlags(**{"compare_to": None, "conditions": None, "gate": False} | flags)
    checks = Checks.parse(given, Reports(markdown=None, junit=None, json_report=None), [])
    assert checks.run_on_file(Path("bad.jsonl"), lambda: pytest.fail("it connected")) == code


def test_an_upload_that_cannot_be_gated_never_passes(upload, tenant):
    for flags in (
        ("--gate",),
        ("--compare-to", "old", "--strict"),
        ("--compare-to", "old", "--expect-cases", 5),
        ("--compare-to", "old", "--gate", "--policy", "typo.toml"),
    ):
        assert (upload(GOOD, *flags).code, tenant.get("/evals/runs")["total_runs"]) == (2, 0)
    for baseline in ("@pinned", ""):
        ended = upload(GOOD, "--compare-to", baseline, "--gate", *REPORTS)
        assert (ended.code, "the run is stored" in ended.err, saved()["decision"]) == (2, True, "error")
    assert upload([{"name": "a"}], "--compare-to", "old", "--gate", *REPORTS).code == 2
    assert saved()["reasons"][0]["gate"] == "unfinished"


def test_exports_carry_the_direction_that_is_set(cli, tenant):
    assert cli("evals", "evaluators", "set", "Grade", "--direction", "lower").code == 0
    for run_id, score in (("low", 0.1), ("high", 0.9)):
        tenant.upload(run_id, scores([score] * 20, "Grade"))
        Path(f"{run_id}.jsonl").write_bytes(
            tenant.http.get("/evals/run/export", params={"id": run_id}).content
        )
    assert [cli("evals", "gate", f"low{ending}", f"high{ending}").code for ending in ("", ".jsonl")] == [1, 1]
