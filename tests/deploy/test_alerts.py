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


def test_the_rules_use_only_metrics_that_a_server_has(duckdb_service):
    scraped = httpx.get(f"{duckdb_service.api_url}/metrics").text
    served = set(re.findall(r"^# TYPE (\S+)", scraped, re.MULTILINE))
    used = {re.sub(r"_(bucket|count)$", "", name) for name in re.findall(r"signaldb_\w+", RULES.read_text())}
    assert used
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
        ({'up{job="signaldb"}': "1 0+0x20"}, ["Down"]),
    ],
)
def test_a_fault_fires_its_own_alert_and_no_other(series, firing, tmp_path):
    expected = [{"labels": f'{{alertname="SignalDB{name}"}}', "value": 1} for name in firing]
    fired = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "15m"}
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [fired | {"exp_samples": expected}],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    done = subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yaml"], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
