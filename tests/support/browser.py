"""Debian's Chromium, driven by Playwright, with nothing to reach but the test's own server."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from support.programs import program

DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 844}
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def in_a_browser(test):
    """Marks a test as slow, and runs it on both engines."""
    return pytest.mark.slow(pytest.mark.parametrize("engine", ["duckdb", "postgres"])(test))


def choose_file(page, text, name="results.csv", **fields):
    """Open the upload dialog on Runs, and fill it in. Gives the dialog."""
    dialog = page.get_by_role("dialog")
    page.get_by_role("button", name="Upload results…").first.click()
    content = text if isinstance(text, bytes) else text.encode()
    dialog.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})
    for field, value in ({"agent": "triage", "version": "1", "set": "golden"} | fields).items():
        dialog.locator(f"[name={field}]").fill(value)
    return dialog


def launch(playwright):
    return playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)


class Browser:
    """One signed-out tab, which notes every console error and every request to another site."""

    def __init__(self, chromium, url, **options):
        self.url, self.errors = url, []
        self.context = chromium.new_context(base_url=url, **{"viewport": DESKTOP, **options})
        self.page = page = self.context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: (self.errors.append(f"alert: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(url) or self.errors.append(sent.url))

    def sign_in(self, key, path="/"):
        self.page.goto(path)
        self.page.get_by_label("API key").fill(key)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")

    def follow(self, role, name):
        """Click what leads to another page, and wait until its scripts have run."""
        with self.page.expect_navigation():
            self.page.get_by_role(role, name=name).first.click()

    def faults(self):
        """What axe-core calls serious or critical, and whether the page scrolls sideways."""
        found = [
            f"{violation['id']}: {node['html'][:200]} {node['failureSummary']}"
            for violation in Axe().run(self.page).response["violations"]
            if violation["impact"] in ("serious", "critical")
            for node in violation["nodes"][:2]
        ]
        too_wide = self.page.evaluate("document.documentElement.scrollWidth > innerWidth")
        return [f"{self.page.url}: {fault}" for fault in found + ["too wide"] * too_wide]
