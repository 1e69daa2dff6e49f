"""Finds the run of a git commit, for `@merge-base`."""

from collections.abc import Sequence

from signaldb_core.errors import BadData
from signaldb_core.models.decisions import SHORTEST_COMMIT, CommitRun
from signaldb_core.variants import split_version
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context
from signaldb_query.operations.runs.catalog import describe_all
from signaldb_store.read.runs import RunFilter

_RUNS_READ, _RUNS_TRIED = 10_000, 10


def find_run_of(
    context: Context, commits: Sequence[str], *, agent: str | None, set: str | None, like: str | None = None
) -> CommitRun:
    """Of the first commit that has whole runs, the newest finished one, or else the newest.

    Those with the parameters of the version `like` come before those with none.
    """
    context = context.for_gate()
    context.catch_up(DECISION_WAIT_SECONDS)
    place: dict[str, tuple[int, bool]] = {}
    label = split_version(like)[1]
    for at, commit in enumerate(commits):
        for length in range(SHORTEST_COMMIT, len(commit) + 1):
            place.setdefault(commit[:length] + label, (at, False))
            place.setdefault(commit[:length], (at, True))
    wanted = RunFilter(agent=agent, set=set, versions=tuple(place))
    if not (found := context.store.runs.matching(context.dataset_key, wanted, _RUNS_READ)):
        return CommitRun(commit=None, run=None)
    best = min(place[run.version or ""] for run in found)
    first, own = best[0], [run for run in found if place[run.version or ""] == best]
    if len({(run.agent, run.set) for run in own}) > 1:
        raise BadData(
            f"the commit {commits[first][:12]} has runs of several agents or sets: name the agent and the set"
        )
    described = describe_all(context, own[:_RUNS_TRIED])
    return CommitRun(
        commit=commits[first], run=next((run for run in described if run.finished), described[0])
    )
