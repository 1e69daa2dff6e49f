"""The webhooks' settings in a browser."""

import pytest
from standardwebhooks import Webhook

from support.servers import eventually
from support.webhooks import SEALED, Receiver, alert_ids, raise_alert


@pytest.mark.slow
def test_an_admin_makes_tries_mends_and_deletes_a_webhook(browser, tenant):
    from playwright.sync_api import expect

    from support.browser import DESKTOP, PHONE

    page, faults = browser.page, []
    dialog = page.get_by_role("dialog")

    def look():
        for size in (PHONE, DESKTOP):
            page.set_viewport_size(size)
            faults.extend(browser.faults())

    with Receiver() as receiver:
        page.goto("/settings")
        browser.follow("link", "Webhooks")
        page.get_by_role("button", name="New webhook…").click()
        dialog.get_by_label("Name").fill("on-call")
        dialog.locator("[name=url]").fill("https://ana:pw@hooks.test/")
        dialog.get_by_role("button", name="Create").click()
        expect(dialog).to_contain_text("must not hold a user or password")
        dialog.locator("[name=url]").fill(SEALED.serve(receiver) + "/hush")
        look()
        dialog.get_by_role("button", name="Create").click()
        secret = dialog.locator("[data-secret] pre").inner_text()
        with page.expect_event("load"):
            dialog.get_by_role("button", name="Done").click()
        look()
        browser.follow("link", "on-call")
        browser.follow("button", "Send a test")
        expect(page.get_by_text("The test arrived.")).to_be_visible()
        Webhook(secret).verify(receiver.requests[0].body, receiver.requests[0].headers)

        receiver.status = 410
        raise_alert(
            tenant.server.store, tenant.dataset_key, "a", summary="Correct <i>fell</i> from 90% to 80%"
        )
        eventually(lambda: not tenant.get("/webhook", name="on-call")["enabled"])
        receiver.status = 200
        page.reload()
        page.get_by_role("button", name="Change…").click()
        dialog.locator("[name=enabled]").check()
        browser.follow("button", "Save")
        expect(page.get_by_role("row", name="<i>fell</i>")).to_contain_text("It answered 410")
        look()
        browser.follow("button", "Send again")
        assert alert_ids(eventually(lambda: receiver.taken[1:])) == ["a"]
        assert "hush" not in page.content() and secret not in page.content()
    page.get_by_role("button", name="Delete…").click()
    browser.follow("button", "Delete webhook")
    expect(page.get_by_text("No webhooks yet")).to_be_visible()
    assert faults + browser.errors == []
