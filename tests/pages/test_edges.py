"""Odd addresses, settings made elsewhere, a second tab, and a phone."""

import re

import pytest
from playwright.sync_api import expect

from signaldb_core.models.evaluators import EvaluatorSettings
from support import eval_sets
from support.browser import PHONE, Browser
from support.scenario import put_both
from support.tenant import Tenant
from support.visitor import words


@pytest.fixture
def filled(tenant):
    put_both(tenant)
    eval_sets.create(tenant, [eval_sets.case("refund")])
    return tenant


def test_a_redirect_escapes_what_a_header_cannot_hold(visitor):
    for path in ("/evals/%E2%98%83", "/evals/a%01b", "/evals/a%20b"):
        assert visitor.get(f"{path}/?q=%26", 303).headers["location"].startswith(f"{path}?q=%26&tenant=")


def test_no_cache_may_keep_an_export(filled, visitor):
    for path in ("/evals/run/export?id=new", "/evals/sets/golden/export"):
        assert visitor.get(path).headers["cache-control"] == "no-store"


def test_saving_settings_keeps_an_empty_list_of_labels_until_its_box_is_cleared(tenant, visitor):
    path = "/evals/evaluators"
    tenant.http.put("/evals/evaluator?name=E", json={"pass_labels": []}).raise_for_status()
    ticked = re.findall(r'name="(\w+)" checked', visitor.get(path, edit="E").text)
    for fields, labels in ((dict.fromkeys(ticked, "on"), []), ({}, None)):
        visitor.submit(path, name="E", min_change="0.2", **fields)
        saved = EvaluatorSettings(**tenant.get("/evals/evaluator", name="E"))
        assert saved == EvaluatorSettings(min_change=0.2, pass_labels=labels)


@pytest.mark.slow
def test_filters_keep_the_tenant_and_drop_an_old_end_and_a_phone_hides_nothing(chromium, filled):
    browser = Browser(chromium, filled.server.api_url, viewport=PHONE)
    page = browser.page
    browser.sign_in(filled.key, "/evals/compare?baseline=old&candidate=new")
    page.locator("#only-regressions").scroll_into_view_if_needed()
    assert page.locator("#cases .tabs").evaluate("tabs => tabs.scrollWidth <= tabs.clientWidth")
    page.goto("/evals/sets/golden")
    label = page.locator("td.run").last.evaluate("cell => getComputedStyle(cell, '::before').content")
    assert label == f'"{page.locator("th.run").last.text_content()}"'

    page.goto("/evals/runs?from=2020-01-01&to=2020-02-01")
    page.get_by_label("Time range").select_option("now-365d")
    expect(page).to_have_url(f"{browser.url}/evals/runs?tenant={filled.id}&from=now-365d")

    browser.page = browser.context.new_page()
    browser.sign_in(Tenant(filled.server).key, "/sign-in?why=add")
    page.get_by_label("Time range").select_option("now-90d")
    expect(page).to_have_url(f"{browser.url}/evals/runs?tenant={filled.id}&from=now-90d")
    expect(page.locator("[data-row]")).to_have_count(2)
    assert browser.errors == []


@pytest.mark.lengthy
def test_compare_says_why_a_change_is_not_the_difference_of_its_two_figures(filled, visitor):
    why = "it can differ from the two figures"
    shown = words(visitor.get("/evals/compare", baseline="old", candidate="new"))
    assert "80.0% → 66.7% 0 pt" in shown and why in shown
    for run_id, score in (("before", 1), ("after", 0)):
        filled.upload(run_id, [{"case_id": "c", "name": "E", "score": score}])
    assert why not in words(visitor.get("/evals/compare", baseline="before", candidate="after"))
