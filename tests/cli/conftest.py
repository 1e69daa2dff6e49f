import functools
import json
import os
from dataclasses import dataclass

import pytest

from signaldb_cli import main

# Setting the commands up takes longer than most of them take to run.
_commands = functools.cache(main.root)


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def words(self):
        """The output without its alignment."""
        assert self.code == 0, self.err
        return "\n".join(" ".join(line.split()) for line in self.out.splitlines())


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture
def bare_cli(capsys, monkeypatch):
    """Runs a command line in this process, with no settings in the environment."""
    for name in list(os.environ):
        if name.startswith("SIGNALDB_") or name in ("FORCE_COLOR", "TTY_COMPATIBLE", "GITHUB_STEP_SUMMARY"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(main, "root", _commands)

    def call(*args):
        capsys.readouterr()
        return Ended(main.run([str(arg) for arg in args]), *capsys.readouterr())

    return call


@pytest.fixture
def cli(bare_cli, tenant, monkeypatch):
    for name, value in tenant.env.items():
        monkeypatch.setenv(name, value)
    return bare_cli


@pytest.fixture
def upload(cli, tmp_path):
    def call(rows, *args, version="2"):
        file = tmp_path / "results.jsonl"
        file.write_text("\n".join(map(json.dumps, rows)))
        return cli(
            "evals", "upload", file, "--agent", "triage", "--set", "golden", "--version", version, *args
        )

    return call
