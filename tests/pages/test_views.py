"""What the pages show, and what their forms do, without a browser."""

import html
import json
import os
import re
import subprocess
import sysconfig
import time

import httpx
import pytest

from signaldb_core.times import HOUR
from support import eval_sets
from support.odd_runs import ODD, put_odd_runs
from support.scenario import agent_spans, put_both
from support.visitor import links, listed_cases, without_tenant, words

PAIR = {"baseline": "old", "candidate": "new"}
RUN = {"agent": "triage", "version": "3", "set": "golden", "run_id": "sent", "file": "results.csv"}


@pytest.mark.lengthy
def test_each_tab_and_filter_lists_the_cases_that_the_api_does(tenant, visitor):
    put_both(tenant)
    eval_sets.create(
        tenant, [eval_sets.case("refund", tags=["money"]), eval_sets.case("invoice", tags=["money"])]
    )
    for only, expected in {
        "regressions": ["refund"],
        "improvements": ["invoice"],
        "unchanged": ["a/b ü", "shipping"],
        "unjudged": ["shipping"],
        "missing": ["warranty"],
    }.items():
        from_api = tenant.get("/evals/cases", baseline="old", run="new", only=only)["cases"]
        assert listed_cases(visitor.get("/evals/compare", **PAIR, only=only)) == expected
        assert [case["case_id"] for case in from_api] == expected

    page = visitor.get("/evals/compare", **PAIR, only="all", slice="money")
    assert listed_cases(page) == ["refund", "invoice"]
    assert "Regressions 1 Improvements 1 Unchanged 0 Unjudged 0 Errors 0 Missing 0 All 2" in words(page)
    assert listed_cases(visitor.get("/evals/compare", **PAIR, only="all", q="the policy")) == ["refund"]
    assert "No case matches" in words(visitor.get("/evals/compare", **PAIR, evaluator="Other"))


@pytest.mark.lengthy
def test_compare_opens_on_the_newest_run_with_the_gates_verdict(tenant, visitor):
    assert "A comparison needs two runs" in words(visitor.get("/evals/compare"))
    put_both(tenant)
    gate = tenant.http.post("/evals/gate", json=PAIR).json()
    assert without_tenant(visitor.get("/evals/compare", 303).headers["location"]) == gate["link"]
    shown = words(visitor.get(gate["link"]))
    assert gate["reasons"] and all(reason["detail"] in shown for reason in gate["reasons"])
    assert "lookup skipped policy refund repeated refund" in shown


@pytest.mark.lengthy
def test_a_case_shows_the_skipped_tool_in_its_place_and_the_changed_words(tenant, visitor):
    put_both(tenant)
    page = visitor.get("/evals/compare/case", **PAIR, case="refund")
    timeline = re.findall(r'<li class="depth-\d (not-called|kind-\w+)', page.text)
    assert timeline == ["kind-agent", "kind-chat", "kind-tool", "not-called", "kind-tool", "kind-tool"]
    assert "policy expected, not called" in words(page)
    assert "from <del>old</del>" in page.text and "from <ins>new</ins>" in page.text

    assert "not called" not in visitor.get("/evals/compare/case", **PAIR, case="refund", view="baseline").text
    both = words(visitor.get("/evals/compare/case", **PAIR, case="refund", view="both"))
    assert "Baseline trajectory" in both and "Candidate trajectory" in both
    assert "Missing from the candidate" in words(visitor.get("/evals/compare/case", **PAIR, case="warranty"))


def test_next_and_previous_follow_the_list_across_its_pages(tenant, visitor):
    for run_id, score in (("old", 1), ("new", 0)):
        tenant.upload(run_id, [{"case_id": f"c{n:02}", "name": "E", "score": score} for n in range(52)])
    assert listed_cases(visitor.get("/evals/compare", **PAIR, offset=50)) == ["c50", "c51"]
    page = visitor.get("/evals/compare/case", **PAIR, case="c50")
    assert "Regressions: 51 of 52" in words(page)
    assert re.findall(r'rel="(\w+)" href="[^"]*case=(\w+)', page.text) == [("prev", "c49"), ("next", "c51")]
    assert "/evals/compare?baseline=old&candidate=new&offset=50" in links(page)


