import re

from signaldb_core.times import HOUR
from support.browser import PHONE, in_a_browser
from support.production import result, spans, trace
from support.visitor import Visitor, links, words


def put_two_hours(tenant):
    """In the second, at its very end, three of six fail."""
    good = [result(n, score=1.0, category="orders") for n in range(6)]
    late = [result(n, at=2 * HOUR - n + 5, score=float(n % 2), category="refunds") for n in range(6, 12)]
    late[0]["explanation"] = "<script>alert(1)</script> rude"
    asked = [span for n in range(12) for span in spans(n, f"<b>Question {n}", f"Answer {n}")]
    tenant.put([*good, *late, result(12, error="timeout")], spans=asked)


def listed(page):
    return [int(each, 16) - 1 for each in re.findall(r"/evals/trace\?id=(\w+)", " ".join(links(page)))]


def test_a_point_opens_the_traces_that_it_counts(tenant, visitor):
    put_two_hours(tenant)
    chart = visitor.get("/evals", source="production", **{"from": "now-48h"})
    first, second = (
        each for each in links(chart) if each.startswith("/evals/traces") and "evaluator" in each
    )
    assert listed(visitor.get(first)) == [12, *range(5, -1, -1)]
    page = visitor.get(second)
    assert listed(page) == [6, 8, 10]
    assert "6 results, 3 passed, 3 failed" in words(page)
    assert "&lt;b&gt;Question 6" in page.text and "<script>alert" not in page.text
    assert listed(visitor.get("/evals/traces", errors="true")) == [12]


def test_a_key_that_may_not_read_traces_gets_no_text_and_no_forms(tenant):
    put_two_hours(tenant)
    narrow = Visitor(tenant.server.api_url, tenant.new_key("evals:read", "evals:write"))
    page = narrow.get("/evals/traces")
    assert trace(6) in words(page) and "Question" not in page.text and "<dialog" not in page.text
    narrow.http.close()


def test_a_refused_form_leaves_no_set_behind(tenant, visitor):
    new = {"name": "bad", "agent": "shop"}
    assert "Tick at least one" in words(visitor.submit("/evals/traces/to-set", **new))
    assert "no trace" in words(visitor.submit("/evals/traces/to-set", traces=trace(0), **new))
    assert tenant.get("/eval-sets")["items"] == []


@in_a_browser
def test_from_a_chart_by_keyboard_to_a_queue_and_an_existing_set(tenant, browser):
    from playwright.sync_api import expect

    put_two_hours(tenant)
    tenant.http.post("/eval-sets", json={"name": "golden", "agent": "shop"}).raise_for_status()
    page = browser.page
    page.goto("/evals?source=production&from=now-48h")
    assert browser.faults() == []
    page.locator(".chart a:not([tabindex])").focus()
    page.keyboard.press("ArrowLeft")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(7)

    page.get_by_label("Time range").select_option("now-7d")
    expect(page.locator("tbody tr")).to_have_count(13)
    page.get_by_role("link", name="Failing").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.get_by_role("button", name="Send to review…")).to_be_disabled()
    page.get_by_label("Choose every trace").check()
    page.get_by_label(trace(8)).uncheck()
    assert browser.faults() == []
    page.get_by_role("button", name="Send to review…").click()
    page.get_by_label("Name of the queue").fill("picked")
    assert browser.faults() == []
    browser.follow("button", "Make the queue")
    expect(page.get_by_text("0 of 2 done")).to_be_visible()

    page.set_viewport_size(PHONE)
    page.goto("/evals/traces")
    assert browser.faults() == []
    with page.expect_navigation():
        page.get_by_text("Question 8").click()
    page.get_by_role("button", name="Add to an eval set…").click()
    page.locator("[name=set]").select_option("golden")
    assert browser.faults() == []
    browser.follow("button", "Add cases")
    [case] = tenant.get("/eval-sets/golden")["cases"]
    assert (case["input"], case["category"]) == ("<b>Question 8", "refunds")
    browser.follow("link", "Say what to expect…")
    expect(page.get_by_role("dialog").get_by_label("Category")).to_have_value("refunds")
    assert browser.errors == []
