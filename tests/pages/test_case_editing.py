"""Writing, editing and removing a case on its set's page."""

from playwright.sync_api import expect

from support.browser import in_a_browser
from support.eval_sets import case, create, ids
from support.visitor import words


def test_a_form_saves_json_and_text_and_refuses_a_stale_edit(tenant, visitor):
    first = create(tenant, [case("a")])["version"]

    def save(**fields):
        return words(visitor.submit("/evals/sets/golden/case", version=first, **fields))

    assert "line 1: not valid JSON" in save(input="{x}", input_is_json="on")
    added = save(
        id="b", input='{"n": 1}', input_is_json="on", expected='{"command": ["true"]}', tags="x\r\ny"
    )
    assert "may not run a command" in added and "Will not run" in added
    assert "The case was saved" in save(case="a", input="1", reference="one")
    assert "was changed after you read it" in save(case="a", input="2")
    a, b = tenant.get("/eval-sets/golden")["cases"]
    assert (a["input"], a["reference"], b["input"], b["tags"]) == ("1", "one", {"n": 1}, ["x", "y"])


@in_a_browser
def test_editing_one_field_leaves_the_others_as_they_were(tenant, browser):
    odd = case("a", input="\n two\r\n</textarea>", reference=[], expected={"regex": "x"}, metadata={"k": 1.0})
    before = create(tenant, [odd, case("b")])["cases"][0]
    page = browser.page
    page.goto("/evals/sets/golden")
    page.locator("td.input summary").first.click()
    page.get_by_role("link", name="Edit a").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Category").fill("billing")
    dialog.get_by_role("button", name="Save").click()
    expect(page.get_by_text("The case was saved")).to_be_visible()
    assert tenant.get("/eval-sets/golden")["cases"][0] == before | {"category": "billing"}
    page.goto("/evals/sets/golden?edit=b")
    dialog.get_by_role("tab", name="Remove").click()
    dialog.get_by_role("button", name="Remove case").click()
    expect(page.get_by_text("The case was removed")).to_be_visible()
    assert ids(tenant.get("/eval-sets/golden")) == ["a"]
