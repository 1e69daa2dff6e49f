"""Reviewing on a case's page."""

import pytest

from support.browser import Browser
from support.scored import case, scores
from support.visitor import Visitor, words

COMPARE = "/evals/compare?baseline=old&candidate=new"


@pytest.fixture
def reviewer(tenant):
    """The key of one, in a tenant whose judge is wrong on 6 of 40 cases."""
    tenant.upload("old", scores([0.9] * 40, output="Within 30 days."))
    tenant.upload("new", scores([0.2] * 6 + [0.9] * 34, output="Within a month."), version="2")
    return tenant.new_member("reviewer", "ann@example.com")[1]


def test_only_a_reviewer_is_offered_the_form_and_a_note_stays_text(tenant, reviewer):
    ann, viewer = (Visitor(tenant.server.api_url, key) for key in (reviewer, tenant.new_member("viewer")[1]))
    page = f"/evals/run/case?id=new&case={case(0)}"
    assert "It passes" in words(ann.get(page)) and "It passes" not in words(viewer.get(page))
    about = f"/evals/reviews?run=new&case={case(0)}&evaluator=Correctness&tenant={tenant.id}&dataset=default"
    assert ann.submit(about, verdict="maybe").status_code == 400
    assert "Withdraw" in words(ann.submit(about, verdict="pass", note="<b>right</b>", back=page))
    seen = words(viewer.get(page))
    assert (
        "The judge said fail. It counts as pass" in seen and "<b>right</b>" in seen and "Withdraw" not in seen
    )
    assert "1 of 1 reviewed verdict was corrected, by ann@" in words(viewer.get("/evals/run?id=new"))


@pytest.mark.slow
def test_a_reviewer_corrects_six_cases_by_keyboard_and_the_gate_says_why_it_passes(
    chromium, tenant, reviewer
):
    browser = Browser(chromium, tenant.server.api_url)
    browser.sign_in(reviewer, COMPARE)
    page = browser.page
    assert "fails the gate" in page.locator("#verdict").inner_text()
    for number in range(6):
        browser.follow("link", case(number))
        with page.expect_navigation():
            page.keyboard.press("r")
        assert "The judge said fail. It counts as pass" in page.locator(".review").inner_text()
        if number == 5:
            assert browser.faults() == []
        with page.expect_navigation():
            page.keyboard.press("u")
    said = page.locator(".verdict").inner_text()
    assert "passes the gate" in said and "on the judges' verdicts alone, the gate would fail" in said
    assert "6 of 6 reviewed verdicts were corrected, by ann@example.com" in said
    assert browser.errors == []
    browser.context.close()
