"""A run of only some cases is marked, and nothing takes it for a run of the whole set."""

import json
import signal
from pathlib import Path

import pytest

from signaldb_core.errors import BadData
from signaldb_harness import Case, Cases, Interrupted, run, select
from support import otlp
from support.harness import echo, numbered, rows_in, write
from support.mcp_clients import over_http
from support.visitor import Visitor, words

MARK = "signaldb.eval.case_subset"
TAGGED = Cases(
    Case(str(n), str(n), id=f"c{n}", tags=["Smoke"] * (n < 3), category="money" if n == 9 else None)
    for n in range(40)
)


def ids(cases):
    return [case.id for case in cases]


def command(*more, broken=()):
    rows = (
        {"id": c.id, "input": "wrong" if c.id in broken else c.input, "expected": c.input, "tags": c.tags}
        for c in TAGGED
    )
    return [
        "evals",
        "run",
        write("cases.jsonl", *rows),
        "--task",
        "support.harness:echo",
        "--no-trace",
        *more,
    ]


def reasons():
    return [(each["gate"], each["decision"]) for each in json.loads(Path("g.json").read_text())["reasons"]]


def test_ids_and_tags_add_up_and_keep_the_order_and_version_of_the_set():
    chosen = select(TAGGED, ids=["c7", " c1 "], tags=["smoke", "MONEY"])
    assert ids(chosen) == ["c0", "c1", "c2", "c7", "c9"] and chosen.version == TAGGED.version
    assert chosen.case_subset.startswith("5 of 40 cases: --case c7")
    assert select(TAGGED, sample=40).case_subset is None


def test_a_seed_draws_the_same_cases_when_the_set_is_reordered_or_grows():
    drawn = set(ids(select(TAGGED, sample=10, seed=3)))
    assert len(drawn) == 10 and drawn != set(ids(select(TAGGED, sample=10, seed=4)))
    changed = Cases([Case("new", id="new"), *reversed(list(TAGGED))])
    assert len(drawn & set(ids(select(changed, sample=10, seed=3)))) >= 9
    assert set(ids(select(TAGGED, tags=["smoke"], sample=2))) < {"c0", "c1", "c2"}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"ids": ["c1", "c400"]}, "no case has the id .c400."),
        ({"tags": ["smok"]}, "did you mean .smoke."),
        ({"tags": [""]}, "must not be empty"),
        ({"sample": 0}, "from 1"),
    ],
)
def test_a_choice_that_names_nothing_is_refused(given, said):
    with pytest.raises(BadData, match=said):
        select(TAGGED, **given)


def test_a_subset_can_fail_a_gate_but_never_passes_one(bare_cli):
    gate = ["--gate", "--json-report", "g.json", "--compare-to"]
    assert bare_cli(*command("--out", "all.jsonl", "--json")).json["case_subset"] is None
    assert "case_subset" not in Path("all.jsonl").read_text()
    ended = bare_cli(*command("--sample", 38, "--out", "some.jsonl", *gate, "all.jsonl"))
    assert (ended.code, reasons()) == (3, [("case_subset", "inconclusive")])
    assert "2 left out" in ended.out and "issing" not in ended.out
    assert {row["case_subset"] for row in rows_in("some.jsonl")} == {"38 of 40 cases: --sample 38 --seed 0"}
    assert bare_cli(*command(*gate, "some.jsonl")).code == 3
    assert "The baseline is a subset run" in bare_cli("evals", "compare", "some.jsonl", "all.jsonl").err

    Path("policy.toml").write_text('must_pass = ["c1", "c30"]\ncheck_inputs = false')
    smoke = ["--tag", "smoke", "--policy", "policy.toml", *gate, "all.jsonl"]
    assert bare_cli(*command(*smoke)).code == 3
    assert bare_cli(*command(*smoke, broken=["c1"])).code == 1 and reasons()[0] == ("must_pass", "fail")


def test_a_run_that_was_stopped_is_a_subset_and_so_is_what_a_kill_would_leave():
    left = []

    def stop(_):
        left.extend(rows_in("r.jsonl.partial"))
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted) as stopped:
        run(numbered(10_000), echo, out="r.jsonl", progress=_once(stop))
    assert {row["case_subset"] for row in left} == {"the run did not finish"}
    assert {row["case_subset"] for row in rows_in("r.jsonl")} == {stopped.value.report.case_subset}
    assert stopped.value.report.case_subset.endswith("of 10,000 trials")


def _once(call):
    calls = iter([call])
    return lambda trial: next(calls, id)(trial)


