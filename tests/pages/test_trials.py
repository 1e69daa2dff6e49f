"""Cases with several trials, some of which fail, crash or lose their judge."""

import re
import time

from playwright.sync_api import expect

from signaldb_cli.main import run
from support.browser import in_a_browser
from support.scenario import agent_spans, span_id, trace_id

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


def test_repeats_without_numbers_are_counted_in_order(tenant):
    rows = [
        {"case_id": "a", "name": "Tone", "score": score, "output": str(score)} for score in (0.9, 0.6, 0.8)
    ]
    tenant.upload("r", rows)
    shown = tenant.get("/evals/case", run="r", case="a")["candidate"]
    assert (shown["trial"], shown["output"], len(shown["trials"])) == (2, "0.6", 3)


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
