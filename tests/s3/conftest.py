"""A real S3 server, SeaweedFS, on loopback. The settings keep the AWS SDK from looking anywhere else."""

import json
import os
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from pyarrow import fs

from cli.conftest import bare_cli, engine  # noqa: F401
from server.conftest import clean_environment, signaldb  # noqa: F401
from support.programs import program

ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key-of-some-length"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture(scope="session")
def s3_server():
    """A file system on it, which may create buckets."""
    weed, ports = program("weed"), dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in list(os.environ):
            if name.startswith("AWS_") or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(name, value)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # Short, for its sockets.
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        settings = {
            **ports,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": folder,
            "master.telemetry": "false",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": folder / "s3.sock",
            "filer.localSocket": folder / "filer.sock",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 200,
            "volume.minFreeSpace": "100MiB",
        }
        log = stack.enter_context((folder / "log").open("w"))
        flags = (f"-{name}={value}" for name, value in settings.items())
        server = subprocess.Popen([weed, "server", *flags], cwd=folder, stdout=log, stderr=log)
        stack.callback(server.wait)
        stack.callback(server.kill)
        files = fs.S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            endpoint_override=os.environ["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )
        deadline = time.monotonic() + 120
        while not _takes_writes(files):
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.5)
        yield files


def _takes_writes(files):
    try:
        files.create_dir("bucket")
        with files.open_output_stream("bucket/ready") as stream:
            stream.write(b"ready")
    except OSError:
        return False
    return True


@pytest.fixture
def prefix(s3_server, tmp_path, monkeypatch):
    """A place of the test's own, as BUCKET/PREFIX."""
    monkeypatch.chdir(tmp_path)
    return f"bucket/{uuid.uuid4().hex}"
