import html
import re
import subprocess
import sys

import pytest

from support.browser import PHONE, in_a_browser
from support.judged_runs import draw, judged_rows, review
from support.visitor import Visitor, words

BAD = range(6)


def ballot(page):
    return html.unescape(re.search(r'action="(/evals/queue/answer[^"]*)"', page.text)[1])


@pytest.mark.lengthy
def test_the_page_is_the_same_whatever_the_judge_said_until_the_person_has_answered(tenant, visitor):
    pages = []
    for wrong in ([0], []):
        tenant.http.delete("/evals/run", params={"id": "new"})
        tenant.upload("new", judged_rows("new", 1, wrong=wrong))
        visitor.submit("/evals/queues", name="q", evaluator="Correctness", run="new")
        pages.append(visitor.get("/evals/queue", name="q", answered=1))
    assert len({re.sub(r"drawn=[^&]*", "", page.text) for page in pages}) == 1
    assert "good answer 0" in pages[0].text and "hush" not in pages[0].text

    assert "drawn again" in words(visitor.submit(ballot(pages[0]), verdict="fail"))
    done = words(visitor.submit(ballot(pages[1]), verdict="fail", note="<b>Off topic"))
    assert "You failed c00 . The judge passed it." in done and "This queue is done" in done
    assert "&lt;b&gt;Off topic" in visitor.get("/evals/judge", name="Correctness", run="new").text

    other = Visitor(tenant.server.api_url, tenant.new_key("evals:read", "evals:review"))
    assert "judge passed" not in words(other.get("/evals/queue", name="q", answered=1))
    other.http.close()


def test_compare_shows_the_corrected_change(tenant, visitor):
    for run in ("old", "new"):
        tenant.upload(run, judged_rows(run, 10))
    review(tenant, draw(tenant, run="new", baseline="old")["items"], {"old": (), "new": range(5)})
    page = words(visitor.get("/evals/compare", baseline="old", candidate="new"))
    assert "-50.0 points of pass rate (95% interval" in page


@in_a_browser
def test_a_queue_is_drawn_and_reviewed_by_keyboard(tenant, browser):
    from playwright.sync_api import expect

    tenant.upload("new", judged_rows("new", 8, bad=BAD, wrong=range(3)))
    page, faults = browser.page, []

    def press(key):
        with page.expect_navigation():
            page.keyboard.press(key)

    page.goto("/evals/run?id=new")
    browser.follow("link", "Check this judge")
    browser.follow("link", "Draw a queue")
    page.get_by_label("Name", exact=True).fill("week 1")
    faults += browser.faults()
    press("Enter")
    press("s")
    for done in range(8):
        if done == 7:
            browser.follow("button", "Review the 1 that you skipped")
        expect(page.get_by_text(f"{done} of 8 done")).to_be_visible()
        if done == 1:
            page.keyboard.press("n")
            page.keyboard.type("perhaps fine")
            page.keyboard.press("Tab")
            faults += browser.faults()
        press("f" if "bad answer" in page.content() else "p")
    browser.follow("link", "See the judge's report")
    expect(page.get_by_label("Figures")).to_contain_text(
        re.compile(r"Judge's pass rate\s*62.5%.*Corrected pass rate\s*25.0%", re.S)
    )
    assert [each["note"] for each in tenant.get("/evals/reviews")["reviews"] if "note" in each] == [
        "perhaps fine"
    ]
    page.set_viewport_size(PHONE)
    faults += browser.faults()
    assert (faults, browser.errors) == ([], [])


TAKER = """
import sys
from signaldb_core.access import DatasetKey
from signaldb_store import Store

url, tenant, dataset, who = sys.argv[1:]
store = Store.open(data_dir=None, database_url=url)
print(flush=True)
input()
for n in range(20):
    print(store.queues.take(DatasetKey(int(tenant), int(dataset)), "q", f"{who}:{n}")[2].subject)
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["postgres"])
def test_two_processes_never_hand_out_the_same_item(tenant):
    tenant.upload("new", judged_rows("new"))
    draw(tenant, run="new", sample=40)
    url = tenant.server.store.database.engine.url.set(drivername="postgresql").render_as_string(False)
    place = [url, str(tenant.dataset_key.tenant), str(tenant.dataset_key.dataset)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    takers = [subprocess.Popen([sys.executable, "-c", TAKER, *place, who], **pipes) for who in "ab"]
    for taker in takers:
        taker.stdout.readline()
    for taker in takers:  # Both start at once.
        print(file=taker.stdin, flush=True)
    assert len({case for taker in takers for case in taker.communicate(timeout=60)[0].split()}) == 40
