"""The pages in Chromium, as a person uses them."""

import json
import re

import pytest
from playwright.sync_api import expect

from signaldb_cli.main import run
from signaldb_server.demo.data import SET, fill
from support import eval_sets
from support.browser import DESKTOP, PHONE, Browser
from support.odd_runs import ODD, put_odd_runs
from support.tenant import Tenant

CASES = [ODD, *(f"case-{number:02}" for number in range(19))]


def results(failing):
    return [
        {"case_id": case_id, "name": "Correctness", "score": 0.3 if at < failing else 0.9, "explanation": ODD}
        for at, case_id in enumerate(CASES)
    ]


def file(name, text):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode()}


@pytest.mark.lengthy
def test_from_a_bad_file_to_the_case_that_explains_a_regression(chromium, tenant, capsys):
    eval_sets.create(tenant, [eval_sets.case(case_id) for case_id in CASES])
    tenant.upload("released", results(failing=0))
    browser = Browser(chromium, tenant.server.api_url)
    page, dialog = browser.page, browser.page.get_by_role("dialog")
    browser.sign_in(tenant.key, "/evals/runs")
    assert page.evaluate("document.cookie") == ""

    page.get_by_role("button", name="Upload results…").click()
    dialog.locator("[type=file]").set_input_files(file("bad.csv", "case_id,name,score\na,E,high\n,E,1\n"))
    expect(dialog.get_by_role("region", name="Problems")).to_contain_text(
        re.compile("2score.*3case_id", re.S)
    )
    dialog.locator("[type=file]").set_input_files(
        file("good.jsonl", "\n".join(map(json.dumps, results(failing=8))))
    )
    for label, value in (("Eval set", "golden"), ("Agent", "triage"), ("Version", "2")):
        dialog.get_by_label(label, exact=True).fill(value)
    expect(dialog).to_contain_text("holds 20 of the file's 20 case ids")
    faults = browser.faults()
    dialog.get_by_role("button", name="Upload", exact=True).click()
    expect(dialog).to_contain_text("Stored 20 rows")

    browser.follow("link", "Compare with the previous run")
    expect(page.locator("#verdict")).to_have_text("2 fails the gate8 cases regressed, 0 improved")
    expect(page.locator("[data-row]").nth(2)).to_be_in_viewport(ratio=1)
    capsys.readouterr()
    run(["evals", "compare", "released", "latest:2", "--url", browser.url, "--api-key", tenant.key])
    by_cli = re.findall(r"Correctness +(\S+ → \S+) +(\S+(?: pt)?) +(\S+ to \S+)", capsys.readouterr().out)
    on_page = page.locator(".changes :is(.values, .delta > *)").all_inner_texts()
    assert on_page == [*by_cli[0], *by_cli[1]] and on_page[:2] == ["100.0% → 60.0%", "-40.0 pt"]
    faults += browser.faults()

    browser.follow("link", ODD)
    expect(page.get_by_role("heading", level=1)).to_have_text(ODD)
    expect(page.get_by_role("article")).to_contain_text(ODD)
    faults += browser.faults()
    for key, heading in (("j", "case-00"), ("u", "triage on golden")):
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(page.get_by_role("heading", level=1)).to_have_text(heading)

    page.get_by_role("button", name="Save 8 regressed cases as eval set").click()
    dialog.get_by_label("Name").fill("golden")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("already")
    dialog.get_by_label("Name").fill("broken")
    browser.follow("button", "Save eval set")
    assert eval_sets.ids(tenant.get("/eval-sets/broken")) == CASES[:8]

    browser.follow("link", "Evaluators")
    page.get_by_role("link", name="Settings of Correctness").click()
    dialog.get_by_label("Pass threshold").fill("0.25")
    browser.follow("button", "Save")
    expect(page.get_by_role("row", name="Correctness")).to_contain_text(
        re.compile("100.0%.*passes at 0.25", re.S)
    )
    assert (faults, browser.errors) == ([], [])


@pytest.fixture(scope="module")
def demo(duckdb_service):
    tenant = Tenant(duckdb_service)
    fill(duckdb_service.api_url, duckdb_service.otlp_http_url, tenant.key)
    return tenant


