"""Both distributions as users install them: away from the checkout, and with no pins."""

import json
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.files import SAMPLES, jsonl
from support.github import GitHub, Job
from support.live_traffic import span_row
from support.mock_server import MockServer, chat
from support.programs import program
from support.scored import scores
from support.servers import environment

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
WHOLE = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LIGHT = tomllib.loads((ROOT / "cli/pyproject.toml").read_text())["project"]
RUN = ("--agent", "triage", "--set", "golden", "--version", "1")
EXTRA = "install signaldb-evals-cli[local]"
# Prints what is missing. Commands import late, so `--help` would not show it.
IMPORT_THE_CLIENT_SIDE = """
import importlib, pkgutil
for top in ("signaldb_cli", "signaldb_client", "signaldb_harness"):
    for module in pkgutil.walk_packages(importlib.import_module(top).__path__, f"{top}."):
        try:
            module.name.endswith("__main__") or importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            print(error.name)
"""


@pytest.fixture
def engine():
    return "duckdb"


def run(*command, cwd):
    variables = {name: value for name, value in environment().items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_and_run_the_demo(requirement, folder):
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(folder / "venv/bin/pip", "install", "--quiet", "--no-compile", requirement, cwd=folder)
    run_the_demo(folder)


def run_the_demo(folder):
    programs = folder / "venv" / "bin"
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
    expected = {path[path.index("signaldb_") :] for path in tracked.splitlines() if "signaldb_" in path}
    with zipfile.ZipFile(wheel) as archive:
        assert expected - set(archive.namelist()) == set()


def test_the_installed_wheel_runs_the_demo(wheel, tmp_path):
    install_and_run_the_demo(wheel, tmp_path)
    check_the_pytest_plugin(tmp_path)


def test_an_install_from_a_git_url_runs_the_demo(tmp_path):
    commit = run(program("git"), "rev-parse", "HEAD", cwd=ROOT).strip()
    install_and_run_the_demo(f"git+{ROOT.as_uri()}@{commit}", tmp_path)


def install(folder, *requirements):
    """An environment without pip, so that all that it holds was asked for. Returns its site-packages."""
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    run(sys.executable, "-m", "pip", "--python", "venv", "install", "--quiet", *requirements, cwd=folder)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    return packages


def test_the_wheel_runs_the_demo_at_its_lower_bounds(wheel, tmp_path):
    packages = install(tmp_path, "uv")
    # Only what uv is asked for is direct, and a wheel's own dependencies are not.
    lowest = ("--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml")
    run(tmp_path / "venv/bin/uv", "pip", "install", "--python", "venv", *lowest, wheel, cwd=tmp_path)

    for requirement in map(Requirement, WHOLE["dependencies"]):
        (bound,) = requirement.specifier
        (installed,) = distributions(name=requirement.name, path=[str(packages)])
        assert f"{installed.version}.".startswith(f"{bound.version}."), requirement
    run_the_demo(tmp_path)


def cli_in(folder, tenant):
    def cli(*words, code=0):
        done = subprocess.run(
            [folder / "venv/bin/signaldb-cli", *words],
            cwd=folder,
            env=tenant.env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr * (code == 2)

    return cli


def too_many_rows(folder):
    rows = (f"c{n // 10},e{n % 10},1\n" for n in range(100_001))
    (folder / "large.csv").write_text("case_id,name,score\n" + "".join(rows))
    return "large.csv"


def talk_to_a_server(cli, folder):
    for name in ("inspect/baseline.eval", "promptfoo/candidate.json", "pytest/candidate.xml"):
        assert json.loads(cli("evals", "upload", SAMPLES / name, *RUN, "--run-id", name, "--json"))["rows"]
    (folder / "good").write_bytes(jsonl(*scores([1] * 20)))
    (folder / "bad").write_bytes(jsonl(*scores([0] * 10 + [1] * 10)))
    cli("evals", "upload", "good", *RUN, "--run-id", "old")
    gate = ("--compare-to", "old", "--gate", "--markdown", "gate.md", "--junit", "gate.xml")
    cli("evals", "upload", "bad", *RUN, "--run-id", "new", *gate, code=1)
    assert "Eval gate: fail" in (folder / "gate.md").read_text()

    (folder / "swe.json").write_text('{"resolved": ["a"], "no_logs": [], "no_generation": []}')
    (folder / "ids.txt").write_text("a\nb\n")
    swe = ("swe.json", "--instance-ids", "ids.txt", "--dry-run", "--json")
    assert json.loads(cli("evals", "upload", *swe, *RUN))["rows"] == 2
    (folder / "cases.jsonl").write_text('{"id": "a", "input": "hello"}')
    cli("admin", "eval-sets", "create", "mine", "--file", "cases.jsonl", "--agent", "triage")
    assert "hello" in cli("eval-sets", "export", "mine")
    for words in ("compare old new", "runs", "cases new", "export new", "pin old", "agents"):
        assert cli("evals", *words.split())
    assert cli("whoami") and cli("processors", "list") and cli("webhooks", "list")
    assert cli("evals", "export", "--production", "--format", "csv")


def check_the_light_install(requirement, folder, tenant):
    packages = install(folder, requirement)
    assert len(list(packages.glob("*.dist-info"))) <= 25
    assert sum(file.stat().st_size for file in packages.rglob("*")) <= 60e6
    talk_to_a_server(cli := cli_in(folder, tenant), folder)

    assert EXTRA in cli("evals", "gate", "good", "bad", code=2)
    assert EXTRA in cli("evals", "run", "cases.jsonl", "--task", "agent.py:answer", code=2)
    assert EXTRA in cli("evals", "upload", too_many_rows(folder), *RUN, code=2)
    assert EXTRA in cli("evals", "score", "--checks", '{"regex": "T"}', code=2)
    assert EXTRA in cli("evals", "live", "--base-url", tenant.server.api_url, code=2)
    assert "pip install mcp" in cli("mcp", code=2)
    assert "pip install grpcio" in cli("doctor", "--otlp-grpc", tenant.server.api_url, code=2)


@pytest.fixture(scope="module")
def light_wheel(tmp_path_factory):
    """Built from the sdist, which must therefore hold all that a wheel needs."""
    folder = tmp_path_factory.mktemp("light")
    install(folder, "build")
    run(folder / "venv/bin/python", "-m", "build", "--outdir", folder, ROOT / "cli", cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def test_the_light_wheel_holds_the_client_side_and_no_more(light_wheel, wheel):
    folders = ("cli/signaldb_cli", "libs/signaldb_client", "libs/signaldb_core", "libs/signaldb_harness")
    tracked = run(program("git"), "ls-files", *folders, cwd=ROOT).splitlines()
    with zipfile.ZipFile(light_wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == {path.partition("/")[2] for path in tracked} | {"signaldb_cli/LICENSE"}
    assert light_wheel.name.split("-")[1] == wheel.name.split("-")[1]


def test_the_light_wheel_is_small_and_gates_on_a_server(light_wheel, tmp_path, tenant):
    check_the_light_install(light_wheel, tmp_path, tenant)


def test_a_light_install_from_a_git_url_is_small_and_gates_on_a_server(tmp_path, tenant):
    commit = run(program("git"), "rev-parse", "HEAD", cwd=ROOT).strip()
    check_the_light_install(f"git+{ROOT.as_uri()}@{commit}#subdirectory=cli", tmp_path, tenant)


@pytest.mark.parametrize("lowest", [False, True])
def test_the_local_extra_gates_files_and_runs_the_harness(light_wheel, tmp_path, tenant, lowest):
    bounds = [*LIGHT["dependencies"], *LIGHT["optional-dependencies"]["local"]] if lowest else []
    pins = [each.replace(">=", "==") for each in bounds]
    packages = install(tmp_path, "--no-compile", f"{light_wheel}[local]", *pins)
    unwanted = {"signaldb_query", "duckdb", "psycopg", "sqlalchemy", "fastapi", "grpc", "openai", "mcp"}
    assert not unwanted & {path.name for path in packages.iterdir()}
    talk_to_a_server(cli := cli_in(tmp_path, tenant), tmp_path)

    cli("evals", "gate", "good", "bad", code=1)
    cli("evals", "gate", "old", "bad", code=1)
    assert cli("evals", "compare", SAMPLES / "inspect/baseline.eval", SAMPLES / "inspect/candidate.json")
    large = cli("evals", "upload", too_many_rows(tmp_path), *RUN, "--run-id", "large", "--json")
    assert json.loads(large)["rows"] == 100_001
    (tmp_path / "agent.py").write_text("def answer(case):\n    return case.input\n")
    (tmp_path / "cases.jsonl").write_text('{"id": "a", "input": "hi", "expected": {"exact": "hi"}}')
    harness = ("evals", "run", "cases.jsonl", *RUN)
    cli(*harness, "--task", "agent.py:answer", "--run-id", "ran", "--otlp-url", tenant.server.otlp_http_url)
    assert tenant.get("/evals/run", id="ran")["pass_rate"] == 1
    assert "pip install openai" in cli(*harness, "--model", "m", "--base-url", tenant.server.api_url, code=2)
    tenant.put(spans=[span_row(1)])
    assert "Scored 1 trace." in cli("evals", "score", "--checks", '{"regex": "T"}', "--settle", "0")
    with MockServer(chat("Paris")) as model:
        assert "passed 1 of 3" in cli("evals", "live", "--base-url", model.url, "--model", "m")
    assert run(tmp_path / "venv/bin/python", "-c", IMPORT_THE_CLIENT_SIDE, cwd=tmp_path).split() == [
        "mcp",
        "pytest",
    ]
    check_the_pytest_plugin(tmp_path)


def check_the_pytest_plugin(folder):
    """pytest finds it by itself."""
    install(folder, "--no-compile", "pytest")
    (folder / "test_agent.py").write_text(
        "import pytest\n@pytest.mark.parametrize('n', range(9))\ndef test_it(evals, n): evals.score('n', 1)"
    )
    for flag in ("--signaldb-out", "--signaldb-gate"):
        said = run(folder / "venv/bin/pytest", "test_agent.py", flag, "base.jsonl", cwd=folder)
    assert "Gate: PASS" in said


def test_the_action_adds_the_extra_only_for_a_file_that_needs_it(tmp_path, tenant):
    (tmp_path / "small.jsonl").write_bytes(jsonl(*scores([1] * 20)))
    given = {"url": tenant.server.api_url, "api_key": tenant.key, "baseline": "", "agent": "a", "set": "s"}
    with GitHub() as github:
        job = Job(tmp_path, github, installs=True, event={}, **environment())
        for results, has_arrow in (("small.jsonl", False), (too_many_rows(tmp_path), True)):
            used = job(results=results, run_id=results, **given)
            assert used.code == 0, used.log
            assert any(job.temp.glob("signaldb/lib/*/site-packages/pyarrow")) == has_arrow
    assert tenant.get("/evals/run", id="large.csv")["results"] == 100_001
