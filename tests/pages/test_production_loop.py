"""From a bad release to a gate that catches it, as a user goes: a real server, SDK, browser and CLI."""

import subprocess
import sys

import pytest

from signaldb_client import Client
from support import shop_agent
from support.browser import Browser
from support.servers import ServerProcess, environment, eventually


@pytest.mark.slow
def test_an_alerts_traces_become_cases_that_fail_the_bad_version_and_pass_the_fix(chromium, tmp_path):
    from playwright.sync_api import expect

    with ServerProcess(tmp_path / "server.log", data_dir=tmp_path / "data").start() as server:
        url = server.addresses["API"]
        env = environment(url=url, api_key=server.key, otlp_url=server.addresses["OTLP/HTTP"]) | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.addresses["OTLP/HTTP"],
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{server.key}",
        }

        def python(*words):
            return subprocess.run(
                [sys.executable, *words], env=env, cwd=tmp_path, capture_output=True, text=True, timeout=300
            )

        def run(task, version, *flags):
            agent = ("--task", f"{shop_agent.__file__}:{task}", "--version", version)
            return python("-m", "signaldb_cli", "evals", "run", "set:from-production", *agent, *flags)

        python(shop_agent.__file__, "1", "1000", "600").check_returncode()
        python(shop_agent.__file__, "2", "2000", "200").check_returncode()
        with Client(url, server.key) as client:
            [alert] = eventually(lambda: client.alerts().alerts, 120)
        assert (alert.agent, alert.evaluator, alert.state) == ("shop", "Helpful", "firing")

        browser = Browser(chromium, url)
        page = browser.page
        browser.sign_in(server.key)
        browser.follow("link", "Alerts")
        browser.follow("link", "Open its traces")
        rows = page.locator("tbody tr").filter(has_text="I cannot help with that.")
        expect(rows.first).to_contain_text("It turns them away.")
        expect(page.locator("tbody tr").filter(has_text="will be refunded")).to_have_count(0)
        for at in range(5):
            rows.nth(at).get_by_role("checkbox").check()
        page.get_by_role("button", name="Add to an eval set…").click()
        page.get_by_role("dialog").get_by_label("Name").fill("from-production")
        page.get_by_label("Expected of each").fill('{"must_contain": ["refunded"]}')
        browser.follow("button", "Add cases")
        expect(page.get_by_text("Added 5 cases")).to_be_visible()

        page.get_by_text("Please refund order 2199").first.click()
        browser.follow("link", "Edit trace-")
        page.get_by_role("dialog").locator("[name=expected]").fill('{"must_contain": ["2199", "refunded"]}')
        browser.follow("button", "Save")
        expect(page.get_by_text("The case was saved")).to_be_visible()

        gate = ("--compare-to", "latest:1", "--gate")
        ended = run("good", "1"), run("bad", "2", *gate), run("fixed", "3", *gate)
        assert [each.returncode for each in ended] == [0, 1, 0], [each.stdout + each.stderr for each in ended]
        page.goto("/evals/compare?baseline=latest:1&candidate=latest:2")
        expect(page.locator("table.cases tbody tr")).to_have_count(5)
        assert browser.errors == []
        browser.context.close()
