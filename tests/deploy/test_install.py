"""The package as users install it: away from the checkout, with the newest dependencies that it allows."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.programs import program
from support.servers import environment

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    variables = {name: value for name, value in environment().items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_and_run_the_demo(requirement, folder):
    programs = folder / "venv" / "bin"
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(programs / "pip", "install", "--quiet", "--no-compile", requirement, cwd=folder)

    where = run(programs / "python", "-c", "import signaldb_server as s; print(s.__file__)", cwd=folder)
    assert Path(where.strip()).is_relative_to(folder)
    assert "check_refund_policy" in run(programs / "signaldb", "demo", cwd=folder)
    assert "evals" in run(programs / "signaldb-cli", "--help", cwd=folder)
    assert [path.name for path in folder.iterdir()] == ["venv"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_holds_every_file_of_every_package(wheel):
    tracked = run(program("git"), "ls-files", "cli", "libs", "migrations", "services", "web", cwd=ROOT)
    expected = {path[path.index("signaldb_") :] for path in tracked.splitlines()}
    with zipfile.ZipFile(wheel) as archive:
        assert expected - set(archive.namelist()) == set()


def test_the_installed_wheel_runs_the_demo(wheel, tmp_path):
    install_and_run_the_demo(wheel, tmp_path)


def test_an_install_from_a_git_url_runs_the_demo(tmp_path):
    commit = run(program("git"), "rev-parse", "HEAD", cwd=ROOT).strip()
    install_and_run_the_demo(f"git+{ROOT.as_uri()}@{commit}", tmp_path)
