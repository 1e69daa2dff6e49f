"""The compare page opens with what changed."""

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
