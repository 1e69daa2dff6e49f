import time

import pytest

from signaldb_core.times import DAY, HOUR, MINUTE
from support.batches import make_batch
from support.scenario import agent_spans, put_both, put_run, span_id

PASSING = {"c": ({"score": 1.0}, [])}


def listed(tenant, **params):
    return [run["run_id"] for run in tenant.get("/evals/runs", **params)["runs"]]


def test_runs_are_listed_newest_first_with_their_figures(tenant):
    put_both(tenant)
    answer = tenant.get("/evals/runs")
    new, old = answer["runs"]
    assert answer["window"] == {"from": "now-7d", "to": "now"}
    assert (answer["total_runs"], answer["truncated"], "note" in answer) == (2, False, False)
    assert (new["run_id"], new["previous_run_id"], "previous_run_id" in old) == ("new", "old", False)
    assert (new["results"], new["cases"], new["errors"], new["pass_rate"]) == (4, 4, 1, 2 / 3)
    assert (old["latency_ms"]["p95"], old["tokens"]) == (100, 120)
    assert old["started_at"].endswith("Z") and len(old["started_at"]) == 24


def test_filters_and_paging_choose_runs_but_not_the_previous_one(tenant):
    put_both(tenant)
    put_run(tenant, "other agent", PASSING, agent="billing", hours_ago=3)
    put_run(tenant, "other set", PASSING, set="hard", hours_ago=4)
    assert listed(tenant, agent="triage", set="golden") == ["new", "old"]
    page = tenant.get("/evals/runs", limit=1, offset=1)
    assert (page["runs"][0]["run_id"], page["truncated"], page["total_runs"]) == ("old", True, 4)
    assert "2 more" in page["note"] and "previous_run_id" not in page["runs"][0]
    assert tenant.get("/evals/runs", version="2")["runs"][0]["previous_run_id"] == "old"


def test_ties_are_ordered_by_code_point(tenant):
    names = ["B", "Z", "a", "é", "日本", "😀"]
    tenant.put([{"run_id": name, "name": "E", "score": 1.0, "time_ns": 5} for name in names[::-1]])
    assert listed(tenant, **{"from": "0"}) == names


def test_a_time_range_never_cuts_a_run_and_an_id_is_found_at_any_age(tenant):
    now = time.time_ns()
    tenant.put(
        [{"run_id": "long", "name": "E", "score": 1.0, "time_ns": now - age} for age in (HOUR, 9 * DAY)]
    )
    put_run(tenant, "ancient", PASSING, hours_ago=24 * 400)
    assert [(run["run_id"], run["results"]) for run in tenant.get("/evals/runs")["runs"]] == [("long", 2)]
    assert tenant.get("/evals/run", id="ancient")["results"] == 1


def test_a_run_from_a_machine_whose_clock_is_ahead_is_listed_and_is_the_latest(tenant):
    now = time.time_ns()
    for run_id, time_ns in (("yesterday", now - DAY), ("just now", now + 5 * MINUTE)):
        tenant.put([{"run_id": run_id, "version": "2", "name": "E", "score": 1.0, "time_ns": time_ns}])
    assert listed(tenant) == ["just now", "yesterday"]
    assert tenant.get("/evals/run", id="latest:2")["run_id"] == "just now"
    assert listed(tenant, to="now-1h") == ["yesterday"]


def test_a_run_is_running_until_ten_quiet_minutes_after_arrival(tenant):
    now = time.time_ns()
    put_run(tenant, "fresh", PASSING, hours_ago=50, arrived_ns=now - 9 * MINUTE)
    put_run(tenant, "quiet", PASSING, arrived_ns=now - 11 * MINUTE)
    tenant.put([{"run_id": "gaps", "name": "E", "error": "timeout"}], arrived_ns=now - 11 * MINUTE)
    runs = {run["run_id"]: run for run in tenant.get("/evals/runs")["runs"]}
    assert [runs[name]["status"] for name in ("fresh", "quiet", "gaps")] == ["running", "complete", "partial"]
    assert runs["gaps"]["status_reasons"] == ["1 evaluator error", "1 result without trace context"]


def test_closing_ends_running_until_another_result_arrives(tenant):
    put_run(tenant, "a/../b", PASSING)
    assert tenant.http.post("/evals/run/close", params={"id": "a/../b"}).json()["status"] == "complete"
    put_run(tenant, "a/../b", PASSING)
    assert tenant.get("/evals/run", id="a/../b")["status"] == "running"


