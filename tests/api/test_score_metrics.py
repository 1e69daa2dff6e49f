"""Production scores in Prometheus's format."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from signaldb_core.times import HOUR
from signaldb_query.operations.overviews import score_metrics
from support.score_metrics import put_alert, put_production
from support.tenant import Tenant

ODD = 'a"} 1\n# b\\'


def scrape(tenant, name, *by, **labels):
    """One gauge's values, by these labels."""
    answer = tenant.http.get("/evals/metrics")
    assert answer.headers["content-type"].startswith("text/plain; version=0.0.4"), answer.text
    found = [
        (tuple(sample.labels[each] for each in by), sample.value)
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
        if sample.name == f"signaldb_evals_{name}" and labels.items() <= sample.labels.items()
    ]
    assert len(dict(found)) == len(found)
    return dict(found)


def test_the_gauges_are_the_overviews_figures_over_their_windows(tenant):
    put_production(tenant, passes=6, fails=2, errors=1, crashes=1, agent=ODD)
    put_production(tenant, passes=4, age_ns=5 * HOUR, agent=ODD)
    put_production(tenant, fails=9, age_ns=25 * HOUR, agent=ODD)
    put_production(tenant, fails=9, run_id="offline", agent=ODD)
    assert scrape(tenant, "passes", "agent", "window") == {(ODD, "2h"): 6, (ODD, "24h"): 10}
    day = {
        name: scrape(tenant, name, window="24h")[()]
        for name in ("results", "fails", "judge_errors", "crashes", "scored", "mean_score")
    }
    [shown] = tenant.get("/evals/agents", source="production", **{"from": "now-10h"})["agents"][0][
        "evaluators"
    ]
    assert (shown["results"], shown["pass_rate"]) == (13, 10 / 12)
    assert list(day.values()) == [13, 2, 1, 1, 12, pytest.approx(shown["mean"])]


def test_a_guessed_threshold_or_direction_and_firing_alerts_are_told(tenant):
    tenant.put([{"agent": "triage", "name": "Stars", "score": float(score)} for score in (1, 3, 5)])
    tenant.put([{"agent": "triage", "name": "Toxicity", "score": 0.1}])
    put_production(tenant, passes=1)
    assert scrape(tenant, "pass_rate_in_doubt", "evaluator") == {("Stars",): 1, ("Toxicity",): 1}
    for fields in ({}, {"muted": True, "figure": "mean"}, {"state": "resolved"}):
        put_alert(tenant, **fields)
    assert scrape(tenant, "alerts_firing", "figure", "muted") == {
        ("pass_rate", "false"): 1,
        ("mean", "true"): 1,
    }


def test_labels_are_bounded_and_sums_over_versions_stay_whole(tenant, monkeypatch):
    monkeypatch.setattr(score_metrics, "MAX_VERSIONS", 2)
    monkeypatch.setattr(score_metrics, "MAX_LINES", 1)
    for version, passes in (("old", 9), ("older", 5), ("(other)", 4), (None, 3)):
        put_production(tenant, passes=passes, version=version, age_ns=5 * HOUR)
    put_production(tenant, passes=1, version="canary")
    put_production(tenant, passes=1, agent="rare")
    assert scrape(tenant, "passes", "version", window="24h") == {
        ("canary",): 1,
        ("old",): 9,
        ("(other)",): 12,
    }
    assert scrape(tenant, "left_out") == {(): 1}


def test_scores_show_only_to_their_own_tenant_and_dataset(tenant):
    put_production(tenant, passes=1, agent="hush-agent")
    put_alert(tenant, agent="hush-agent")
    tenant.server.store.accounts.create_dataset(tenant.id, "staging")
    assert scrape(tenant, "passes", "tenant", "dataset", window="2h") == {(tenant.id, "default"): 1}
    confined = {"Authorization": f"Bearer {tenant.new_key('evals:read', dataset_ids=['staging'])}"}
    staging = tenant.http.get("/evals/metrics?dataset=staging", headers=confined)
    assert 'dataset="staging"' in staging.text
    for dataset in ("default", "é\r\n"):
        assert tenant.http.get(
            "/evals/metrics", params={"dataset": dataset}, headers=confined
        ).is_client_error
    open_to_all = httpx.get(f"{tenant.server.api_url}/metrics", verify=False).text
    assert tenant.id not in open_to_all and "signaldb_evals_" not in open_to_all
    assert "hush" not in open_to_all + staging.text + Tenant(tenant.server).http.get("/evals/metrics").text
