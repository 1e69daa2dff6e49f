"""The upload dialog, with files that are not plain tables."""

import json

import pytest
from playwright.sync_api import expect

from support.browser import Browser
from support.files import xlsx


def file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


@pytest.mark.lengthy
def test_the_dialog_takes_a_workbook_and_a_leaderboard_file_with_its_ids(chromium, tenant):
    browser = Browser(chromium, tenant.server.api_url)
    page, dialog = browser.page, browser.page.get_by_role("dialog")
    browser.sign_in(tenant.key, "/evals/runs")
    page.get_by_role("button", name="Upload results…").first.click()
    book = xlsx(["user_input", "faithfulness"], ["Where?", 1])
    dialog.locator("[type=file]").set_input_files(file("ragas.xlsx", book))
    expect(dialog).to_contain_text("Read as ragas")

    leaderboard = json.dumps({"resolved": ["a"], "no_generation": [], "no_logs": []})
    dialog.locator("[type=file]").set_input_files(file("results.json", leaderboard.encode()))
    expect(dialog).to_contain_text("Give the full list of ids")
    dialog.get_by_label("Instance ids").fill("a\nb\nc\nd")
    expect(dialog).to_contain_text("Read as swe-bench")
    for label, value in (("Eval set", "verified"), ("Agent", "coder"), ("Version", "2")):
        dialog.get_by_label(label, exact=True).fill(value)
    dialog.get_by_role("button", name="Upload", exact=True).click()
    expect(dialog).to_contain_text("Stored 4 rows")
    assert [run["pass_rate"] for run in tenant.get("/evals/runs")["runs"]] == [0.25]