def test_a_listed_figure_follows_late_results_late_spans_and_settings(tenant):
    def figures():
        [run] = tenant.get("/evals/runs")["runs"]
        return run["pass_rate"], run["tokens"]

    result = {"run_id": "r", "name": "E", "case_id": "c", "trace_id": "ab" * 16, "span_id": span_id(1)}
    tenant.put([result | {"score": 0.6}])
    assert figures() == figures() == (1.0, None)
    tenant.put([result | {"score": 0.2}])
    assert figures() == (0.5, None)
    tenant.put(spans=agent_spans("ab" * 16, time.time_ns() - HOUR, []))
    assert figures() == (0.5, 120)
    tenant.http.put("/evals/evaluator", params={"name": "E"}, json={"pass_threshold": 0.7}).raise_for_status()
    assert figures() == (0.0, 120)
    tenant.http.put("/evals/evaluator", params={"name": "E"}, json={}).raise_for_status()
    assert figures() == (0.5, 120)


def test_a_deleted_run_is_gone_and_its_id_starts_afresh(tenant):
    put_both(tenant)
    assert listed(tenant) == ["new", "old"]
    assert tenant.http.delete("/evals/run", params={"id": "new"}).status_code == 204
    assert tenant.http.delete("/evals/run", params={"id": "new"}).status_code == 404
    put_run(tenant, "new", PASSING)
    assert [run["results"] for run in tenant.get("/evals/runs")["runs"]] == [1, 5]


def test_a_run_that_lost_a_batch_says_so(tenant):
    put_both(tenant)
    lost = make_batch(tenant.dataset_key, [{"run_id": "old"}])
    tenant.server.store.commits.set_aside(lost, "refused", None)
    assert tenant.http.post("/evals/run/close", params={"id": "old"}).json()["status"] == "partial"
    assert "set aside" in tenant.get("/evals/compare", baseline="old", candidate="new")["warnings"][0]
    assert tenant.get(f"/ingests/{lost.ingest_id}")["status"] == "quarantined"
    assert tenant.get(f"/ingests/{'0' * 32}")["status"] == "pending"


class TestReferences:
    @pytest.fixture(autouse=True)
    def runs(self, tenant):
        for hours_ago, (run_id, version) in enumerate(
            [("d", "2"), ("c", "1"), ("b", "1"), ("latest:1", "0")], 2
        ):
            put_run(tenant, run_id, PASSING, version=version, hours_ago=hours_ago)
        put_run(tenant, "stranger", PASSING, agent="billing")

    def sides(self, tenant, baseline, candidate, **params):
        answer = tenant.http.get(
            "/evals/compare", params=dict(baseline=baseline, candidate=candidate, **params)
        )
        body = answer.json()
        if answer.is_error:
            return answer.status_code, body["error"]
        return body["baseline"]["run_id"], body["candidate"]["run_id"]

    @pytest.mark.lengthy
    def test_each_kind_names_the_right_run(self, tenant):
        assert self.sides(tenant, "latest:1", "d") == ("c", "d")
        assert self.sides(tenant, "latest:1", "c") == ("b", "c")
        assert self.sides(tenant, "latest:1", "latest:2", agent="triage") == ("c", "d")
        assert self.sides(tenant, "id:latest:1", "d") == ("latest:1", "d")
        assert self.sides(tenant, "@previous", "latest:2") == ("c", "d")
        for run_id in ("c", "b", "stranger"):
            assert tenant.http.put("/evals/run/pin", params={"id": run_id}).json()["pinned"]
        assert self.sides(tenant, "@pinned", "d") == ("b", "d")
        assert not tenant.get("/evals/run", id="c")["pinned"]
        tenant.http.delete("/evals/run/pin", params={"id": "b"}).raise_for_status()
        assert self.sides(tenant, "@pinned", "d")[0] == 404

    def test_one_that_names_no_single_run_is_refused_with_the_cause(self, tenant):
        for arguments, params, status, cause in [
            (("nope", "d"), {}, 404, "no run 'nope'"),
            (("d", "d"), {}, 400, "same run"),
            (("latest:9", "d"), {}, 404, "version '9'"),
            (("latest:1", "d"), {"from": "now-1h"}, 404, "between now-1h and now"),
            (("latest:1", "latest:2"), {}, 400, "several agents or sets"),
            (("@previous", "stranger"), {}, 404, "started before 'stranger'"),
            (("@previous", "@previous"), {}, 400, "must name a run"),
            (("c", "d"), {"from": "yesterday"}, 400, "not a time"),
            (("c\0", "d"), {}, 400, "NUL"),
            (("c", "d"), {"limit": -1}, 400, "`limit`"),
        ]:
            got, message = self.sides(tenant, *arguments, **params)
            assert (got, cause in message) == (status, True), message
