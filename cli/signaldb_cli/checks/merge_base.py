"""`@merge-base`: the run of the commit at which this branch left its base. Only git knows which that is."""

import os
import subprocess
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from signaldb_core.errors import BadData, NotFound
from signaldb_core.variants import split_version

if TYPE_CHECKING:
    from signaldb_client import Client
    from signaldb_core.models.runs import Run

NAME = "@merge-base"

# Where GitHub and GitLab name the branch that a change is to be merged into.
_TARGET_VARIABLES = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
_USUAL_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")
_GIT_SECONDS = 60


def is_merge_base(reference: object) -> bool:
    return isinstance(reference, str) and reference.partition(":")[0] == NAME


@dataclass(frozen=True, slots=True)
class MergeBase:
    """The base branch, and in `commits` the merge base and then its nearest ancestors."""

    branch: str
    commits: list[str]

    @classmethod
    def ask_git(cls, reference: str) -> Self:
        """`reference` may name the base branch after a colon."""
        from signaldb_core.models.decisions import MAX_COMMITS

        if _git("rev-parse", "--is-shallow-repository") == "true":
            raise BadData(
                f"{NAME} needs the branch's history, and this clone is shallow: run `git fetch --unshallow`,"
                " or set `fetch-depth: 0` on GitHub or `GIT_DEPTH: 0` on GitLab"
            )
        branch = _base_branch(reference)
        if not (commit := _git("merge-base", "HEAD", branch)):
            raise BadData(f"{NAME} does not exist: HEAD and {branch} have no commit in common")
        listed = _git("rev-list", "--first-parent", f"--max-count={MAX_COMMITS}", commit, "--")
        return cls(branch, listed.split())

    def run(self, client: "Client", agent: str | None, set: str | None, version: str | None) -> "Run":
        """The merge base's run, for a candidate of this agent, set and version.

        An ancestor's run is only suggested: the commits in between may have fixed or broken cases.
        """
        from signaldb_core.models.decisions import SHORTEST_COMMIT

        base = f"{self.commits[0][:12]}, where this branch left {self.branch}"
        commit, label = split_version(version)
        if len(commit) >= SHORTEST_COMMIT and self.commits[0].startswith(commit):
            raise NotFound(
                f"{NAME} is the candidate's own commit, {self.commits[0][:12]}, which is on {self.branch}:"
                " there, compare with @pinned or @previous"
            )
        found = client.run_of_commits(self.commits, agent=agent, set=set, like=label or None)
        whose = (f" of {agent!r}" if agent else "") + (f" on the set {set!r}" if set else "")
        missing = f"no whole run{whose} has as its version the commit {base}"
        if found.commit is None or found.run is None:
            raise NotFound(f"{missing}: store a run for each commit of that branch, with --version COMMIT")
        if behind := self.commits.index(found.commit):
            raise NotFound(
                f"{missing}. The nearest is {found.run.run_id!r}, {behind} commit{'s' * (behind > 1)} before"
                f" it ({found.commit[:12]}): wait for the commit's own run, or name that one as the baseline"
            )
        if not found.run.finished:
            raise NotFound(f"{found.run.run_id!r}, the run of {base}, is still running: wait, or close it")
        return found.run


def _base_branch(reference: str) -> str:
    _, colon, given = reference.partition(":")
    if colon and (not given.strip() or given.startswith("-")):
        raise BadData(f"{reference!r} names no branch: write one like {NAME}:main")
    named = given or next(filter(None, map(os.environ.get, _TARGET_VARIABLES)), None)
    # The remote's first, as a local branch may be long out of date.
    for branch in (f"origin/{named}", named) if named else _USUAL_BASES:
        if _git("rev-parse", "--verify", "--quiet", f"{branch}^{{commit}}"):
            return branch
    if named:
        raise BadData(
            f"{NAME} needs the branch {named}, which this clone lacks: run `git fetch origin {named}`"
        )
    raise BadData(f"{NAME} finds no main or master branch here: name the base, as in {NAME}:develop")


def _git(*arguments: str) -> str:
    """Empty where git answers no, which it does by exiting 1."""
    try:
        done = subprocess.run(
            ["git", *arguments], capture_output=True, text=True, errors="replace", timeout=_GIT_SECONDS
        )
    except FileNotFoundError:
        raise BadData(f"{NAME} needs git, which is not installed") from None
    except subprocess.TimeoutExpired:
        raise BadData(f"{NAME} asked git, which gave no answer in {_GIT_SECONDS} seconds") from None
    if done.returncode not in (0, 1):
        said = next(iter(done.stderr.strip().splitlines()), f"exit {done.returncode}")
        raise BadData(f"{NAME} needs the branch's git checkout, and git says: {said}")
    return done.stdout.strip()
