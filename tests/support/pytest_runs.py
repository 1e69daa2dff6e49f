"""Sessions of pytest with our plugin, on test files in the current folder."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from support.harness import rows_in

FLAGS = ("-p", "signaldb_cli.pytest_plugin", "--disable-plugin-autoload", "-q", "--tb=line")


def write_tests(text, name="test_agent.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("import os, pytest\n" + dedent(text))


def in_this_process(*args):
    """The exit code. What the session imports from its folder is forgotten afterwards."""
    path, before, folder = list(sys.path), set(sys.modules), str(Path.cwd())
    try:
        return pytest.main(
            [*FLAGS, "--assert=plain", "--capture=sys", "-p", "no:faulthandler", *map(str, args)]
        )
    finally:
        sys.path[:] = path
        for name in sys.modules.keys() - before:
            if (getattr(sys.modules[name], "__file__", None) or "").startswith(folder):
                del sys.modules[name]


def in_another_process(*args, **variables):
    command = [sys.executable, "-m", "pytest", *FLAGS, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=300)


def outcomes(file="r.jsonl"):
    """By test, what each of its results says."""
    found = {}
    for row in rows_in(file):
        said = "error" if "error" in row else row.get("verdict") or row.get("label") or row.get("score")
        found.setdefault(row["case_id"].partition("::")[2], []).append(
            f"{row['name']} {said}" if "name" in row else f"crash: {row['task_error']}"
        )
    return found
