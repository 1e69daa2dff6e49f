"""Searching and filtering cases, and keeping one's place."""

import re

from playwright.sync_api import expect

from support.browser import in_a_browser
from support.scenario import put_run

LONG_ERROR = "The judge refused: " + "quota " * 30 + "exhausted in europe-west4"


def put_texts(tenant):
    cases = {"pay": {"score": 0.0, "explanation": "Ignored PayPal (ÉCHEC)"}, "late": {"error": LONG_ERROR}}
    put_run(tenant, "new", {case_id: (result, []) for case_id, result in cases.items()})


def test_a_search_ignores_case_and_reads_spans_only_for_a_key_that_may(tenant):
    def found(search, key=tenant.key):
        asked = {"params": {"run": "new", "search": search}, "headers": {"Authorization": f"Bearer {key}"}}
        return [row["case_id"] for row in tenant.http.get("/evals/cases", **asked).json()["cases"]]

    put_texts(tenant)
    assert found("paypal (échec)") == found("ABOUT PAY") == ["pay"] and found("Europe-West4") == ["late"]
    assert found("from new") == ["pay", "late"] and found("from new", tenant.new_key("evals:read")) == []


@in_a_browser
def test_search_finds_any_case_of_letters_a_judges_error_and_an_answer_from_a_span(browser, tenant):
    put_texts(tenant)
    browser.page.goto("/evals/run?id=new")
    for search, cases in (("paypal", ["pay"]), ("quota", ["late"]), ("from new", ["pay", "late"])):
        browser.page.get_by_role("searchbox").fill(search)
        browser.page.keyboard.press("Enter")
        expect(browser.page.locator("[data-row] a")).to_have_text(cases)


@in_a_browser
def test_nothing_that_a_person_chose_or_needs_is_dropped(browser, tenant):
    page, names = browser.page, [f"Check{number}" for number in range(1, 9)]
    for run_id, score in (("first", 1), ("second", 1), ("third", 0)):
        rows = [{"case_id": "refund", "name": name, "score": score} for name in names]
        tenant.upload(
            run_id, [*rows, {"case_id": "late", "name": "Check1", "error": LONG_ERROR}], version=run_id
        )
    page.goto("/evals/compare?baseline=second&candidate=third&only=all&q=ref&evaluator=Check8")
    expect(page.locator("table.changes")).to_contain_text("Check8")
    expect(page.locator("[data-row] .change").first).to_contain_text("Check8")
    page.locator(".picker summary").first.click()
    browser.follow("link", re.compile("^first"))
    assert all(kept in page.url for kept in ("baseline=first", "only=all", "q=ref", "evaluator=Check8"))

    page.goto("/evals/run/case?id=third&case=late")
    expect(page.get_by_role("article")).to_contain_text(LONG_ERROR)
    tenant.http.put("/evals/run/pin", params={"id": "first"}).raise_for_status()
    page.goto("/evals/run?id=first#delete")
    expect(page.get_by_role("dialog")).to_contain_text("This is the pinned baseline")
