"""The example alert rules, by Prometheus's own checker."""

import re
import subprocess

import httpx
import pytest
import yaml

from support.containers import DEPLOY
from support.programs import program

pytestmark = pytest.mark.slow

RULES = DEPLOY / "alerts.yaml"
UP, THERE, GONE = 'up{job="signaldb"}', "1+0x20", "1 1 1 stale"
RESTARTS = "1 stale _ _ 4 stale _ _ 8 stale _ _ 12 stale"
ATTEMPTS = 'signaldb_webhook_attempts_total{outcome="%s"}'
SLOW_SYNCS = (("0.5", 0), ("1.0", 9), ("+Inf", 9))


def test_the_rules_use_only_metrics_that_a_server_has(duckdb_service):
    scraped = httpx.get(f"{duckdb_service.api_url}/metrics").text
    served = set(re.findall(r"^# TYPE (\S+)", scraped, re.MULTILINE))
    used = {re.sub(r"_(bucket|count)$", "", name) for name in re.findall(r"signaldb_\w+", RULES.read_text())}
    assert used and "process_start_time_seconds" in served
    assert used - served == set()


@pytest.mark.parametrize(
    ("series", "firing"),
    [
        ({"signaldb_wal_backlog_batches": "5+0x20", "signaldb_commit_failures_total": "3+0x20"}, []),
        (
            {"signaldb_wal_backlog_batches": "5+5x20", "signaldb_commit_failures_total": "0+9x20"},
            ["NotStoring"],
        ),
        ({"signaldb_wal_backlog_batches": "5+0x20", "signaldb_commit_seconds_count": "0+60x20"}, []),
        (
            {"signaldb_wal_backlog_batches": "5+5x20", "signaldb_commit_seconds_count": "7+0x20"},
            ["NotStoring"],
        ),
        ({"signaldb_quarantined_batches": "0 1+0x20"}, ["BatchSetAside"]),
        (
            {"signaldb_wal_backlog_bytes": "6+0x20", "signaldb_wal_backlog_limit_bytes": "10+0x20"},
            ["BacklogHigh"],
        ),
        ({'process_start_time_seconds{job="signaldb"}': "1+0x5 9+0x15"}, []),
        (
            {UP: "1 0 0 0 " * 5, 'process_start_time_seconds{job="signaldb"}': RESTARTS},
            ["Restarting"],
        ),
        # A labelled counter does not exist until it first counts.
        ({'signaldb_wal_refused_batches_total{reason="full"}': "_x5 1+1x15"}, ["WriterRefusing"]),
        ({'signaldb_wal_refused_batches_total{reason="stopping"}': "_x5 1+1x15"}, []),
        ({'signaldb_otlp_refused_requests_total{reason="unavailable"}': "_x5 1+1x15"}, ["ExportsFailing"]),
        ({'signaldb_chore_failures_total{chore="retention"}': "_x3 1+6x15"}, ["ChoreFailing"]),
        ({'signaldb_chore_failures_total{chore="retention"}': "0 0 0 9+0x17"}, []),
        ({'signaldb_commit_failing_seconds{cause="out_of_memory"}': "0+0x15 30+60x5"}, ["CommitsFailing"]),
        ({'signaldb_commit_failing_seconds{cause="unreachable"}': "0+0x16 20+0x4"}, []),
        ({"signaldb_store_went_back_total": "0+0x5 1+0x15"}, ["StoreWentBack"]),
        ({"signaldb_changes_undone_total": "0+0x5 1+0x15"}, ["ChangesUndone"]),
        ({"signaldb_wal_early_trims_total": "0+3x20"}, ["LogKeptShort"]),
        ({"signaldb_writer_call_failures_total": "0+1x20"}, ["WriterUnreachable"]),
        ({"signaldb_webhook_given_up_total": "0+0x5 1+0x15"}, ["WebhooksGivenUp"]),
        ({"signaldb_webhook_overdue_seconds": "0+60x20"}, ["WebhooksBehind"]),
        ({ATTEMPTS % "no_answer": "0+1x20", ATTEMPTS % "delivered": "5+0x20"}, ["WebhooksNotArriving"]),
        ({ATTEMPTS % "no_answer": "0+1x20", ATTEMPTS % "delivered": "5+1x20"}, []),
        (
            {
                'signaldb_api_request_seconds_count{namespace="quiet", status="503"}': "0+1x20",
                'signaldb_api_request_seconds_count{namespace="busy", status="200"}': "0+999x20",
            },
            ["ApiErrors"],
        ),
        (
            {f'signaldb_wal_fsync_seconds_bucket{{le="{le}"}}': f"0+{n}x20" for le, n in SLOW_SYNCS},
            ["SlowDisk"],
        ),
    ],
)
def test_a_fault_fires_its_own_alert_and_no_other(series, firing, tmp_path):
    expected = [{"labels": f'{{alertname="SignalDB{name}"}}', "value": 1} for name in firing]
    fired = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "18m"}
    check(tmp_path, {UP: THERE} | series, promql_expr_test=[fired | {"exp_samples": expected}])


