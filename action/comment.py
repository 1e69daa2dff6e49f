"""Keeps the gate's report in one comment on the pull request.

It uses only the standard library, so that it can also report that signaldb-cli failed to install.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

MAX_PAGES = 100  # Of 100 comments each.
TIMEOUT_SECONDS = 20

# GraphQL says which comments are the token's own. Over REST an app's token cannot ask who it is.
_FIND = """
query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      id
      headRefOid
      comments(first: 100, after: $after) {
        nodes { id body viewerDidAuthor }
        pageInfo { hasNextPage endCursor }
      }
    }
  }
}"""
_ADD = (
    "mutation($id: ID!, $body: String!) { addComment(input: {subjectId: $id, body: $body}) { __typename } }"
)
_UPDATE = (
    "mutation($id: ID!, $body: String!) { updateIssueComment(input: {id: $id, body: $body}) { __typename } }"
)
_UNFINISHED = "The gate did not run to its end. The job's log says why."


class Marks(NamedTuple):
    """The hidden first and last lines by which a gate knows its comment."""

    first: str
    last: str


class NotPosted(Exception):
    """The comment could not be written, for the reason given."""


class NotAllowed(NotPosted):
    """The token may not read or write the pull request's comments."""


def claim_marks(env: Mapping[str, str]) -> Marks:
    """Return marks that this gate gets on every push, and that no other gate gets."""
    workflow = env["GITHUB_WORKFLOW_REF"].partition("@")[0]
    # Not the report's own agent and set: an error has neither, and must still replace a pass.
    gate = json.dumps([workflow, env["GITHUB_JOB"], env["AGENT"], env["SET"], env["COMMENT_KEY"]])
    key = hashlib.sha256(gate.encode()).hexdigest()[:16]
    # A job's gates that look alike are numbered, or a pass could hide the failure before it.
    counter = Path(env["RUNNER_TEMP"], f"signaldb-comment-{key}")
    turn = int(counter.read_text()) + 1 if counter.exists() else 1
    counter.write_text(str(turn))
    return Marks(f"<!-- signaldb-gate {key} {turn} -->", f"<!-- /signaldb-gate {key} {turn} -->")


def write_body(env: Mapping[str, str], commit: str, marks: Marks) -> str:
    report = Path(env["REPORTS"], "gate.md")
    saved = bool(env["REPORTS"]) and report.exists()
    text = (
        report.read_text("utf-8") if saved else f"## 🚫 Eval gate: error\n\n{env['REFUSAL'] or _UNFINISHED}"
    )
    log = f"{env['GITHUB_SERVER_URL']}/{env['GITHUB_REPOSITORY']}/actions/runs/{env['GITHUB_RUN_ID']}"
    first, last = marks
    body = f"{first}\n{text.strip()}\n\n<sub>For commit {commit}, by [this run]({log}).</sub>\n\n{last}"
    if saved:
        # A later step may post the file over this comment, which has to stay marked.
        report.write_text(f"{body}\n", "utf-8")
    return body


def ask(env: Mapping[str, str], query: str, **variables: object) -> Any:
    request = Request(
        env["GITHUB_GRAPHQL_URL"],
        json.dumps({"query": query, "variables": variables}).encode(),
        {"Content-Type": "application/json"},
    )
    request.add_unredirected_header("Authorization", f"Bearer {env['TOKEN'].strip()}")
    try:
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            answer = json.load(response)
    except HTTPError as error:
        raise NotPosted(f"GitHub answered {error.code}") from None
    except (OSError, HTTPException, json.JSONDecodeError) as error:
        raise NotPosted(f"GitHub gave no usable answer: {error}") from None
    if errors := answer.get("errors"):
        kind = NotAllowed if errors[0].get("type") == "FORBIDDEN" else NotPosted
        raise kind(f"GitHub said: {errors[0].get('message')}")
    return answer["data"]


def post(env: Mapping[str, str], number: int, commit: str, marks: Marks, body: str) -> None:
    owner, name = env["GITHUB_REPOSITORY"].split("/")
    after = None
    for _ in range(MAX_PAGES):
        found = ask(env, _FIND, owner=owner, name=name, number=number, after=after)
        pull_request = found["repository"]["pullRequest"]
        if pull_request["headRefOid"] != commit:
            annotate("notice", "The pull request has a newer commit, so this run leaves the comment alone.")
            return
        for comment in filter(None, pull_request["comments"]["nodes"]):
            # All workflows share one author. With both marks, a comment that only includes ours is not ours.
            text = comment["body"].strip()
            if comment["viewerDidAuthor"] and text.startswith(marks.first) and text.endswith(marks.last):
                ask(env, _UPDATE, id=comment["id"], body=body)
                return
        page = pull_request["comments"]["pageInfo"]
        if not page["hasNextPage"]:
            ask(env, _ADD, id=pull_request["id"], body=body)
            return
        after = page["endCursor"]
    raise NotPosted(f"the pull request has over {MAX_PAGES * 100:,} comments")


def annotate(level: str, message: str) -> None:
    print(f"::{level}::{' '.join(message.replace('%', '%25').split())}")


def main(env: Mapping[str, str]) -> None:
    pull_request = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes()).get("pull_request")
    if not pull_request or env["DECISION"] == "none":
        return
    head, marks = pull_request["head"], claim_marks(env)
    instead = "The job's summary has the report, and the gate's result stands."
    try:
        post(env, pull_request["number"], head["sha"], marks, write_body(env, head["sha"], marks))
    except NotAllowed:
        # The repository is null once a fork has been deleted.
        if (head["repo"] or {}).get("full_name") != env["GITHUB_REPOSITORY"]:
            annotate("notice", f"No comment: a pull request from a fork has a read-only token. {instead}")
        else:
            remedy = "give the job `pull-requests: write`, or set `comment: false`"
            annotate("warning", f"No comment: the token may not write one, so {remedy}. {instead}")
    except NotPosted as error:
        annotate("warning", f"No comment: {error}. {instead}")


if __name__ == "__main__":
    main(os.environ)
