"""A run goes through the chart's and the compose file's own commands and variables, as local processes."""

import json
import re
import shlex
import ssl
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import grpc
import httpx
import pytest

from support import postgres
from support.containers import (
    DEPLOY,
    POSTGRES,
    PRIVATE_CA,
    Container,
    addresses,
    of_kind,
    render,
    selects,
    workloads,
)
from support.programs import program
from support.servers import CLUSTER_KEY, call, environment, eventually, export, post

pytestmark = pytest.mark.slow


class Release:
    """Does for rendered manifests the little of Kubernetes that they need."""

    def __init__(self, values, folder, stack, database_url, authority=None):
        self.manifests, self.folder, self.stack = render(values), folder, stack
        self.secrets = {"database-url": database_url, "cluster-key": CLUSTER_KEY, "admin-key": "admin"}
        self.secrets["root.pem"] = authority and authority.read_text()
        self.free, self.pods = addresses(), []
        self.certificate = make_certificate(folder / "tls", self.free)
        self.http = stack.enter_context(
            httpx.Client(verify=ssl.create_default_context(cafile=self.certificate))
        )
        order = ["Job", "StatefulSet", "Deployment"]
        for workload in sorted(workloads(self.manifests), key=lambda each: order.index(each["kind"])):
            for _ in range(workload["spec"].get("replicas", 1)):
                container = self._start(workload["spec"]["template"]["spec"])
                if workload["kind"] == "Job":
                    container.finish()
                else:
                    self.pods.append((workload["spec"]["template"], container))
        for pod, container in self.pods:
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                self._await_probe(pod["spec"]["containers"][0], probe, container)

    def behind(self, service_name, port):
        """The addresses that a Service's port leads to."""
        (service,) = (s for s in of_kind(self.manifests, "Service") if s["metadata"]["name"] == service_name)
        (target,) = (each["targetPort"] for each in service["spec"]["ports"] if each["port"] == port)
        return [
            f"{container.address}:{port_named(pod['spec']['containers'][0], target)}"
            for pod, container in self.pods
            if selects(service["spec"]["selector"], pod["metadata"]["labels"])
        ]

    def _start(self, pod):
        (spec,), address = pod["containers"], self.free.pop()
        variables = {
            entry["name"]: entry.get("value") or self.secrets[entry["valueFrom"]["secretKeyRef"]["key"]]
            for entry in spec["env"]
        }
        if writers := variables.get("SIGNALDB_WRITER_URLS"):
            url = urlsplit(writers)
            found = self.behind(url.hostname.removesuffix(".evals.svc"), url.port)
            variables["SIGNALDB_WRITER_URLS"] = ",".join(f"{url.scheme}://{each}" for each in found)
        mounts = {
            mount["mountPath"]: self.folder / ("tls" if mount["name"] == "tls" else address + mount["name"])
            for mount in spec["volumeMounts"]
            if mount["name"] != "tmp"
        }
        for volume in pod["volumes"]:
            for item in volume.get("secret", {}).get("items", []):
                (folder := self.folder / (address + volume["name"])).mkdir(exist_ok=True)
                (folder / item["path"]).write_text(self.secrets[item["key"]])
        # A folder without a volume is read-only, as nothing can be made under this file.
        mounts.setdefault("/var/lib/signaldb", self.certificate)
        log = self.folder / f"{address}.log"
        return self.stack.enter_context(
            Container(spec["command"] + spec["args"], variables, address, mounts, log)
        )

    def _await_probe(self, spec, probe, container):
        get = spec[probe]["httpGet"]
        url = f"{get['scheme'].lower()}://{container.address}:{port_named(spec, get['port'])}{get['path']}"
        await_answer(self.http, url, container)


def port_named(spec, name):
    (number,) = (port["containerPort"] for port in spec["ports"] if port["name"] == name)
    return number


def make_certificate(folder, names):
    folder.mkdir()
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=signaldb"]
    command += ["-addext", "subjectAltName=" + ",".join(f"IP:{name}" for name in names)]
    subprocess.run(
        [*command, "-out", "tls.crt", "-keyout", "tls.key"], cwd=folder, check=True, capture_output=True
    )
    (folder / "ca.crt").symlink_to("tls.crt")
    return folder / "ca.crt"


def await_answer(http, url, container):
    def answers():
        assert container.process.poll() is None, container.log
        try:
            return http.get(url).status_code == 200
        except httpx.TransportError:
            return False

    eventually(answers, 120)


def first_key(containers):
    (key,) = eventually(lambda: [k for c in containers for k in re.findall(r"SIGNALDB_API_KEY=(\S+)", c.log)])
    return key