def pod(role, name, namespace="evals"):
    return f'up{{namespace="{namespace}", job="signaldb-{role}", instance="{name}"}}'


def writers(wanted, ready, name="signaldb-writer"):
    labels = f'{{namespace="evals", statefulset="{name}"}}'
    return {
        pod("writer", "a"): THERE,
        f"kube_statefulset_replicas{labels}": wanted,
        f"kube_statefulset_status_replicas_ready{labels}": ready,
    }


EVALS, QUERY = {"namespace": "evals"}, '{namespace="evals", deployment="signaldb-query"}'
OUTAGES = {
    "no answer": ({UP: "1 0+0x20"}, {"signaldb": {"job": "signaldb"}}),
    "never scheduled": ({'up{job="other"}': THERE}, {"SignalDB": {}}),
    "a role is gone": (
        {pod("query", "a"): THERE, pod("writer", "b"): GONE},
        {"signaldb-writer": EVALS | {"job": "signaldb-writer"}},
    ),
    "one of two installs is gone": (
        {pod("query", "a", "staging"): THERE, pod("query", "b"): GONE},
        {"signaldb-query": EVALS | {"job": "signaldb-query"}},
    ),
    "one of two writers is pending": (
        writers("2+0x20", THERE),
        {"signaldb-writer": EVALS | {"statefulset": "signaldb-writer"}},
    ),
    "one of two query pods is pending": (
        {
            pod("query", "a"): THERE,
            f"kube_deployment_spec_replicas{QUERY}": "2+0x20",
            f"kube_deployment_status_replicas_available{QUERY}": THERE,
        },
        {"signaldb-query": EVALS | {"deployment": "signaldb-query"}},
    ),
    "a pod is replaced": ({pod("query", "a"): GONE, pod("query", "b"): "_x6 1+0x15"}, {}),
    "a writer is removed": (writers("2 2 1+0x20", "2 2 2 1+0x20") | {pod("writer", "b"): GONE}, {}),
    "another program is pending": (writers("2+0x20", THERE, "loki-writer"), {}),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_process_that_is_down_pending_or_gone_is_named(outage, tmp_path):
    series, named = OUTAGES[outage]
    rule = yaml.safe_load(RULES.read_text())["groups"][0]["rules"][0]
    expected = [
        {
            "exp_labels": labels | {"severity": "critical"},
            "exp_annotations": rule["annotations"]
            | {"summary": f"{name} has a process that is down, pending or gone"},
        }
        for name, labels in named.items()
    ]
    asked = {"alertname": "SignalDBDown", "eval_time": "18m", "exp_alerts": expected}
    check(tmp_path, series, alert_rule_test=[asked])


def scores(*, window="2h", instances="ab", **values):
    own = f'tenant="t", dataset="d", agent="a", evaluator="e", version="1", window="{window}"'
    return {
        f'signaldb_evals_{name}{{{own}, instance="{instance}"}}': f"{value}+0x70"
        for name, value in values.items()
        for instance in instances
    }


LEFT_OUT, ALERT = (
    'signaldb_evals_left_out{tenant="t", dataset="d"}',
    'signaldb_evals_alerts_firing{muted="%s"}',
)


@pytest.mark.parametrize(
    ("series", "firing"),
    [
        (scores(passes=90, fails=10, results=110, judge_errors=10), []),
        (scores(passes=40, fails=60), ["PassRateLow"]),
        (scores(passes=20, fails=40), []),  # Too few, also when two replicas report them.
        (scores(passes=40, fails=60, pass_rate_in_doubt=1), []),
        (scores(passes=40, fails=60, window="24h"), []),
        (scores(results=100, judge_errors=30), ["JudgeFailing"]),
        ({ALERT % "false": "1+0x64 stale"}, ["MonitorFiring"]),
        ({ALERT % "false": "1+0x55 stale"}, []),
        ({ALERT % "true": "1+0x70"}, []),
        ({LEFT_OUT: "3+0x70"}, ["ScoresLeftOut"]),
        ({LEFT_OUT: "0+0x40 stale"}, ["ScoresNotScraped"]),
    ],
)
def test_scores_fire_their_own_alert_and_no_other(series, firing, tmp_path):
    expected = [{"labels": f'{{alertname="Eval{name}"}}', "value": 1} for name in firing]
    fired = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "65m"}
    series = {LEFT_OUT: "0+0x70"} | series
    check(tmp_path, series, DEPLOY / "score-rules.yaml", promql_expr_test=[fired | {"exp_samples": expected}])


def check(folder, series, rules=RULES, **expectations):
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, **expectations}
    (folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": [test]}))
    done = subprocess.run([program("promtool"), "test", "rules", folder / "test.yaml"], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
