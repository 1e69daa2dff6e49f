"""The Compose profile's files, the rules and the dashboard, with a real Prometheus and Alertmanager."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from signaldb_core.times import HOUR
from support.containers import DEPLOY
from support.programs import program
from support.score_metrics import put_alert, put_production
from support.servers import environment, eventually
from support.tenant import Tenant
from support.webhooks import Receiver

pytestmark = pytest.mark.slow

DASHBOARD = json.loads((DEPLOY / "grafana-dashboard.json").read_text())


def compose(*flags):
    command = [
        program("docker-compose"),
        "--file",
        DEPLOY / "compose.yaml",
        *flags,
        "config",
        "--format=json",
    ]
    done = subprocess.run(command, env=environment() | {"POSTGRES_PASSWORD": "p"}, capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def mounted(service):
    return {each["target"]: Path(each["source"]) for each in service["volumes"] if each["type"] == "bind"}


@pytest.fixture(scope="module")
def services():
    return compose("--profile", "observability")


def start(stack, folder, command):
    """On a free port of loopback, which it gives."""
    log = folder / f"{Path(command[0]).name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--web.listen-address=127.0.0.1:0"], stdout=output, stderr=output
        )
    stack.callback(process.wait)
    stack.callback(process.kill)

    def listening():
        assert process.poll() is None, log.read_text()
        return re.search(r'msg="Listening on".* address=(127\.0\.0\.1:\d+)', log.read_text())

    return eventually(listening, 60)[1]


@pytest.fixture(scope="module")
def watched(services, duckdb_service, tmp_path_factory):
    """The profile's own files, with our addresses in place of the containers', and short intervals."""
    folder, tenant, other = tmp_path_factory.mktemp("watched"), Tenant(duckdb_service), Tenant(duckdb_service)
    put_production(tenant, passes=9, fails=1)
    put_production(tenant, passes=12, fails=18, errors=10, crashes=2, version="2")
    put_production(tenant, passes=60, age_ns=5 * HOUR)
    put_production(other, fails=50, agent="hush")
    put_alert(tenant)
    (folder / "key").write_text(tenant.new_key("evals:read"))

    def written(name, config):
        (folder / name).write_text(yaml.safe_dump(config))
        return f"--config.file={folder / name}"

    with ExitStack() as stack:
        receiver = stack.enter_context(Receiver())
        config = yaml.safe_load(
            mounted(services["alertmanager"])["/etc/alertmanager/alertmanager.yaml"].read_text()
        )
        [team] = config["receivers"]
        assert list(team) == ["name"]
        team["webhook_configs"] = [{"url": f"http://127.0.0.1:{receiver.port}/"}]
        config["route"]["group_wait"] = "0s"
        flags = [
            written("alertmanager.yaml", config),
            f"--storage.path={folder}",
            "--cluster.listen-address=",
        ]
        alertmanager = start(stack, folder, [program("prometheus-alertmanager"), *flags])

        files = mounted(services["prometheus"])
        config = yaml.safe_load(files["/etc/prometheus/prometheus.yaml"].read_text())
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
        [pattern] = config["rule_files"]
        config["rule_files"] = [str(file) for inside, file in files.items() if Path(inside).match(pattern)]
        [manager] = config["alerting"]["alertmanagers"]
        assert manager["static_configs"] == [{"targets": ["alertmanager:9093"]}]
        manager["static_configs"] = [{"targets": [alertmanager]}]
        ours = [duckdb_service.api_url.removeprefix("http://")]
        for job in config["scrape_configs"]:
            assert job["static_configs"] == [{"targets": ["signaldb:3000"]}]
            # As two query replicas would be.
            job["static_configs"] = [{"targets": ours, "labels": {"instance": name}} for name in "ab"]
        secret = config["scrape_configs"][1]["authorization"]
        assert secret["credentials_file"] == f"/run/secrets/{services['prometheus']['secrets'][0]['source']}"
        secret["credentials_file"] = str(folder / "key")
        flags = [written("prometheus.yaml", config), f"--storage.tsdb.path={folder / 'tsdb'}"]
        http = stack.enter_context(
            httpx.Client(base_url=f"http://{start(stack, folder, [program('prometheus'), *flags])}")
        )

        def query(expression):
            answer = http.get("/api/v1/query", params={"query": expression})
            assert answer.status_code in (200, 503), answer.text
            found = answer.json()["data"]["result"] if answer.is_success else []
            return [(each["metric"], float(each["value"][1])) for each in found]

        eventually(lambda: len(query("signaldb_evals_left_out")) == 2, 120)
        yield SimpleNamespace(tenant=tenant, receiver=receiver, query=query, http=http)


def test_the_profile_adds_four_services_whose_files_exist(services):
    added = {name: services[name] for name in services.keys() - compose().keys()}
    assert set(added) == {"prometheus", "alertmanager", "grafana", "jaeger"}
    ports = [port for each in services.values() for port in each.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)
    assert all(file.is_file() for name in added.keys() - {"jaeger"} for file in mounted(added[name]).values())
    files = mounted(added["grafana"])
    [provider] = yaml.safe_load(files["/etc/grafana/provisioning/dashboards/signaldb.yaml"].read_text())[
        "providers"
    ]
    assert files[f"{provider['options']['path']}/signaldb.json"].name == "grafana-dashboard.json"


def test_promtool_finds_nothing_wrong_in_the_metrics(watched):
    text = watched.tenant.http.get("/evals/metrics").content
    done = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_rules_count_each_result_once_and_see_one_tenant(watched):
    def recorded(name):
        found = eventually(lambda: watched.query(f"evaluator:signaldb_evals_{name}"), 60)
        assert {(each["tenant"], each["agent"]) for each, _ in found} == {(watched.tenant.id, "triage")}
        return {each["window"]: value for each, value in found}

    assert recorded("results:sum") == {"2h": 50, "24h": 110}
    assert recorded("pass_rate:ratio") == {"2h": 21 / 40, "24h": 81 / 100}
    assert recorded("judge_errors:ratio")["2h"] == 0.2
    groups = watched.http.get("/api/v1/rules").json()["data"]["groups"]
    assert len(groups) == 2 and not [
        rule for each in groups for rule in each["rules"] if rule["health"] == "err"
    ]


def test_a_firing_alert_reaches_alertmanagers_receiver_once(watched):
    def about_scores():
        alerts = (alert for each in watched.receiver.requests for alert in each.json["alerts"])
        return [alert for alert in alerts if "tenant" in alert["labels"]]

    [told] = eventually(about_scores, 120)
    assert (told["labels"]["alertname"], told["labels"]["tenant"]) == ("EvalMonitorFiring", watched.tenant.id)
    assert told["annotations"]["summary"] == "triage got worse in production: Correct pass_rate"


def test_every_query_of_the_dashboard_gives_its_figure(watched):
    chosen = {"$window": "2h", "$__rate_interval": "1m"}

    def filled(expression):
        return re.sub(r"\$\w+", lambda found: chosen[found[0]], expression)

    offered = []
    for variable in (each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"):
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        [value] = watched.http.get(
            f"/api/v1/label/{label}/values", params={"match[]": filled(series)}
        ).json()["data"]
        chosen[f"${variable['name']}"] = variable.get("allValue", value)
        offered.append(value)
    assert offered == [watched.tenant.id, "default", "triage", "Correct"]

    shown = {}
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", []):
            found = eventually(lambda target=target: watched.query(filled(target["expr"])), 60)
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= found[0][0].keys(), panel["title"]
            shown[panel["title"]] = sorted(value for _, value in found)
    expected = {
        "Firing alerts": [1],
        "Pass rates in doubt": [0],
        "Pass rate": [21 / 40],
        "Pass rate by version": [0.4, 0.9],
        "Mean score": [pytest.approx(21 / 40)],
        "Results in the window": [50],
        "Judge errors": [0.2],
        "Crashes in the window": [2],
    }
    assert {title: shown[title] for title in expected} == expected