def test_an_accent_may_be_written_either_way_in_an_id(bare_cli):
    write("cases.jsonl", *({"id": id, "input": "a", "expected": id[0]} for id in ("ae\u0301", "be\u0301")))
    again = ["evals", "run", "cases.jsonl", "--task", "support.harness:echo", "--json"]
    assert bare_cli(*again, "--out", "r.jsonl").json["unresolved"] == ["be\u0301"]
    assert bare_cli(*again, "--only-unresolved", "r.jsonl").json["cases"] == 1
    assert bare_cli(*again, "--case", "a\u00e9").json["pass_rate"] == 1
    with pytest.raises(BadData, match="is also"):
        run([Case("a", "a", id="\u00e9"), Case("b", "b", id="e\u0301")], echo)


def test_a_long_choice_fits_what_a_server_takes(cli, tenant):
    many = [part for n in range(39) for part in ("--case", f"c{n}")]
    mark = cli(*command(*many, "--run-id", "r", "--json")).json["case_subset"]
    assert mark.endswith("…") and tenant.get("/evals/runs")["runs"][0]["case_subset"] == mark


class TestStored:
    @pytest.fixture(params=["duckdb", "postgres"])
    def engine(self, request):
        return request.param

    @pytest.mark.lengthy
    def test_no_reference_pin_or_overview_takes_a_subset(self, cli, tenant):
        for run_id, more in (("a", []), ("s1", ["--sample", 9]), ("b", []), ("s2", ["--tag", "smoke"])):
            assert cli(*command("--run-id", run_id, *more)).code == 0
        assert cli(*command("--run-id", "s3", "--case", "c1", broken=["c1"])).code == 0
        listed = tenant.get("/evals/runs")["runs"]
        assert [(run["run_id"], run.get("previous_run_id"), "case_subset" in run) for run in listed] == [
            *(("s3", "b", True), ("s2", "b", True), ("b", "a", False), ("s1", "a", True), ("a", None, False))
        ]
        compared = cli("evals", "compare", "@previous", "latest:dev", "--json").json
        assert (compared["baseline"]["run_id"], compared["candidate"]["run_id"]) == ("a", "b")
        assert "subset run" in cli("evals", "pin", "s1").err and "s1 (subset)" in cli("evals", "runs").out
        (agent,) = tenant.get("/evals/agents")["agents"]
        assert (agent["runs"], agent["pass_rate"]) == (2, 1)
        assert [point["run_id"] for point in agent["evaluators"][0]["points"]] == ["a", "b"]

        for format in ("jsonl", "csv"):
            assert cli("evals", "export", "s1", "--format", format, "--output", f"s1.{format}").code == 0
        for candidate in ("s1", "s1.jsonl", "s1.csv"):
            assert cli("evals", "gate", "a", candidate, "--json-report", "g.json").code == 3
            assert reasons() == [("case_subset", "inconclusive")]

    def test_over_otlp_the_mark_is_read_from_the_record_a_span_above_or_the_resource(self, tenant):
        def send(export):
            answer = otlp.post(
                tenant.server, export.SerializeToString(), tenant.headers, otlp.signal_of(export)
            )
            assert answer.status_code == 200

        def named(run_id, **more):
            return {otlp.RUN: run_id, otlp.CASE: "c", **more}

        send(otlp.logs(otlp.result(named("record", **{MARK: "smoke"}))))
        send(otlp.logs(otlp.result(named("resource")), resource={MARK: True}))
        send(otlp.logs(otlp.result(named("whole", **{MARK: False}))))
        send(otlp.logs(otlp.result(trace_id=otlp.TRACE_ID, span_id=otlp.SPAN_ID)))
        send(otlp.traces(otlp.span(named("span", **{MARK: "smoke"}))))
        tenant.settle()
        marks = {run["run_id"]: run.get("case_subset") for run in tenant.get("/evals/runs")["runs"]}
        assert marks == {"record": "smoke", "resource": "true", "span": "smoke", "whole": None}


@pytest.mark.lengthy
def test_the_pages_and_mcp_show_the_mark(tenant):
    tenant.upload("some", [{"case_id": "a", "name": "Tone", "score": 1, "case_subset": "<smoke>"}])
    visitor = Visitor(tenant.server.api_url, tenant.key)
    listed, page = visitor.get("/evals/runs"), visitor.get("/evals/run", id="some")
    assert "some Subset" in words(listed) and "left some of its set out ( <smoke> )" in words(page)
    assert "Pin as the baseline" not in listed.text + page.text
    with over_http(tenant.server.api_url, tenant.key) as agent:
        assert agent.call("list_eval_runs")["runs"][0]["case_subset"] == "<smoke>"
