"""Finds the run that an id, `latest:VERSION`, `@pinned` or `@previous` names."""

import time
from dataclasses import dataclass, replace

from signaldb_core.compare.warnings import still_waiting
from signaldb_core.errors import BadData, NotFound
from signaldb_core.times import parse_window
from signaldb_core.variants import split_version
from signaldb_query.operations.context import Context
from signaldb_store.read.runs import RunFilter, StoredRun

DEFAULT_START = "now-30d"


@dataclass(frozen=True, slots=True, kw_only=True)
class Lookup:
    """Narrows the references that are not ids. The time range applies to `latest:` alone."""

    agent: str | None = None
    set: str | None = None
    start: str = DEFAULT_START
    end: str = "now"


ANYWHERE = Lookup()


def find_by_id(context: Context, run_id: str) -> StoredRun:
    run_id = run_id.removeprefix("id:")
    if (run := context.store.runs.get(context.dataset_key, run_id)) is None:
        if waiting := context.store.waiting.by_run(context.dataset_key).get(run_id):
            raise NotFound(still_waiting(run_id, waiting))
        raise NotFound(f"there is no run {run_id[:256]!r} in the dataset {context.principal.dataset_id}")
    return run


def find_pair(context: Context, baseline: str, candidate: str, lookup: Lookup) -> tuple[StoredRun, StoredRun]:
    """The side that depends less on the other is found first, and lends it its agent and set."""
    if _dependence(candidate) < _dependence(baseline):
        after = find(context, candidate, lookup)
        before = find(context, baseline, lookup, after)
    else:
        before = find(context, baseline, lookup)
        after = find(context, candidate, lookup, before)
    if before.run == after.run:
        raise BadData(f"the baseline and the candidate are the same run, {before.run_id!r}")
    return before, after


def _dependence(reference: str) -> int:
    return {"@previous": 3, "@pinned": 2}.get(reference, int(reference.startswith("latest:")))


def find(context: Context, reference: str, lookup: Lookup, other: StoredRun | None = None) -> StoredRun:
    runs, dataset_key = context.store.runs, context.dataset_key
    window = parse_window(lookup.start, lookup.end, time.time_ns())
    label = split_version(other.version)[1] if other else ""
    if reference == "@previous":
        if other is None:
            raise BadData("@previous is the run before the other side, so that side must name a run")
        if (run_id := runs.previous_ids(dataset_key, [other]).get(other.run_id)) is None:
            whose = _described(ANYWHERE, other) + f" with the parameters {label}" * bool(label)
            raise NotFound(f"no run{whose} started before {other.run_id!r}")
        return find_by_id(context, f"id:{run_id}")
    if reference.partition(":")[0] == "@merge-base":
        raise BadData(
            "@merge-base needs git, so it is only a baseline for the CLI's `evals gate`, `evals compare` and"
            " `--compare-to`: here, use `latest:COMMIT`"
        )
    if reference == "@pinned":
        found = runs.newest_of_each(
            dataset_key, RunFilter(agent=lookup.agent, set=lookup.set, pinned=True), other
        )
        missing = f"no run{_described(lookup, other)} is pinned: pin one with `signaldb-cli evals pin RUN`"
    elif reference.startswith("latest:"):
        version = reference.removeprefix("latest:")
        wanted = RunFilter(
            agent=lookup.agent, set=lookup.set, version=version, window=window, other_than=other
        )
        found = runs.newest_of_each(dataset_key, wanted, other)
        if not found and label:
            found = runs.newest_of_each(dataset_key, replace(wanted, version=version + label), other)
        missing = (
            f"no {'other ' * bool(other)}run{_described(lookup, other)} has the version {version[:256]!r}"
            f" between {lookup.start} and {lookup.end}"
        )
    else:
        return find_by_id(context, reference)
    if not found:
        raise NotFound(missing)
    if found[1:]:
        choices = "; ".join(f"{run.agent or 'no agent'} on {run.set or 'no set'}" for run in found[:5])
        raise BadData(f"{reference} fits several agents or sets ({choices}): name the agent and the set")
    return found[0]


def _described(lookup: Lookup, other: StoredRun | None) -> str:
    agent, eval_set = lookup.agent or (other and other.agent), lookup.set or (other and other.set)
    return (f" of {agent!r}" if agent else "") + (f" on the set {eval_set!r}" if eval_set else "")
