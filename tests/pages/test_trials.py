"""Cases with several trials, some of which fail, crash or lose their judge."""

import re
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from signaldb_cli.main import run
from signaldb_client import Client
from support.browser import in_a_browser
from support.scenario import agent_spans, span_id, trace_id
from support.scored import case, scores
from support.visitor import listed_cases, words

PASS, FAIL, ERROR = {"score": 1.0}, {"score": 0.0}, {"error": "timeout"}
CRASH = {"name": None, "kind": 1, "task_error": "boom"}


def put_trials(tenant, run_id, cases):
    results, spans, now = [], [], time.time_ns()
    for case_id, trials in cases.items():
        for number, result in enumerate(trials, 1):
            trace, failed = trace_id(run_id, f"{case_id}/{number}"), result == FAIL
            about = {
                "run_id": run_id,
                "agent": "triage",
                "set": "golden",
                "case_id": case_id,
                "trial": number,
            }
            results.append(about | {"name": "Correctness", "trace_id": trace, "span_id": span_id(1)} | result)
            answer = "Wrong" if failed else "Right"
            spans += agent_spans(
                trace, now, [] if failed else ["policy"], latency_ms=100 * number, answer=answer
            )
    tenant.put(results, spans=spans)


def put_flaky(tenant):
    put_trials(tenant, "old", {"refund": [FAIL, PASS, PASS]})
    put_trials(tenant, "new", {"refund": [PASS, FAIL, FAIL]})


def put_untidy(tenant):
    crashing = [f"crash-{number}" for number in range(4)]
    put_trials(tenant, "old", dict.fromkeys(["slow", "lost", *crashing], (PASS,) * 3))
    untidy = {"slow": [PASS, ERROR, PASS], "lost": [ERROR] * 3}
    put_trials(tenant, "new", untidy | dict.fromkeys(crashing, (PASS, PASS, CRASH)))


@pytest.mark.lengthy
def test_a_case_shows_its_worst_trial_whole_and_any_other_on_request(tenant, capsys):
    def shown(**asked):
        case = tenant.get("/evals/case", run="new", baseline="old", case="refund", **asked)
        sides = [
            (each["trial"], each["output"], each["latency_ms"])
            for each in (case["baseline"], case["candidate"])
        ]
        assert case["candidate"]["trace_id"] == trace_id("new", f"refund/{sides[1][0]}")
        return sides, [call["kind"] for call in case["tools"]]

    put_flaky(tenant)
    assert shown() == ([(2, "Right", 200), (2, "Wrong", 200)], ["skipped"])
    assert shown(trial=1, baseline_trial=3) == ([(3, "Right", 300), (1, "Right", 100)], ["same"])
    assert (
        tenant.http.get("/evals/case", params={"run": "new", "case": "refund", "trial": 9}).status_code == 404
    )
    run(
        [
            "evals",
            "case",
            "new",
            "refund",
            "--trial",
            "3",
            "--url",
            tenant.server.api_url,
            "--api-key",
            tenant.key,
        ]
    )
    assert re.search(r"Trial +3 \(fail\).*Wrong", capsys.readouterr().out, re.S)


@pytest.mark.lengthy
def test_a_list_gives_the_trace_and_tools_of_the_trial_that_the_case_opens_on(tenant):
    put_flaky(tenant)
    [change] = tenant.get("/evals/compare", baseline="old", candidate="new", tools=True)["regressions"]
    traces = [change[f"{side}_trace_id"] for side in ("baseline", "candidate")]
    assert traces == [trace_id(run_id, "refund/2") for run_id in ("old", "new")]
    assert [call["kind"] for call in change["tools"]] == ["skipped"]
    for baseline in ({}, {"baseline": "old"}):
        assert (
            tenant.get("/evals/cases", run="new", tools=True, **baseline)["cases"][0]["trace_id"] == traces[1]
        )


def test_trials_that_share_a_trace_do_not_lend_each_other_their_tools(tenant):
    put_trials(tenant, "old", {"refund": [PASS, PASS]})
    shared = {"trace_id": trace_id("new", "all"), "start_ns": time.time_ns(), "end_ns": time.time_ns()}
    spans = [shared | {"span_id": span_id(number), "operation": "invoke_agent"} for number in (1, 2)]
    call = {"span_id": span_id(3), "parent_span_id": span_id(1), "operation": "execute_tool"}
    about = {"run_id": "new", "case_id": "refund", "name": "Correctness", "trace_id": shared["trace_id"]}
    results = [about | {"trial": n, "span_id": span_id(n)} | each for n, each in enumerate((PASS, FAIL), 1)]
    tenant.put(results, spans=[*spans, shared | call | {"tool_name": "policy"}])
    [change] = tenant.get("/evals/compare", baseline="old", candidate="new", tools=True)["regressions"]
    assert [each["kind"] for each in change["tools"]] == ["skipped"]


