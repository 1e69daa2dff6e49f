"""Runs the GitHub Action's own steps as a runner would, against a mock of GitHub's API on loopback."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step["id"]: step for step in ACTION["runs"]["steps"]}
SCRIPTS = sysconfig.get_path("scripts")
REPOSITORY, TOKEN, BOT = "acme/agents", "the-jobs-token", "github-actions"


class GitHub:
    """One pull request. As on GitHub, a token that may write can edit anyone's comment."""

    def __init__(self):
        self.comments, self.head, self.writable, self.requests = [], "c0ffee", True, 0
        github = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                github.requests += 1
                known = self.headers["Authorization"] == f"Bearer {TOKEN}"
                self.send_response(200 if known else 401)
                self.end_headers()
                if known:
                    self.wfile.write(json.dumps(github._answer(asked["query"], asked["variables"])).encode())

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, author, body):
        self.comments.append({"id": f"IC_{len(self.comments)}", "author": author, "body": body})

    @property
    def bodies(self):
        return [comment["body"] for comment in self.comments]

    def _answer(self, query, given):
        if not query.startswith("mutation"):
            assert (f"{given['owner']}/{given['name']}", given["number"]) == (REPOSITORY, 5)
            start = int(given["after"] or 0)
            end = start + int(re.search(r"first: (\d+)", query)[1])
            nodes = [each | {"viewerDidAuthor": each["author"] == BOT} for each in self.comments[start:end]]
            page = {"hasNextPage": end < len(self.comments), "endCursor": str(end)}
            found = {"id": "PR_5", "headRefOid": self.head, "comments": {"nodes": nodes, "pageInfo": page}}
            return {"data": {"repository": {"pullRequest": found}}}
        if not self.writable:
            return {"errors": [{"type": "FORBIDDEN", "message": "Resource not accessible by integration"}]}
        if "addComment" in query:
            assert given["id"] == "PR_5"
            self.add(BOT, given["body"])
        else:
            (comment,) = (each for each in self.comments if each["id"] == given["id"])
            comment["body"] = given["body"]
        return {"data": {}}


@dataclass
class Used:
    """What one use of the action gave. `code` is that of its first step to fail."""

    code: int
    outputs: dict
    log: str
    summary: str


class Job:
    """Each call is one use of the action. Unless `installs`, it uses this environment's CLI."""

    def __init__(self, workspace, github, *, python=sys.executable, installs=False, event=None, **variables):
        self.workspace, self.python, self.installs = workspace, python, installs
        self.temp = Path(tempfile.mkdtemp(dir=workspace))
        if not installs:
            (self.temp / "signaldb").mkdir()
            (self.temp / "signaldb/bin").symlink_to(SCRIPTS)
        (self.temp / "event").write_text(json.dumps(pull_request() if event is None else event))
        self.variables = {
            **{name: os.environ[name] for name in ("PATH", "OPENBLAS_NUM_THREADS")},
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_EVENT_PATH": str(self.temp / "event"),
            "GITHUB_OUTPUT": str(self.temp / "outputs"),
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
            "GITHUB_SERVER_URL": "https://github.example.com",
            "GITHUB_GRAPHQL_URL": github.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_WORKFLOW_REF": f"{REPOSITORY}/.github/workflows/evals.yml@refs/pull/5/merge",
            "GITHUB_JOB": "evals",
            "GITHUB_RUN_ID": "77",
            "GITHUB_RUN_ATTEMPT": "1",
        } | variables

    def __call__(self, **given):
        inputs = {name: each.get("default", "") for name, each in ACTION["inputs"].items()}
        inputs |= {"version": "2", "comment-key": "null", "github-token": TOKEN}
        inputs |= {name.replace("_", "-"): value for name, value in given.items()}
        context = {f"inputs.{name}": value for name, value in inputs.items()}
        code, log = 0, ""
        (self.temp / "summary").write_text("")
        for name, step in STEPS.items():
            condition = step.get("if", "")
            if (code and "cancelled()" not in condition) or (condition and not evaluate(condition, context)):
                continue
            if name == "python":
                context["steps.python.outputs.python-path"] = str(self.python)
            elif name != "install" or self.installs:
                ended = self._run(name, step, context)
                code, log = code or ended.returncode, log + ended.stdout + ended.stderr
        outputs = {name: evaluate(each["value"], context) for name, each in ACTION["outputs"].items()}
        return Used(code, outputs, log, (self.temp / "summary").read_text())

    def _run(self, name, step, context):
        (self.temp / "outputs").write_text("")
        ended = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            env=self.variables | {key: evaluate(value, context) for key, value in step["env"].items()},
            cwd=self.workspace,
            capture_output=True,
            text=True,
        )
        for line in (self.temp / "outputs").read_text().splitlines():
            key, value = line.split("=", 1)
            context[f"steps.{name}.outputs.{key}"] = value
        return ended


def evaluate(expression, context):
    """The little of GitHub's expression language that action.yml uses."""
    code = re.fullmatch(r"\$\{\{ (.*) \}\}", expression)[1]
    code = re.sub(r"(inputs|steps)\.[\w.-]+", lambda name: f"value({name[0]!r})", code)
    code = code.replace("||", "or").replace("&&", "and").replace("!", "not ")
    return eval(code, {"value": lambda name: context.get(name, ""), "cancelled": lambda: False})


def pull_request(commit="c0ffee", repository=REPOSITORY):
    head = {"sha": commit, "repo": repository and {"full_name": repository}}
    return {"pull_request": {"number": 5, "head": head}}
