"""The settings pages in a browser, and the limit on failed sign-ins."""

import pytest
from starlette.requests import Request

from signaldb_core.errors import RateLimited
from signaldb_query.auth.failures import MAX_FAILURES, WINDOW_SECONDS, Failures, address_of
from support.eval_sets import as_key
from support.visitor import Visitor, words

HOSTILE = "<img src=x onerror=alert(1)>"


def test_failed_sign_ins_are_limited_but_lock_nobody_out(tenant):
    stranger, neighbour = Visitor(tenant.server.api_url), Visitor(tenant.server.api_url)
    form = {"csrf": stranger.csrf, "key": "sk-guess"}
    assert {stranger.http.post("/sign-in", data=form).status_code for _ in range(MAX_FAILURES)} == {401}
    for path in ("/join", "/sign-in/link"):
        stranger.get(path, 429, token="guess")
    limited = stranger.sign_in("sk-guess")
    assert limited.status_code == 429 and 0 < int(limited.headers["retry-after"]) <= WINDOW_SECONDS
    assert "Too many sign-ins" in words(limited) and neighbour.sign_in("sk-guess").status_code == 401
    assert stranger.sign_in(tenant.key).status_code == 303  # As would someone behind the same proxy.


def test_the_count_of_failures_starts_again_after_a_minute():
    now = [0.0]
    failures = Failures(lambda: now[0])
    for _ in range(2):
        for _ in range(MAX_FAILURES):
            failures.add("a")
        with pytest.raises(RateLimited):
            failures.add("a")
        now[0] += WINDOW_SECONDS


@pytest.mark.parametrize(
    ("peer", "forwarded", "counted"),
    [
        ("10.0.0.1", "1.1.1.1, 2.2.2.2", "2.2.2.2"),
        ("3.3.3.3", "1.1.1.1", "3.3.3.3"),
        ("10.0.0.1", "nonsense", "10.0.0.1"),
        ("2a00:1:2:3:4::5", "", "2a00:1:2:3::/64"),
        ("::ffff:3.3.3.3", "1.1.1.1", "3.3.3.3"),
    ],
)
def test_only_a_proxy_on_a_private_network_may_name_the_client(peer, forwarded, counted):
    scope = {"type": "http", "client": (peer, 1), "headers": [(b"x-forwarded-for", forwarded.encode())]}
    assert address_of(Request(scope)) == counted


@pytest.mark.slow
def test_an_admin_invites_someone_makes_a_key_removes_them_and_reads_all_that(tenant, browser, chromium):
    from playwright.sync_api import expect

    from support.browser import PHONE, Browser

    page, faults = browser.page, []
    dialog = page.get_by_role("dialog")

    def secret(button):
        dialog.get_by_role("button", name=button, exact=True).click()
        shown = dialog.locator("[data-secret] pre").inner_text()
        faults.extend(browser.faults())
        with page.expect_event("load"):
            dialog.get_by_role("button", name="Done").click()
        assert shown not in page.content()
        return shown

    page.locator("#account summary").click()
    browser.follow("link", "Settings")
    page.get_by_role("button", name="Invite…").click()
    dialog.get_by_label("E-mail address").fill("ana@example.com")
    dialog.get_by_label("Name").fill(HOSTILE)
    dialog.get_by_label("Editor").check()
    faults += browser.faults()
    link = secret("Make link")

    ana = Browser(chromium, tenant.server.api_url, viewport=PHONE)
    ana.page.goto(link)
    faults += ana.faults()
    ana.follow("button", "Accept and sign in")
    faults += ana.faults()
    ana.follow("button", "I have saved it")
    ana.page.goto("/settings")
    expect(ana.page.get_by_role("row", name="sign-in key")).to_be_visible()
    faults += ana.faults()

    browser.follow("link", "API keys")
    page.get_by_role("button", name="New key…").click()
    dialog.get_by_label("Name").fill("pipeline")
    dialog.get_by_label("evals:upload").check()
    faults += browser.faults()
    old = secret("Create")
    page.get_by_role("link", name="Rotate: pipeline").click()
    dialog.get_by_label("The old key works for").select_option("0")
    new = secret("Rotate")
    assert [tenant.http.get("/whoami", headers=as_key(key)).status_code for key in (old, new)] == [401, 200]

    browser.follow("link", "Members")
    page.get_by_role("link", name="Remove: ana@example.com").click()
    browser.follow("button", "Remove member")
    expect(page.get_by_role("row", name=HOSTILE)).to_contain_text("Removed")
    faults += browser.faults()
    ana.page.reload()
    expect(ana.page.get_by_text("Your sign-in has ended")).to_be_visible()

    browser.follow("link", "Audit log")
    page.get_by_label("Action").select_option("member")
    expect(page.locator("td[data-label=Action]")).to_have_text(
        ["member.remove", "member.join", "member.invite"]
    )
    assert faults + browser.faults() + browser.errors + ana.errors == []
    ana.context.close()
