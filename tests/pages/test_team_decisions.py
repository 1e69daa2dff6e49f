"""An agent's stored policy and a run's recorded decisions, on the pages."""

from playwright.sync_api import expect

from signaldb_store import tables
from support.browser import in_a_browser
from support.scored import case, scores
from support.visitor import Visitor, words

PAIR = {"baseline": "old", "candidate": "new"}
CAREFUL = f'must_pass = ["{case(0)}"]'


def put_pair(tenant):
    tenant.upload("old", scores([1] * 40))
    tenant.upload("new", scores([0] + [1] * 39), version="2")


def test_viewing_records_nothing_and_only_a_writer_with_a_fresh_dialog_saves(tenant, visitor):
    put_pair(tenant)
    save = "/evals/policy?agent=triage&replaces=none"
    reader = Visitor(tenant.server.api_url, tenant.new_key("evals:read"))
    assert reader.submit(save, policy=CAREFUL).status_code == 403
    assert "The policy was saved" in words(visitor.submit(save, policy=CAREFUL))
    assert visitor.submit(save, policy="alpha = 0.5").status_code == 409
    assert "2 fails the gate" in words(visitor.get("/evals/compare", **PAIR))
    assert tenant.get("/evals/run/decisions", id="new")["decisions"] == []
    visitor.submit("/evals/policy/delete?agent=triage")
    log = tables.audit_log
    own = log.select().where(log.c.tenant == tenant.dataset_key.tenant, log.c.action.like("policy.%"))
    assert sorted(row.action for row in tenant.server.store.database.rows(own)) == [
        "policy.delete",
        "policy.set",
    ]


@in_a_browser
def test_a_policy_that_is_saved_on_its_page_decides_and_the_run_lists_the_decision(browser, tenant):
    put_pair(tenant)
    page, dialog = browser.page, browser.page.get_by_role("dialog")
    page.goto("/evals/compare?baseline=old&candidate=new")
    expect(page.locator("#verdict")).to_contain_text("passes the gate")
    browser.follow("link", "the default policy")
    page.get_by_role("button", name="Edit…").click()
    dialog.locator("textarea").fill("must_pas = []")
    dialog.get_by_role("button", name="Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text("unknown key 'must_pas'")
    dialog.locator("textarea").fill(CAREFUL)
    browser.follow("button", "Save")
    assert browser.faults() == []

    tenant.http.post("/evals/gate", json=PAIR).raise_for_status()
    page.goto("/evals/runs")
    browser.follow("link", "Fail")
    expect(page.locator("#decisions")).to_contain_text("The stored policy of triage")
    page.locator("#decisions").get_by_role("link", name="old").click()
    expect(page.locator("#verdict")).to_contain_text("fails the gate")
    assert browser.errors == []
