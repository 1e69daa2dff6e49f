"""The overview, with canaries, rollbacks, unlike scales and several eval sets."""

import re
import time

from playwright.sync_api import expect

from signaldb_core.times import DAY, HOUR
from support.browser import in_a_browser

OLD, CANARY = "2026.12.01-stable", "2026.12.20-canary"


def put(tenant, days_ago, scores, run_id=None, version="1", set="golden", **more):
    """`scores` are each evaluator's, on two cases."""
    about = {"agent": "triage", "version": version, "time_ns": time.time_ns() - int(days_ago * DAY), **more}
    about |= {"run_id": run_id, "set": set} if run_id else {}
    tenant.put(
        [
            {"case_id": case, "name": name, "score": score, **about}
            for name, score in scores.items()
            for case in "ab"
        ]
    )


def put_canary(tenant):
    for days_ago, version, score in ((3, OLD, 0.9), (2, OLD, 0.9), (2, CANARY, 0.2), (1, OLD, 0.9)):
        put(tenant, days_ago, {"Correctness": score}, version=version)


def put_drops(tenant):
    put(tenant, 9, {"Correctness": 0.9, "Points": 90.0, "Filler": 0.1}, "before")
    put(tenant, 3, {"Correctness": 0.4, "Points": 89.0}, "after", "2")
    put(tenant, 3, {"Filler": 0.1}, "after", "2", direction="lower")
    for number in range(6):
        put(tenant, 1 + number * HOUR / DAY, {"Correctness": 1.0}, f"easy-{number}", "2", set="smoke")


def test_a_canary_has_points_and_figures_of_its_own_and_a_rollback_is_the_latest(tenant):
    put_canary(tenant)
    [agent] = tenant.get("/evals/agents", source="production")["agents"]
    points = [(point["version"], point["mean"]) for point in agent["evaluators"][0]["points"]]
    assert sorted(points) == [(OLD, 0.9)] * 3 + [(CANARY, 0.2)]
    versions = [(each["version"], each["results"], each["pass_rate"]) for each in agent["by_version"]]
    assert versions == [(OLD, 6, 1), (CANARY, 2, 0)]


def test_drops_are_ranked_by_scale_set_by_set_under_the_newest_direction(tenant):
    put_drops(tenant)
    [agent] = tenant.get("/evals/agents")["agents"]
    worst, points, filler = agent["evaluators"]
    assert (agent["biggest_drop"], worst["drop"], worst["drop_set"]) == ("Correctness", 0.5, "golden")
    assert (points["drop"], filler["previous_pass_rate"], filler["pass_rate"]) == (1, 1, 1)
    assert agent["previous_pass_rate"] == 1
    assert all(not any(each["settings"].values()) for each in tenant.get("/evals/evaluators")["evaluators"])


@in_a_browser
def test_each_version_has_its_series_and_row_and_every_tile_keeps_to_the_range(browser, tenant):
    put_canary(tenant)
    for days_ago, version, score in (
        (5, "v1.8.0", 0.9),
        (4, "v1.9.0", 0.3),
        (3.99, "v1.9.1", 0.3),
        (1, "v2", 1.0),
    ):
        put(tenant, days_ago, {"Correctness": score}, f"run-{version}", version)
    page = browser.page
    page.goto("/evals")
    expect(page.locator(".chart .fall")).to_have_text("v1.9.0")
    page.get_by_text("Other range").click()
    page.get_by_label("From", exact=True).fill("now-6d")
    page.locator(".range [name=to]").fill("now-2d")
    browser.follow("button", "Apply")
    expect(page.locator(".figures > div", has_text="Newest run")).to_contain_text(
        re.compile(r"rate0\.0%.*against v1\.9\.0")
    )

    page.goto("/evals?source=production")
    expect(page.locator(".titled .tag")).to_have_text(f"last seen: {OLD}")
    expect(page.locator(".chart g.production")).to_have_count(2)
    expect(page.locator(".legend")).to_contain_text(re.compile(f"{OLD}.*{CANARY}", re.S))
    expect(page.get_by_role("region", name="By version").get_by_role("row", name=CANARY)).to_contain_text(
        "0.0%"
    )
    assert browser.errors == []


@in_a_browser
def test_newer_runs_on_an_easy_set_hide_no_drop(browser, tenant):
    put_drops(tenant)
    browser.page.goto("/evals")
    tiles = browser.page.locator(".figures > div")
    expect(tiles.filter(has_text="Biggest drop")).to_contain_text(
        re.compile(r"Correctness.*-0\.50.*on golden", re.S)
    )
    expect(browser.page.get_by_role("row", name="Filler").first).to_contain_text("no change")
    browser.follow("link", "Compare the newest run on golden")
    assert "candidate=after" in browser.page.url
