"""The ranking's page, and the ways to it."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from signaldb_web.cost_chart import cost_chart
from support import eval_sets
from support.browser import DESKTOP, PHONE, Browser
from support.odd_runs import ODD
from support.rankings import ranked
from support.scored import scores
from support.visitor import links, words


def put_variants(tenant, count=3, cases=60):
    for run in range(count):
        cost = {"cost_usd": 1.3**run / 100} if run != 1 else {}
        rows = [
            {
                "case_id": f"c{at}" if at else ODD,
                "name": "E",
                "score": int(at * count < cases * (run + 1)),
                **cost,
            }
            for at in range(cases - (run == 0))
        ]
        tenant.upload(f"@{run}", rows, version=f"1[model=model-number-{run}]")
    return [f"id:@{run}" for run in range(count)]


@pytest.mark.lengthy
def test_the_page_says_what_the_route_does_and_its_links_keep_the_runs(tenant, visitor):
    runs = put_variants(tenant)
    page = visitor.get("/evals/rank", run=runs)
    for said in (
        "model=model-number-2 is the best.",
        "3 of 3 separate",
        "cost is unknown: model=model-number-1",
        "1 case of model=model-number-0",
    ):
        assert said in words(page)
    following = next(link for link in links(page) if "offset=50" in link)
    assert httpx.URL(following).params.get_list("run") == runs
    last = visitor.get(following)
    assert "51–60 of 60 cases" in words(last) and ODD not in page.text + last.text
    for path in ("/evals/compare?", "/evals/run/case?", "/evals/run?"):
        visitor.get(next(link for link in links(last) if link.startswith(path)))


def test_a_bad_choice_comes_back_with_its_cause_and_its_ticks(tenant, visitor):
    assert "needs two runs" in words(visitor.get("/evals/rank"))
    runs = put_variants(tenant, cases=3)
    assert visitor.get("/evals/rank", set="golden").text.count(" checked") == 3
    alone = visitor.get("/evals/rank", 400, run=runs[0])
    assert "2 to 100 runs" in words(alone) and alone.text.count(" checked") == 1
    assert "no run 'gone'" in words(visitor.get("/evals/rank", 404, run=[*runs, "gone"]))


@pytest.mark.parametrize("costs", [(0, 0), (0, 5), (1, 1), (1e-9, 1e300), (0.011, 0.19), (5e-324, 1e-323)])
def test_any_costs_fit_the_chart(costs):
    chart = cost_chart(ranked({str(at): scores([at, 1], cost_usd=cost) for at, cost in enumerate(costs)}))
    places = [*(each.at for each in (*chart.x_ticks, *chart.y_ticks)), *(each.x for each in chart.points)]
    assert all(0 <= each <= 100 for each in places) and chart.points[0].y < chart.points[1].y


@pytest.mark.slow
@pytest.mark.parametrize(("viewport", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")])
def test_from_the_runs_to_a_ranking_of_24_and_on_to_compare(chromium, tenant, viewport, scheme):
    eval_sets.create(tenant, [eval_sets.case("c1")])
    put_variants(tenant, count=24, cases=12)
    browser = Browser(chromium, tenant.server.api_url, viewport=viewport, color_scheme=scheme)
    page = browser.page
    browser.sign_in(tenant.key, "/evals/runs")
    for run in ("@3", "@20"):
        page.get_by_label(f"Rank {run}", exact=True).check()
    browser.follow("button", "Rank ticked runs")
    expect(page.locator("#standing")).to_have_text("model=model-number-20 is the best.")
    page.get_by_label("Rank by").select_option("mean")
    expect(page.locator("#plot")).to_have_text("Mean against cost")

    page.goto("/evals/sets/golden")
    browser.follow("link", "Rank runs…")
    faults = browser.faults()
    browser.follow("button", "Rank the ticked runs")
    expect(page.locator(".scatter circle")).to_have_count(23)
    boxes = page.locator(".scatter g text:visible").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect())"
    )
    overlaps = [
        (a, b)
        for at, a in enumerate(boxes)
        for b in boxes[:at]
        if min(a["right"], b["right"]) - max(a["left"], b["left"]) > 3
        and min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) > 4
    ]
    assert len(boxes) >= 20 and not overlaps
    faults += browser.faults()
    page.get_by_label("Candidate").select_option("id:@2")
    browser.follow("button", "Open in Compare")
    expect(page.locator("#verdict")).to_contain_text(re.compile(r"number-2\] fails the gate"))
    assert (faults, browser.errors) == ([], [])