@pytest.mark.slow
def test_filters_and_menus_work_by_keyboard_and_all_state_is_in_the_url(chromium, demo):
    browser = Browser(chromium, demo.server.api_url, permissions=["clipboard-read", "clipboard-write"])
    page, keys, rows = browser.page, browser.page.keyboard, browser.page.locator("[data-row]")
    browser.sign_in(demo.key, "/evals/compare")
    for locator in (page.locator("#verdict"), rows.first):
        expect(locator).to_be_in_viewport(ratio=1)

    keys.press("/")
    keys.type("final sale\n")
    expect(page).to_have_url(re.compile(r"q=final\+sale"))
    expect(page.get_by_role("searchbox")).to_be_focused()
    found = rows.all_inner_texts()
    assert 0 < len(found) < 35
    page.reload()
    assert rows.all_inner_texts() == found
    page.go_back()
    expect(rows).to_have_count(37)
    page.wait_for_load_state()
    page.get_by_label("Evaluator", exact=True).select_option("Correctness")
    expect(rows).to_have_count(17)
    expect(page.get_by_role("button", name="Save 17 regressed cases")).to_be_visible()

    page.locator("#only-regressions").focus()
    second = rows.nth(1).get_by_role("link").inner_text()
    with page.expect_navigation():
        keys.type("jj\n")
    expect(page.get_by_role("heading", level=1)).to_have_text(second)
    expect(page.locator(".steps")).to_contain_text("2 of 17")
    page.get_by_role("link", name="Side by side").click()
    expect(page.locator(".timeline")).to_have_count(2)
    page.get_by_role("article").get_by_role("link", name="lookup_order").first.click()
    expect(page.locator(".timeline [open]")).to_contain_text("gen_ai.tool.name")

    browser.follow("link", "Compare")
    browser.follow("link", "Swap baseline and candidate")
    expect(page.locator("#verdict")).to_contain_text(re.compile(r"8 cases regressed.*, 37 improved"))
    page.locator(".picker summary").first.press("Enter")
    expect(page.get_by_role("link", name="v1.6.0")).to_be_visible()
    keys.press("Escape")
    expect(page.get_by_role("link", name="v1.6.0")).to_be_hidden()

    page.get_by_label("Switch between light and dark").click()
    page.goto("/evals")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.locator(".chart a").first.focus()
    expect(page.locator(".tip")).to_contain_text("v1.8.0")

    page.goto("/evals/runs#upload")
    page.get_by_role("tab", name="Upload file").press("ArrowRight")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith(f"export SIGNALDB_URL={browser.url}\n")
    assert browser.errors == []


@pytest.mark.slow
def test_the_upload_dialog_takes_agent_and_version_from_linked_spans(chromium, demo):
    exported = demo.http.get("/evals/run/export", params={"id": "triage-v1.9.0"}).text.splitlines()[:20]
    rows = [
        {name: row.get(name) for name in ("case_id", "name", "score", "label", "trace_id")}
        for row in map(json.loads, exported)
    ]
    browser = Browser(chromium, demo.server.api_url)
    browser.sign_in(demo.key, "/evals/runs")
    browser.page.get_by_role("button", name="Upload results…").click()
    browser.page.locator("[type=file]").set_input_files(file("r.jsonl", "\n".join(map(json.dumps, rows))))
    expect(browser.page.get_by_role("dialog").get_by_label("Version")).to_have_value("v1.9.0")
    expect(browser.page.get_by_role("dialog").get_by_label("Agent")).to_have_value("support-triage")


@pytest.mark.slow
@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_no_page_has_a_serious_fault_in_either_theme_at_either_width(chromium, demo, scheme, viewport):
    odd, empty = Tenant(demo.server), Tenant(demo.server)
    put_odd_runs(odd)
    browser = Browser(chromium, demo.server.api_url, color_scheme=scheme, viewport=viewport)
    lists = [
        "/evals?source=both",
        "/evals/runs",
        "/evals/sets",
        "/evals/evaluators",
        "/evals/ingest",
        "/evals/queues",
        "/evals/judge?name=Correctness",
        "/evals/policy",
        "/evals/policy?agent=support-triage",
        "/evals/compare",
    ]
    dialogs = ["/evals/runs#upload", "/evals/sets#new-set", "/evals/evaluators?edit=Verbosity"]
    browser.page.goto("/sign-in")
    faults = browser.faults()
    for tenant, paths in (
        (empty, lists),
        (odd, [*lists, "/evals/sets/golden"]),
        (demo, [*dialogs, *lists, f"/evals/sets/{SET}"]),
    ):
        browser.sign_in(tenant.key, "/sign-in")
        for path in paths:
            browser.page.goto(path)
            faults += browser.faults()
        if tenant is not empty:
            browser.page.goto("/evals/compare")
            for link in (
                "[data-row]:has(.tool) a",
                "#view-both",
                ".sides header a",
                ".heading a",
                ".crumbs [aria-keyshortcuts]",
            ):
                browser.page.goto(browser.page.locator(link).first.get_attribute("href"))
                faults += browser.faults()
    assert (faults, browser.errors) == ([], [])