def test_an_upload_without_traces_shows_its_trials_inputs_and_flaky_cases(tenant, visitor):
    said = {"case_id": "c", "name": "E", "input": "How much?", "output": "Ten."}
    trials = [said | {"trial": n, "score": n, "explanation": f"Reason {n}."} for n in (0, 1)]
    tenant.upload("new", [*trials, {"case_id": "steady", "name": "E", "score": 1}])
    shown = words(visitor.get("/evals/run/case", id="new", case="c"))
    for expected in (
        "Input How much?",
        "Answer Ten.",
        "Trial 0 Reason 0.",
        "Trial 1 Reason 1.",
        "name no trace",
    ):
        assert expected in shown
    page = visitor.get("/evals/run", id="new", only="flaky")
    assert listed_cases(page) == ["c"] and "1 from 0 to 0.1. 2 from 0.9 to 1." in page.text


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("engine", "thorough"),
    [
        ("duckdb", False),
        *(pytest.param(each, True, marks=pytest.mark.slow) for each in ("duckdb", "postgres")),
    ],
)
def test_every_link_works_and_users_text_stays_text_however_odd_the_runs(tenant, visitor, thorough):
    put_odd_runs(tenant)
    queue, seen, odd = ["/evals", "/evals?source=both", "/evals/compare"], set(), set()
    for link in queue:
        # Each page once, and once for each case; if thorough, for each value of any other parameter too.
        url = httpx.URL(link)
        kinds = {
            (url.path, None),
            *((url.path, *each) for each in url.params.items() if thorough or each[0] == "case"),
        }
        if kinds <= seen:
            continue
        seen |= kinds
        answer = visitor.http.get(link, follow_redirects=True)
        assert answer.status_code == 200, (link, words(answer))
        if answer.headers["content-type"].startswith("text/html"):
            assert (
                "<img src=x" not in answer.text and "unsafe" not in answer.headers["content-security-policy"]
            )
            odd |= {url.path} if ODD in words(answer) else set()
            queue += links(answer)
    assert odd >= {
        *("/evals", "/evals/runs", "/evals/run", "/evals/run/case", "/evals/compare", "/evals/compare/case"),
        *("/evals/trace", "/evals/sets", "/evals/sets/golden", "/evals/evaluators", "/evals/ingest"),
    }


@pytest.mark.lengthy
def test_a_bad_address_gets_a_page_that_names_the_cause(tenant, visitor):
    put_both(tenant)
    for link, status, cause in (
        ("/evals/run?id=gone", 404, "There is no run 'gone'"),
        ("/evals/run", 400, "id is missing"),
        ("/evals/run?id=%00", 400, "holds a NUL"),
        ("/evals/run?id=new&offset=-1", 400, "must be a whole number"),
        ("/evals/run/case?id=new&case=gone", 404, "There is no case 'gone'"),
        ("/evals/compare?baseline=gone&candidate=new", 404, "There is no run 'gone'"),
        ("/evals/compare?baseline=new&candidate=new", 400, "the same run"),
        ("/evals/compare?candidate=old", 404, "Choose two runs"),
        ("/evals/compare?candidate=new&only=worse", 400, "must be one of regressions"),
        ("/evals?from=yesterday", 400, "is not a time"),
        ("/evals?dataset=gone", 403, "does not exist"),
        ("/evals/sets/gone", 404, "no eval set"),
        ("/evals/trace?id=12", 400, "32 hex digits"),
        ("/evals/nowhere", 404, "There is no page"),
    ):
        page = visitor.get(link, status)
        assert cause in words(page) and "/evals/runs" in links(page), link


def test_the_preview_stores_nothing_and_an_upload_sent_twice_is_stored_once(tenant, visitor):
    eval_sets.create(tenant, [eval_sets.case("a")])
    content = "\ufeffcase_id,name,score\r\na,E,1\r\nb,E,0\r\n".encode()
    shown = words(visitor.send_file("/evals/upload/preview", content, **RUN))
    assert "Cases 2 Evaluators 1 Span-linked rows 0 Run-level rows 2" in shown
    assert "holds 1 of the file's 2 case ids" in shown and "2 rows without a trace_id" in shown
    assert "is not a stored eval set" in words(
        visitor.send_file("/evals/upload/preview", content, file="r.csv", set="x")
    )
    assert tenant.get("/evals/runs")["runs"] == []

    for _ in range(2):
        assert "Stored 2 rows as the run sent" in words(visitor.send_file("/evals/upload", content, **RUN))
    assert tenant.get("/evals/run", id="sent")["results"] == 2


