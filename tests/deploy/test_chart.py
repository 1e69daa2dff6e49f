"""What the Helm chart renders."""

import re

import kubernetes_validate
import pytest
import yaml

from signaldb_server.configuration import load_settings
from support.containers import DEPLOY, POSTGRES, PRIVATE_CA, helm, of_kind, render, selects, workloads

pytestmark = pytest.mark.slow

SCALED = {"autoscaling": {"enabled": True}}
EXTRAS = {
    "tls": {"secretName": "signaldb-tls"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "ingress": {
        "http": {"host": "evals.example.com", "className": "nginx", "tlsSecretName": "public"},
        "grpc": {"host": "otlp.example.com", "annotations": {"protocol": "GRPC"}},
    },
    "maintenance": {"claim": "data-evals-signaldb-writer-2"},
    "extraEnv": [{"name": "SIGNALDB_LOG_LEVEL", "value": "debug"}],
    "podLabels": {"team": "agents"},
    "nodeSelector": {"pool": "general"},
    "imagePullSecrets": [{"name": "registry"}],
}
SETUPS = {
    "duckdb": {},
    "duckdb with every option": EXTRAS,
    "postgres": POSTGRES,
    "postgres with every option": PRIVATE_CA | EXTRAS | {"acceptor": SCALED, "query": SCALED},
}


@pytest.fixture(scope="module", params=SETUPS)
def values(request):
    return SETUPS[request.param]


@pytest.fixture(scope="module")
def manifests(values):
    return render(values)


def pods(manifests):
    return [workload["spec"]["template"] for workload in workloads(manifests)]


def ports_behind(manifests, service):
    chosen = [
        pod for pod in pods(manifests) if selects(service["spec"]["selector"], pod["metadata"]["labels"])
    ]
    return {port["name"] for pod in chosen for port in pod["spec"]["containers"][0]["ports"]}


def test_helm_lint_finds_nothing(values):
    done = helm("lint", values, "--strict")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("kubernetes", ["1.27", "1.37"])
def test_every_manifest_fits_the_kubernetes_schemas(manifests, kubernetes):
    # A ServiceMonitor is the Prometheus Operator's own kind, for which Kubernetes has no schema.
    checked = [manifest for manifest in manifests if manifest["kind"] != "ServiceMonitor"]
    assert len(checked) >= 4
    for manifest in checked:
        assert kubernetes_validate.validate(manifest, kubernetes, strict=True) == kubernetes


def test_every_container_is_unprivileged_read_only_and_bounded(manifests):
    for pod in pods(manifests):
        (container,) = pod["spec"]["containers"]
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"]["memory"]


def test_secrets_are_only_ever_references(manifests):
    assert of_kind(manifests, "Secret", "ConfigMap") == []
    for pod in pods(manifests):
        plain = {entry["name"] for entry in pod["spec"]["containers"][0]["env"] if "value" in entry}
        assert not plain & {"SIGNALDB_DATABASE_URL", "SIGNALDB_CLUSTER_KEY", "SIGNALDB_ADMIN_KEY"}


def test_single_sign_on_reaches_only_the_pods_that_serve_pages_and_reads_as_it_was_given(monkeypatch):
    rules = ["group:cn=ml,ou=groups=default:editor", "domain:example.com=default:viewer"]
    oidc = {"issuer": "https://id.example", "clientId": "evals", "groupsClaim": "roles", "rules": rules}
    secrets = POSTGRES["secrets"] | {"oidcClientSecret": {"name": "sso"}}
    manifests = render(POSTGRES | {"publicUrl": "https://evals.example", "oidc": oidc, "secrets": secrets})
    found = (
        {each["name"]: each for each in pod["spec"]["containers"][0]["env"] if "OIDC" in each["name"]}
        for pod in pods(manifests)
    )
    [variables] = filter(None, found)
    assert variables.pop("SIGNALDB_OIDC__CLIENT_SECRET")["valueFrom"]["secretKeyRef"]["name"] == "sso"
    for name, entry in variables.items():
        monkeypatch.setenv(name, entry["value"])
    read = load_settings(None, {}).oidc
    assert (read.client_id, read.groups_claim) == ("evals", "roles")
    assert [rule.value for rule in read.rules] == ["cn=ml,ou=groups", "example.com"]


def test_webhook_and_trace_link_values_reach_the_roles_that_read_them(monkeypatch):
    link = {"url": 'https://tempo.example/e?p={"a":"{trace_id}","b":1}', "name": "Tempo"}
    hooks = {"enabled": False, "allowedHosts": ["hooks.internal:8080", "10.1.0.0/16"]}
    read = {}
    for pod in pods(
        render(POSTGRES | {"publicUrl": "https://evals.example", "webhooks": hooks, "traceLink": link})
    ):
        with monkeypatch.context() as patch:
            for each in pod["spec"]["containers"][0]["env"]:
                if re.search("PUBLIC_URL|WEBHOOKS|TRACE_LINK", each["name"]):
                    patch.setenv(each["name"], each["value"])
            read[pod["metadata"]["labels"]["app.kubernetes.io/component"]] = load_settings(None, {})
    writer, query = read["writer"], read["query"]
    assert (writer.public_url, list(writer.webhooks.allowed_hosts)) == (
        "https://evals.example",
        hooks["allowedHosts"],
    )
    assert (writer.webhooks.enabled, query.webhooks.enabled, dict(query.trace_link)) == (False, False, link)


def test_only_the_query_pods_are_scraped_for_scores_and_with_the_tenants_key():
    scores = [{"name": "acme", "key": "api-key", "dataset": "live"}, {"name": "globex", "key": "k"}]
    monitors = of_kind(
        render(POSTGRES | {"serviceMonitor": {"enabled": True, "scores": scores}}), "ServiceMonitor"
    )
    endpoints = {each["metadata"]["name"].rpartition("-")[2]: each["spec"]["endpoints"] for each in monitors}
    own, acme, globex = endpoints.pop("query")
    assert [each["path"] for found in (*endpoints.values(), [own]) for each in found] == ["/metrics"] * 3
    assert (acme["path"], acme["params"]) == ("/api/v1/evals/metrics", {"dataset": ["live"]})
    assert (
        globex["authorization"] == {"credentials": scores[1]} and acme["relabelings"] != globex["relabelings"]
    )


def test_services_ingresses_and_monitors_lead_to_ports_that_pods_open(manifests):
    services = {service["metadata"]["name"]: service for service in of_kind(manifests, "Service")}
    for name, service in services.items():
        wanted = set() if name.endswith("-nowhere") else {p["targetPort"] for p in service["spec"]["ports"]}
        assert wanted <= ports_behind(manifests, service)
    for ingress in of_kind(manifests, "Ingress"):
        for path in ingress["spec"]["rules"][0]["http"]["paths"]:
            backend = path["backend"]["service"]
            assert backend["port"]["name"] in {p["name"] for p in services[backend["name"]]["spec"]["ports"]}
    for monitor in of_kind(manifests, "ServiceMonitor"):
        selector = monitor["spec"]["selector"]["matchLabels"]
        (service,) = (each for each in services.values() if selects(selector, each["metadata"]["labels"]))
        assert monitor["spec"]["endpoints"][0]["port"] in ports_behind(manifests, service)


def test_postgres_mode_has_a_volume_for_each_writer_and_a_budget_for_each_role():
    manifests = render(SETUPS["postgres with every option"])

    def roles(kind):
        return sorted(each["metadata"]["name"].rpartition("-")[2] for each in of_kind(manifests, kind))

    assert roles("Deployment") == roles("HorizontalPodAutoscaler") == ["acceptor", "query"]
    assert roles("PodDisruptionBudget") == roles("ServiceMonitor") == ["acceptor", "query", "writer"]
    (writers,) = of_kind(manifests, "StatefulSet")
    assert [claim["metadata"]["name"] for claim in writers["spec"]["volumeClaimTemplates"]] == ["data"]
    assert set(writers["spec"]["persistentVolumeClaimRetentionPolicy"].values()) == {"Retain"}


def test_every_pod_and_job_checks_the_database_against_a_private_authority():
    found = pods(render(SETUPS["postgres with every option"]))
    assert len(found) == 5
    for pod in found:
        variables = {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}
        assert variables["PGSSLMODE"] == "verify-full"
        (volume,) = (each["secret"] for each in pod["spec"]["volumes"] if each["name"] == "database-ca")
        assert volume == {"secretName": "authority", "items": [{"key": "root.pem", "path": "ca.crt"}]}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"mode": "postgres"}, "needs secrets.databaseUrl.name"),
        ({"mode": "sqlite"}, "mode"),
        ({"writer": {"replica": 3}}, "replica"),
        ({"secrets": POSTGRES["secrets"]}, "set mode to postgres"),
        ({"secrets": {"databaseCa": {"name": "ca"}}}, "would ignore secrets.databaseCa"),
        ({"query": SCALED}, "duckdb mode is one pod"),
        ({"extraEnv": [{"name": "SIGNALDB_PORT", "value": "80"}]}, "extraEnv sets SIGNALDB_PORT"),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(values, cause):
    done = helm("template", values, "evals")
    assert done.returncode != 0
    assert cause in done.stderr


def test_the_chart_installs_this_version():
    from signaldb_core import __version__

    assert yaml.safe_load((DEPLOY / "helm" / "Chart.yaml").read_text())["appVersion"] == __version__
