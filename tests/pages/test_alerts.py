"""Alerts and monitors on the pages."""

import httpx

from support.browser import PHONE, in_a_browser
from support.monitors import fire
from support.visitor import Visitor, links, words

MARKUP = "<img src=x onerror=alert(1)> & co"


def test_a_firing_alert_shows_on_every_page_and_leads_to_its_traces(tenant, visitor):
    assert "Nothing to watch yet" in words(visitor.get("/evals/alerts"))
    alert = fire(tenant, agent=MARKUP)
    overview = visitor.get("/evals")
    assert alert["summary"] in words(overview) and "<img src=x" not in overview.text
    assert "Alerts 1 firing" in words(visitor.get("/evals/runs"))
    page = visitor.get("/evals/alerts")
    [link] = (each for each in links(page) if each.startswith("/evals/traces?"))
    assert dict(httpx.URL(link).params) == alert["traces"] and "Pass rate 90.0% → 40.0%" in words(page)
    viewer = Visitor(tenant.server.api_url, tenant.new_key("evals:read"))
    assert "Accept" in words(page) and "Accept" not in words(viewer.get("/evals/alerts"))


def test_a_monitor_is_changed_and_muted_by_its_form(tenant, visitor):
    fire(tenant)
    [monitor] = tenant.get("/monitors", evaluator="Judge")["monitors"]
    form = {"id": monitor["id"], "enabled": "on", "min_change": "0.05", "silence": "2h", "mute": "1d"}
    assert "must be auto, off" in words(visitor.submit("/evals/monitors", **form | {"silence": "?"}))
    shown = words(visitor.submit("/evals/monitors", **form))
    assert "muted until" in shown and "silence 2h" in shown and "1 firing" not in shown


@in_a_browser
def test_an_alert_is_accepted_in_a_browser(tenant, browser):
    from playwright.sync_api import expect

    fire(tenant, agent=MARKUP * 3)
    page = browser.page
    page.set_viewport_size(PHONE)
    for path in ("/evals", "/evals/monitors", "/evals/alerts"):
        page.goto(path)
        assert browser.faults() == []
    page.get_by_role("button", name="Accept…").click()
    with page.expect_navigation():
        page.get_by_role("dialog").get_by_role("button", name="Accept").click()
    expect(page.get_by_role("row").last).to_contain_text("accepted by")
    assert browser.errors == []