@pytest.mark.lengthy
def test_a_run_is_pinned_closed_exported_and_deleted(tenant, visitor):
    tenant.upload("id:a/b", [{"case_id": "c", "name": "E", "score": 1}])
    named = "?id=id:id:a/b"
    assert "Pinned" in words(visitor.submit(f"/evals/run/pin{named}", back="https://other.example"))
    visitor.submit(f"/evals/run/close{named}")
    run = tenant.get("/evals/run", id="id:id:a/b")
    assert (run["pinned"], run["status"]) == (True, "partial")
    assert (
        visitor.get(f"/evals/run/export{named}").content
        == tenant.http.get(f"/evals/run/export{named}").content
    )
    assert "is the pinned baseline" in words(visitor.submit(f"/evals/run/delete{named}"))
    assert "The run was deleted" in words(visitor.submit(f"/evals/run/delete{named}", force="on"))
    assert tenant.get("/evals/runs")["runs"] == []


@pytest.mark.lengthy
def test_a_set_is_made_from_a_file_grows_from_traces_and_shows_when_a_case_broke(tenant, visitor):
    put_both(tenant)
    good, new = json.dumps(eval_sets.case("refund")), {"name": "golden", "agent": "triage"}
    assert "line 2" in words(visitor.send_file("/evals/new-set/file", f"{good}\n{{", **new))
    assert "is not a time" in words(
        visitor.submit("/evals/new-set", **new, start="traces", range="x", sample=5)
    )
    assert tenant.get("/eval-sets")["items"] == []

    page = visitor.get(visitor.send_file("/evals/new-set/file", good, **new).headers["location"])
    assert "1 failing broke in 2" in words(page)
    assert "/evals/compare/case?baseline=old&candidate=new&case=refund" in links(page)
    assert json.loads(visitor.get("/evals/sets/golden/export").text)["source"] == {"kind": "upload"}

    asked = agent_spans("ab" * 16, time.time_ns() - HOUR, ["lookup"], question="Where is it?")
    asked[0]["attributes"] = json.dumps(json.loads(asked[0]["attributes"]) | {"gen_ai.agent.name": "live"})
    tenant.put(spans=asked)
    page = visitor.submit(
        "/evals/new-set", name="real", agent="live", start="traces", sample=2, expected_tools="on"
    )
    assert "Added 1 case from 1 matching trace" in words(page)
    assert "Input Where is it? Expected tools lookup" in words(page)
    assert "was deleted" in words(visitor.submit("/evals/sets/real/delete"))
    assert [each["name"] for each in tenant.get("/eval-sets")["items"]] == ["golden"]


def test_settings_are_saved_as_typed_and_bad_ones_change_nothing(tenant, visitor):
    path, typed = (
        "/evals/evaluators?name=a/b",
        {"direction": "lower", "pass_threshold": "0", "min_change": ""},
    )
    visitor.submit(path, **typed, scale_low="0", scale_high="5", pass_labels="yes, mostly\r\n good \r\n")
    expected = {
        "direction": "lower",
        "pass_threshold": 0,
        "scale": [0, 5],
        "pass_labels": ["yes, mostly", "good"],
    }
    for bad, cause in (
        ({"scale_low": "1"}, "needs both"),
        ({"pass_threshold": "nan"}, "finite"),
        ({"pass_labels": "ok", "fail_labels": "OK"}, "cannot both pass and fail"),
    ):
        assert cause in words(visitor.submit(path, **bad))
    assert tenant.get("/evals/evaluator", name="a/b") == {"min_change": None, "fail_labels": None} | expected
    assert 'name="pass_threshold" value="0.0"' in visitor.get("/evals/evaluators", edit="a/b").text


def test_production_results_show_only_under_their_source(tenant, visitor):
    assert "Send your first results" in words(visitor.get("/evals"))
    tenant.put(
        [{"agent": "live", "name": "Tone", "label": label} for label in ("kind", "kind", "kind", "curt")]
    )
    assert "No results in this time range" in words(visitor.get("/evals"))
    assert "Tone – kind 75.0%" in words(visitor.get("/evals", source="production"))


@pytest.mark.slow
def test_the_commands_that_empty_pages_teach_work_as_they_are_copied(tenant, visitor, tmp_path):
    pages = [visitor.get(path).text for path in ("/evals", "/evals/sets", "/evals/compare")]
    rows = [{"case_id": str(number), "name": "E", "score": 1} for number in range(10)]
    (tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, rows)))
    environment = {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}", "GIT_SHA": "v2"}
    for page in pages:
        script = html.unescape(re.sub("<.*?>", "", re.search("<pre.*?>(.*?)</pre>", page, re.S)[1]))
        script = script.replace("YOUR_KEY", tenant.key).replace(
            "http://localhost:3000", tenant.server.api_url
        )
        ended = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True)
        assert ended.returncode == 0, ended
    assert [run["version"] for run in tenant.get("/evals/runs")["runs"]] == ["v2", "v1"]
    assert tenant.get("/eval-sets/golden")["case_count"] == 1
