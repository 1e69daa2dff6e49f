"""Pinned releases of real harnesses, each installed once into the user's cache."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.programs import missing

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "signaldb-ci" / "harnesses"
SCENARIOS = Path(__file__).parents[1] / "real_harnesses" / "scenarios"


def run(*command, codes=(0,), **options):
    ended = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert ended.returncode in codes, ended.stdout + ended.stderr
    return ended


@contextmanager
def _folder(pins):
    """The folder for these pins, and whether it is still to be filled."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = CACHE / "+".join(pins)
    with (CACHE / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        empty = not (folder / "installed").exists()
        if empty:
            shutil.rmtree(folder, ignore_errors=True)
        yield folder, empty
        (folder / "installed").touch()


def python_with(*pins):
    """The `bin` folder of a virtual environment that has these packages."""
    with _folder([pin.replace("==", "-") for pin in pins]) as (folder, empty):
        if empty:
            run(sys.executable, "-m", "venv", folder)
            run(folder / "bin/pip", "install", "--quiet", "--no-compile", *pins)
    return folder / "bin"


def nodes():
    """Each release of Node.js on PATH, by its version."""
    found = filter(None, (shutil.which("node", path=folder) for folder in os.get_exec_path()))
    versions = {
        tuple(map(int, run(node, "--version").stdout.strip().lstrip("v").split("."))): Path(node)
        for node in found
    }
    return versions or missing("node is not on PATH: install it, as .ci/install does")


def npm_program(name, version, least_node):
    """The command that runs an npm package's program."""
    node, modules = npm_package(name, version, least_node)
    return [node, modules / ".bin" / name]


def npm_package(name, version, least_node):
    """Node.js, and the `node_modules` folder that holds the package."""
    newest, node = max(nodes().items())
    if newest < least_node:
        missing(f"{name} needs a newer Node.js on PATH: install it, as .ci/install does")
    with _folder([f"{name}-{version}"]) as (folder, empty):
        if empty:
            quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            env = os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
            run("npm", "install", "--prefix", folder, *quiet, f"{name}@{version}", env=env)
    return node, folder / "node_modules"


def scenario(name, folder):
    """Copies a scenario there, and gives the options that run a harness on it without our environment."""
    shutil.copytree(SCENARIOS / name, folder, dirs_exist_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"

    def options(version, **env):
        return {"cwd": folder, "env": {"HOME": str(folder), "PATH": path, "VERSION": version, **env}}

    return options
