"""The compare page opens with what changed."""

from playwright.sync_api import expect

from support import planted
from support.browser import in_a_browser
from support.planted import PROMPT, put_pair
from support.visitor import links, listed_cases, words


def test_a_cause_opens_its_cases_and_a_prompt_stays_text(visitor, tenant):
    put_pair(tenant, prompt=f"{PROMPT} <script>alert(1)</script>")
    [cause] = tenant.get("/evals/compare", baseline="old", candidate="new")["changes"]["causes"]
    page = visitor.get("/evals/compare", baseline="old", candidate="new")
    assert cause["summary"].replace("`", "") in words(page)
    assert "<ins>&lt;script&gt;alert(1)" in page.text
    [link] = [each for each in links(page) if "cause=" in each]
    opened = visitor.get(f"{link}&only=all")
    assert listed_cases(opened) == cause["cases"]
    first = next(each for each in links(opened) if "/case?" in each)
    assert f"1 of {cause['total_cases']}" in words(visitor.get(first))
    swapped = visitor.get("/evals/compare", baseline="new", candidate="old", cause=cause["id"], only="all")
    assert len(listed_cases(swapped)) == 50


@in_a_browser
def test_each_cause_opens_its_own_cases_and_the_keys_walk_them(browser, tenant):
    dropped = planted.run("new", 1, "tool_dropped", flake=0, model="small-2")
    crash = {"name": None, "kind": 1, "task_error": "KeyError: 'order'", "score": None}
    spared = [row for row in dropped.results if row["case_id"] not in dropped.hit and row["score"]]
    crashing = sorted({row["case_id"] for row in spared})[:12]
    results = [row | crash if row["case_id"] in crashing else row for row in dropped.results]
    planted.put(tenant, "old", planted.run("old", 1, flake=0))
    planted.put(tenant, "new", dropped._replace(results=results))
    causes = tenant.get("/evals/compare", baseline="old", candidate="new")["changes"]["causes"]
    assert {each["kind"] for each in causes} >= {"tool_dropped", "crash"}

    page = browser.page
    for cause in causes:
        page.goto("/evals/compare?baseline=old&candidate=new")
        expect(page.get_by_role("region", name="What changed")).to_contain_text("Model small-1 → small-2")
        browser.follow("link", cause["summary"].replace("`", ""))
        expect(page.locator("[data-row] th a")).to_have_text(cause["cases"])
        browser.follow("link", cause["cases"][0])
        with page.expect_navigation():
            page.keyboard.press("j")
        expect(page.get_by_role("heading", level=1)).to_have_text(cause["cases"][1])
        expect(page.locator(".steps")).to_contain_text(f"2 of {cause['total_cases']}")
    assert browser.errors == []
