"""Renders the Helm chart, and runs a container's own command and variables as a local process."""

import json
import random
import subprocess
import sys
from pathlib import Path

import yaml

from support.programs import program
from support.servers import environment

DEPLOY = Path(__file__).parents[2] / "deploy"
IMAGE = {"image": {"repository": "registry.example.com/signaldb"}}
SECRETS = {name: {"name": "signaldb"} for name in ("databaseUrl", "clusterKey", "adminKey")}
POSTGRES = {"mode": "postgres", "secrets": SECRETS}
PRIVATE_CA = POSTGRES | {"secrets": SECRETS | {"databaseCa": {"name": "authority", "key": "root.pem"}}}


def helm(verb, values, *arguments):
    command = [program("helm"), verb, *arguments, DEPLOY / "helm", "--namespace", "evals", "--values", "-"]
    return subprocess.run(command, input=json.dumps(IMAGE | values), capture_output=True, text=True)


def render(values):
    done = helm("template", values, "evals")
    assert done.returncode == 0, done.stderr
    return [manifest for manifest in yaml.safe_load_all(done.stdout) if manifest]


def of_kind(manifests, *kinds):
    return [manifest for manifest in manifests if manifest["kind"] in kinds]


def workloads(manifests):
    return of_kind(manifests, "Job", "StatefulSet", "Deployment")


def selects(selector, labels):
    return selector.items() <= labels.items()


def addresses():
    """Loopback addresses, one for each container, so that each can keep its ports."""
    network = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
    return [f"{network}.{number}" for number in range(2, 12)]


class Container:
    """Only its address and the places of its mounts differ from what an engine would start."""

    def __init__(self, command, variables, address, mounts, log_path):
        for name, value in variables.items():
            for inside, outside in mounts.items():
                if Path(value).is_relative_to(inside):
                    variables = variables | {name: str(outside / Path(value).relative_to(inside))}
        if "SIGNALDB_HOST" in variables:
            assert variables["SIGNALDB_HOST"] == "0.0.0.0"
            variables = variables | {"SIGNALDB_HOST": address}
        self.address, self.log_path = address, log_path
        # Nothing may be written here: in a container it is read-only.
        self.root = log_path.with_suffix(".root")
        self.root.mkdir(exist_ok=True)
        # The image has none of this machine's settings for libpq or OpenSSL.
        inherited = {k: v for k, v in environment().items() if not k.startswith(("PG", "SSL_CERT_"))}
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name(command[0]), *command[1:]],
                env=inherited | variables | {"HOME": str(self.root)},
                cwd=self.root,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.log_path.read_text()

    def finish(self):
        assert self.process.wait(120) == 0, self.log
        assert list(self.root.iterdir()) == []

    def stop(self):
        self.process.terminate()
        self.finish()
