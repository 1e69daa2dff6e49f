"""A set's cases from run to run: where each broke, and against which run."""

import time

import pytest
from playwright.sync_api import expect

from signaldb_core.times import HOUR
from support import eval_sets
from support.browser import in_a_browser


def put_history(tenant):
    """`early` breaks in run 1, and `skipped`, which 12 left out, in 13. Another agent fails `fine`."""
    eval_sets.create(tenant, [eval_sets.case(case_id) for case_id in ("early", "skipped", "fine")])
    rows, start = [], time.time_ns() - 20 * HOUR
    for number in range(14):
        about = {
            "run_id": f"r{number}",
            "agent": "triage",
            "version": f"v{number}",
            "time_ns": start + number * HOUR,
        }
        scores = {"early": number < 1, "fine": True} | ({} if number == 12 else {"skipped": number < 13})
        rows += [about | {"case_id": case_id, "score": float(score)} for case_id, score in scores.items()]
    rows.append({"run_id": "rival", "agent": "other", "case_id": "fine", "score": 0.0})
    tenant.put([row | {"name": "Correctness", "set": "golden"} for row in rows])


def save_regressions(tenant):
    wanted = {"baseline": "r11", "candidate": "r13", "name": "broken"}
    tenant.http.post("/eval-sets/from-regressions", json=wanted).raise_for_status()


def test_a_break_is_found_beyond_the_runs_shown_and_only_among_one_agents(tenant):
    def breaks(name="golden", **asked):
        found = tenant.get(f"/eval-sets/{name}/history", runs=3, **asked)
        return {each["case"]["id"]: (each.get("last_passed_in"), each["broke_in"]) for each in found["cases"]}

    put_history(tenant)
    assert breaks() == {"early": ("r0", "r1"), "skipped": ("r11", "r13"), "fine": (None, None)}
    assert breaks(run_offset=3)["skipped"] == breaks(agent="other")["fine"] == (None, None)
    save_regressions(tenant)
    assert breaks("broken") == {"skipped": ("r11", "r13")}


@pytest.mark.lengthy
def test_a_break_is_a_regression_on_compare_whatever_the_other_evaluators_say(tenant):
    verdicts = {
        "again": {"A": "+---", "B": "++--"},
        "errored": {"A": "--?-", "B": "++++"},
        "new judge": {"A": "++++", "B": "  --"},
        "half mended": {"A": "+---", "B": "++-+"},
        "crashes": {"A": "++ !"},
    }
    marks = {"+": {"score": 1}, "-": {"score": 0}, "?": {"error": "timeout"}, "!": {"task_error": "boom"}}
    eval_sets.create(tenant, list(map(eval_sets.case, verdicts)))
    for at in range(4):
        cells = ((case, name, own[at]) for case, judged in verdicts.items() for name, own in judged.items())
        tenant.upload(
            f"r{at}", [{"case_id": c, "name": n} | marks[mark] for c, n, mark in cells if mark != " "]
        )
    found = {
        each["case"]["id"]: (each["last_passed_in"], each["broke_in"])
        for each in tenant.get("/eval-sets/golden/history", runs=2)["cases"]
        if each["broke_in"]
    }
    assert found == {"again": ("r1", "r2"), "half mended": ("r0", "r1"), "crashes": ("r1", "r3")}
    for case_id, (baseline, run) in found.items():
        assert (
            tenant.get("/evals/case", run=run, baseline=baseline, case=case_id)["change"]["outcome"]
            == "regression"
        )


@in_a_browser
def test_history_is_paged_by_agent_and_leads_to_the_comparison_that_shows_a_break(browser, tenant):
    put_history(tenant)
    save_regressions(tenant)
    page = browser.page
    page.goto("/evals/sets/golden")
    expect(page.get_by_role("row", name="early")).to_contain_text("broke in v1")
    expect(page.get_by_role("row", name="fine")).not_to_contain_text("broke")
    browser.follow("link", "It broke here")
    assert "baseline=r11&candidate=r13" in page.url
    page.goto("/evals/sets/broken")
    browser.follow("link", "the comparison")
    assert "baseline=r11&candidate=r13" in page.url
    page.goto("/evals/sets/golden")
    page.get_by_role("link", name="Older runs").click()
    expect(page.locator("th.run")).to_have_text(["v0", "v1"])
    page.get_by_label("Agent", exact=True).select_option("other")
    expect(page.locator("th.run")).to_have_text(["rival"])