def assert_a_run_goes_through(http, key, apis, otlp_urls, channels):
    for number, url in enumerate(otlp_urls):
        assert post(url, key, export("sent", [f"http-{number}"]), http).status_code == 200
    for number, channel in enumerate(channels):
        with channel:
            call(channel, key, export("sent", [f"grpc-{number}"]))
    headers = {"Authorization": f"Bearer {key}"}
    run = {"agent": "triage", "version": "2", "set": "golden", "run_id": "uploaded", "format": "csv"}
    upload = "case_id,name,score\nhttp-0,correct,0"
    assert http.post(
        f"{apis[0]}/api/v1/evals/results", params=run, headers=headers, content=upload
    ).is_success
    for api in apis:
        sides = {"baseline": "sent", "candidate": "uploaded"}
        comparison = http.get(f"{api}/api/v1/evals/compare", params=sides, headers=headers).json()
        assert comparison["baseline"]["results"] == len(otlp_urls) + len(channels)
        assert [change["case_id"] for change in comparison["regressions"]] == ["http-0"]


@pytest.mark.parametrize(
    "values",
    [{}, POSTGRES, POSTGRES | {"tls": {"secretName": "tls"}}],
    ids=["duckdb", "postgres", "postgres with tls"],
)
def test_a_run_goes_through_the_pods_of_the_chart(values, tmp_path, postgres_url):
    with ExitStack() as stack:
        release = Release(values, tmp_path, stack, stack.enter_context(postgres.database(postgres_url)))
        containers = [container for _, container in release.pods]
        assert len(containers) == (6 if values else 1)
        scheme = "https" if "tls" in values else "http"
        trust = grpc.ssl_channel_credentials(release.certificate.read_bytes())
        assert_a_run_goes_through(
            release.http,
            first_key(containers),
            [f"{scheme}://{each}" for each in release.behind("evals-signaldb-query", 3000)],
            [f"{scheme}://{each}" for each in release.behind("evals-signaldb-acceptor", 4318)],
            [
                grpc.secure_channel(each, trust) if "tls" in values else grpc.insecure_channel(each)
                for each in release.behind("evals-signaldb-acceptor", 4317)
            ],
        )
        release.http.close()  # An idle TLS connection holds a stop up for half of drainSeconds.
        for container in reversed(containers):
            container.stop()


def test_the_documented_url_reaches_a_database_whose_authority_the_chart_mounts(tmp_path):
    (query,) = re.findall(r"database-url='[^?']*(\S*)'", (DEPLOY.parent / "docs/deployment.md").read_text())
    assert "sslmode=verify-full" in query
    one_each = {role: {"replicas": 1} for role in ("acceptor", "writer", "query")}
    with postgres.tls_cluster(tmp_path / "authority") as (url, authority), ExitStack() as stack:
        for name in ("without", "with"):
            (tmp_path / name).mkdir()
        with pytest.raises(AssertionError, match=r"certificate verify failed.*secrets\.databaseCa"):
            Release(POSTGRES, tmp_path / "without", stack, url + query)
        release = Release(PRIVATE_CA | one_each, tmp_path / "with", stack, url + query, authority)
        assert_a_run_goes_through(
            release.http,
            first_key([container for _, container in release.pods]),
            [f"http://{each}" for each in release.behind("evals-signaldb-query", 3000)],
            [f"http://{each}" for each in release.behind("evals-signaldb-acceptor", 4318)],
            [],
        )


def image_defaults():
    """The Dockerfile's entry point and variables."""
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    last = dict(line.split(" ", 1) for line in lines if line[:1].isupper())
    variables = dict(pair.split("=") for pair in shlex.split(last["ENV"]) if pair.startswith("SIGNALDB_"))
    return json.loads(last["ENTRYPOINT"]), variables


def test_a_run_goes_through_the_services_of_the_compose_file(tmp_path, postgres_url):
    command = [program("docker-compose"), "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    read = subprocess.run(command, env=environment() | {"POSTGRES_PASSWORD": "p"}, capture_output=True)
    assert read.returncode == 0, read.stderr
    services, (entry, defaults), address = (
        json.loads(read.stdout)["services"],
        image_defaults(),
        addresses()[0],
    )

    with ExitStack() as stack:
        database = {"SIGNALDB_DATABASE_URL": stack.enter_context(postgres.database(postgres_url))}

        def start(name):
            service = services[name]
            assert urlsplit(service["environment"]["SIGNALDB_DATABASE_URL"]).hostname in services
            mounts = {volume["target"]: tmp_path / volume["source"] for volume in service.get("volumes", [])}
            mounts.setdefault("/var/lib/signaldb", DEPLOY / "Dockerfile")  # Read-only without a volume.
            variables, log = defaults | service["environment"] | database, tmp_path / f"{name}.log"
            return stack.enter_context(Container(entry + service["command"], variables, address, mounts, log))

        start("migrate").finish()
        server, http = start("signaldb"), stack.enter_context(httpx.Client())
        api, otlp_grpc, otlp_http = (f"{address}:{port['target']}" for port in services["signaldb"]["ports"])
        await_answer(http, f"http://{api}/readyz", server)
        assert_a_run_goes_through(
            http,
            first_key([server]),
            [f"http://{api}"],
            [f"http://{otlp_http}"],
            [grpc.insecure_channel(otlp_grpc)],
        )
        server.stop()
