"""Debian's Chromium, driven by Playwright, with nothing to reach but the test's own server."""

from support.programs import program

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def launch(playwright):
    return playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