@pytest.mark.lengthy
def test_a_reason_opens_all_its_cases_and_a_case_walks_only_those(tenant, visitor):
    tenant.upload("old", scores([1] * 140))
    tenant.upload("new", scores([0] * 130 + [1] * 10))
    pair = {"baseline": "old", "candidate": "new"}
    walked = visitor.get("/evals/compare/case", **pair, only="all", reason=1, case=case(129))
    assert "130 of 130" in words(walked)
    assert len(listed_cases(visitor.get("/evals/compare", **pair, only="all", reason=1, offset=100))) == 30
    named = [
        tenant.http.post("/evals/gate", json=pair | {"limit": n}).json()["reasons"][0]["cases"]
        for n in (0, 500)
    ]
    assert list(map(len, named)) == [100, 130]


def test_repeats_without_numbers_are_counted_in_order(tenant):
    rows = [
        {"case_id": "a", "name": "Tone", "score": score, "output": str(score)} for score in (0.9, 0.6, 0.8)
    ]
    tenant.upload("r", rows)
    shown = tenant.get("/evals/case", run="r", case="a")["candidate"]
    assert (shown["trial"], shown["output"], len(shown["trials"])) == (2, "0.6", 3)


@in_a_browser
def test_the_readmes_inspect_samples_show_the_trial_that_failed(browser, tenant):
    samples, page = Path(__file__).parents[1] / "samples/files/inspect", browser.page
    with Client(tenant.server.api_url, tenant.key) as client:
        for name in ("baseline.eval", "candidate.json"):
            client.upload((samples / name).read_bytes(), file_name=name)
    page.goto("/evals/compare")
    expect(page.locator("[data-row]").last).to_contain_text("(50.0% of trials pass)")
    page.locator("[data-row]").get_by_role("link", name="6", exact=True).click()
    expect(page.get_by_label("Candidate's trials").locator("[aria-current]")).to_contain_text("Trial 2")
    expect(page.locator(".answer.candidate")).to_contain_text("Unsure")
    expect(page.locator(".answer.baseline")).to_contain_text("Done: size")


@in_a_browser
def test_a_case_opens_on_its_worst_trial_and_switches_to_the_others(browser, tenant):
    put_flaky(tenant)
    page = browser.page
    page.goto("/evals/compare/case?baseline=old&candidate=new&case=refund")
    trials = page.get_by_role("navigation", name="Candidate's trials")
    expect(trials.locator("[aria-current]")).to_contain_text("Trial 2")
    expect(page.locator(".answer.candidate")).to_contain_text("Wrong")
    trials.get_by_role("link", name="Trial 1").click()
    expect(page.locator(".answer.candidate")).to_contain_text("Right")
    expect(page.locator(".sides header")).to_contain_text(
        re.compile(f"100 ms.*{trace_id('new', 'refund/1')[:8]}", re.S)
    )


@in_a_browser
def test_crashes_and_errors_show_in_lists_and_badges_and_a_reason_opens_its_cases(browser, tenant):
    put_untidy(tenant)
    page, rows = browser.page, browser.page.locator("[data-row]")
    page.goto("/evals/run?id=new")
    expect(rows.filter(has_text="slow")).to_contain_text("1 error")
    page.goto("/evals/run?id=new&only=failing")
    expect(page.locator("#cases .empty")).to_contain_text("6 cases had a crash or an evaluator error")
    for case_id, badges in (
        ("lost", ["Unjudged", "3 evaluator errors"]),
        ("crash-0", ["Regression", "1 crash"]),
    ):
        page.goto(f"/evals/compare/case?baseline=old&candidate=new&case={case_id}")
        expect(page.locator(".titled .badge")).to_have_text(badges)
    page.goto("/evals/compare?baseline=old&candidate=new")
    expect(page.locator("#only-errors")).to_have_text("Errors 6")
    link = page.locator(".verdict p a").first
    cases = int(link.inner_text().split()[1])
    link.click()
    expect(page.locator("#cases .notice")).to_contain_text("Only the cases of")
    expect(rows).to_have_count(cases)


@in_a_browser
def test_labels_say_what_each_figure_is_taken_over(browser, tenant):
    put_untidy(tenant)
    browser.page.goto("/evals/compare?baseline=old&candidate=new")
    expect(browser.page.locator(".usage")).to_contain_text("Tokens per trial 120")
    browser.page.goto("/evals/run?id=new")
    row = browser.page.get_by_role("row", name="Correctness").first
    expect(row.locator("[data-label='Pass rate']")).to_contain_text("of 10 verdicts")
    expect(row.locator("[data-label=Mean]")).to_contain_text("of 10 scores")
    expect(row.locator("[data-label=Results]")).to_have_text("14")
