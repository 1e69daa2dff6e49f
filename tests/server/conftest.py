import logging
import os
import signal
import sys
from dataclasses import dataclass

import pytest

from signaldb_server import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("SIGNALDB_") and not name.startswith("SIGNALDB_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture
def signaldb(monkeypatch, capfd, tmp_path, clean_environment):
    """Runs the command in this process, from `tmp_path`, on ports of the system's choosing."""
    monkeypatch.chdir(tmp_path)
    for name in ("PORT", "OTLP_HTTP_PORT", "OTLP_GRPC_PORT", "WRITER_PORT"):
        monkeypatch.setenv(f"SIGNALDB_{name}", "0")
    # As if SIGTERM had come, so that a start which should have failed ends all the same.
    monkeypatch.setattr("signaldb_server.commands.serve.catch_signals", lambda: [signal.SIGTERM])
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["signaldb", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main.main()
        return Outcome(stopped.value.code, *capfd.readouterr())

    return run
