"""Several tabs of one browser, as sign-ins begin and end."""

import time

from playwright.sync_api import expect

from signaldb_core.times import HOUR
from signaldb_store import tables
from support.browser import choose_file, in_a_browser
from support.tenant import Tenant
from support.visitor import whole_links, words

FILE = "case_id,name,score\na,Correctness,1\n"


def test_links_and_forms_from_before_a_second_sign_in_keep_their_tenant(tenant, visitor):
    tenant.upload("first", [{"case_id": "a", "name": "E", "score": 1}])
    found, csrf, cookie = whole_links(visitor.get("/evals/runs")), visitor.csrf, dict(visitor.http.cookies)
    assert found and all(f"tenant={tenant.id}" in link for link in found)
    visitor.sign_in(Tenant(tenant.server).key)
    assert dict(visitor.http.cookies) != cookie and visitor.csrf == csrf
    visitor.submit("/sign-out")
    visitor.sign_in(tenant.key)
    assert visitor.csrf != csrf


def test_only_our_own_pages_sign_out_without_a_current_form_token(visitor):
    for foreign in ({}, {"Origin": "http://elsewhere.test"}, {"Sec-Fetch-Site": "same-site"}):
        assert "out of date" in words(visitor.http.post("/sign-out", headers=foreign))
    visitor.get("/evals/runs")
    visitor.http.post("/sign-out", headers={"Origin": str(visitor.http.base_url)})
    visitor.get("/evals/runs", 303)


@in_a_browser
def test_a_tab_keeps_its_tenant_and_can_sign_out_whatever_another_tab_does(browser, tenant):
    first, other = browser.page, Tenant(tenant.server)
    browser.page = browser.context.new_page()
    browser.sign_in(other.key, "/sign-in?why=add")
    expect(browser.page.locator("#account summary")).to_contain_text(other.id)

    dialog = choose_file(first, FILE)
    expect(dialog.locator("header")).to_contain_text(f"In {tenant.id} / default")
    dialog.get_by_role("button", name="Upload", exact=True).click()
    expect(dialog).to_contain_text("Stored 1 row")
    assert [each.get("/evals/runs")["total_runs"] for each in (tenant, other)] == [1, 0]
    first.reload()
    expect(first.locator("#account summary")).to_contain_text(tenant.id)

    browser.context.clear_cookies()
    browser.sign_in(other.key, "/sign-in")
    first.locator("#account summary").click()
    first.get_by_role("button", name="Sign out").click()
    expect(first.get_by_role("status").first).to_contain_text("You are signed out")
    browser.page.reload()
    expect(browser.page.get_by_label("API key")).to_be_visible()


@in_a_browser
def test_an_expired_sign_in_stores_nothing_and_leads_back_to_the_same_page(browser, tenant):
    page, own = browser.page, tables.sign_ins.c.tenant == tenant.dataset_key.tenant
    page.goto("/evals/runs?from=now-90d")
    with tenant.server.store.database.write() as connection:
        connection.execute(tables.sign_ins.update().where(own).values(seen_ns=time.time_ns() - 13 * HOUR))
    dialog = choose_file(page, FILE)
    dialog.get_by_role("button", name="Upload", exact=True).click()
    expect(dialog.get_by_role("alert")).to_contain_text("Your sign-in has ended")
    browser.sign_in(tenant.key, page.url)
    assert "from=now-90d" in page.url and tenant.get("/evals/runs")["runs"] == []
