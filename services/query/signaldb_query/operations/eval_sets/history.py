"""How each case of a set did over the set's last runs."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from hashlib import sha256

import numpy as np
import pyarrow as pa

from signaldb_core.gate.policy import settings_under
from signaldb_core.models.decisions import StoredPolicy
from signaldb_core.models.eval_sets import (
    CaseHistory,
    HistoryFilter,
    HistoryRun,
    SavedFrom,
    SetHistory,
)
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.gate import Policy
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.times import to_datetime
from signaldb_core.variants import split_version
from signaldb_query.operations.context import Context
from signaldb_query.operations.decisions.policies import find_policy
from signaldb_query.operations.eval_sets.hiding import readable_cases
from signaldb_query.operations.eval_sets.outcomes import SavedOutcomes, breaks
from signaldb_query.operations.eval_sets.replays import Replayed, find_replayed
from signaldb_query.operations.eval_sets.sets import find_version
from signaldb_query.operations.runs.catalog import is_running
from signaldb_store.derived.stamps import reviews_in
from signaldb_store.derived.summaries import RunSummary
from signaldb_store.read.runs import RunFilter, StoredRun

DEFAULT_RUNS, MAX_RUNS = 20, 100
MAX_RUN_OFFSET = 10_000
# A break is looked for in this many runs before those that are shown, so many at a time.
_RUNS_SEARCHED, _SEARCHED_AT_ONCE = 200, 20

_Break = tuple[StoredRun, StoredRun] | tuple[None, None]


def slice_names(context: Context, name: str, version: str | None) -> list[str]:
    """The categories and tags by which a set's history can be narrowed."""
    cases = Replayed(context, *find_version(context, name, version))
    return sorted(
        {each.category for each in cases.outlines.values() if each.category}.union(*cases.tags.values())
    )


def set_history(
    context: Context,
    name: str,
    *,
    version: str | None = None,
    agent: str | None = None,
    runs: int = DEFAULT_RUNS,
    run_offset: int = 0,
    only: HistoryFilter = "all",
    category: str | None = None,
    search: str | None = None,
    limit: int = 50,
    offset: int = 0,
) -> SetHistory:
    """Cases keep the set's order. `category` also matches a tag, and `search` looks in case ids.

    The runs are one agent's: by default the set's own, or else that of the newest run.
    """
    stored, revision = find_version(context, name, version)
    context.catch_up()
    store, key, shown = context.store, context.dataset_key, Replayed(context, stored, revision)
    origin = SavedFrom.model_validate_json(stored.saved_from) if stored.saved_from else None
    sets = {name, origin.set} if origin else {name}
    newest = _newest_first(
        run for each in sets for run in store.runs.newest_of_each(key, RunFilter(set=each), None)
    )
    agents = list(dict.fromkeys(run.agent for run in newest if run.agent))
    agent = agent or (stored.agent if stored.agent in agents else next(iter(agents), None))
    wanted, runs = [RunFilter(agent=agent, set=each) for each in sets], min(runs, MAX_RUNS)
    run_offset = min(run_offset, MAX_RUN_OFFSET)
    reach = run_offset + runs + _RUNS_SEARCHED
    listed = _newest_first(run for each in wanted for run in store.runs.matching(key, each, reach))[
        run_offset:reach
    ]
    last, earlier = listed[:runs][::-1], listed[runs:]
    read = partial(_outcomes, context, last, find_policy(context, [agent]))
    outcomes, case_ids = read(last), list(shown.outlines)
    # A row for each run, and a column for each case.
    positions = np.full((len(last), len(case_ids)), -1)
    verdicts = np.full_like(positions, NO_VERDICT)
    for row, each in enumerate(outcomes):
        positions[row] = each.positions(case_ids)
        verdicts[row] = arrays.pick(each.verdicts, positions[row])
    chosen = [
        at
        for at in np.flatnonzero(_matching(only, verdicts, positions >= 0)).tolist()
        if (search or "").casefold() in case_ids[at].casefold()
        and (
            category is None or category in (shown.outlines[case_ids[at]].category, *shown.tags[case_ids[at]])
        )
    ]
    page = chosen[offset : offset + limit]
    cases = readable_cases(
        context, stored, store.eval_sets.cases(revision, [shown.outlines[case_ids[at]] for at in page])
    )
    broken: list[_Break] = [(None, None)] * len(page)
    for label in sorted(set(map(_label, last))):  # A weaker variant that fails a case has broken nothing.
        own = {run: each for run, each in zip(last, outcomes, strict=True) if _label(run) == label}
        before = [run for run in earlier if _label(run) == label]
        found = _breaks(read, list(own), list(own.values()), before, [case_ids[at] for at in page])
        broken = list(map(_newest, broken, found))
    summaries = store.read_model.summaries.of(
        key, [run.stamp for run in last], store.read_model.settings(key)
    )
    return SetHistory(
        name=name,
        version=revision.version,
        agent=agent,
        agents=sorted(agents),
        saved_from=origin,
        total_runs=sum(store.runs.count(key, each) for each in wanted),
        run_offset=run_offset,
        runs=list(map(_column, last, find_replayed(context, last), verdicts, summaries)),
        total_cases=len(chosen),
        offset=offset,
        returned=len(page),
        has_more=offset + len(page) < len(chosen),
        cases=[
            CaseHistory(
                case=case,
                outcomes=list(map(SavedOutcomes.outcome, outcomes, positions[:, at].tolist())),
                broke_in=broke.run_id if broke else None,
                broke_in_version=broke.version if broke else None,
                last_passed_in=passed.run_id if passed else None,
            )
            for at, case, (passed, broke) in zip(page, cases, broken, strict=True)
        ],
    )


def _newest_first(runs: Iterable[StoredRun]) -> list[StoredRun]:
    return sorted(runs, key=lambda run: (-run.started_ns, run.run_id))


def _outcomes(
    context: Context, shown: Sequence[StoredRun], policy: StoredPolicy | None, runs: Sequence[StoredRun]
) -> list[SavedOutcomes]:
    """As on Compare, all are read under the agent's policy, and by the newest direction that `shown` sent."""
    model, dataset_key = context.store.read_model, context.dataset_key
    settings, stamps = (
        model.settings(dataset_key),
        model.reviewed.runs(dataset_key, [run.stamp for run in runs]),
    )
    sent = {
        name: facts.observed.direction
        for summary in model.summaries.of(dataset_key, [run.stamp for run in shown], settings)
        for name, facts in summary.facts.items()
        if facts.observed.direction and not settings.parsed.get(name, EvaluatorSettings()).direction
    }
    common = settings_under(policy.policy if policy else Policy(), settings.with_directions(sent).parsed)

    def outcomes(results: pa.Table) -> SavedOutcomes:
        return SavedOutcomes.of(ScoredRun.alone(results, common))

    # Only the settings of a run's own evaluators bear on it.
    depends_on = {
        stamp: sha256(repr([(name, common.get(name)) for name in sorted(summary.facts)]).encode()).hexdigest()
        + f" {reviews_in(stamp)}"
        for stamp, summary in zip(stamps, model.summaries.of(dataset_key, stamps, settings), strict=True)
    }
    return model.rollups.cached(
        dataset_key,
        "outcomes",
        SavedOutcomes,
        depends_on,
        lambda own: list(map(outcomes, model.records(dataset_key).results(own))),
    )


def _matching(only: HistoryFilter, verdicts: Ints, ran: Flags) -> Flags:
    numbers = np.arange(1, len(verdicts) + 1)[:, None]
    last_pass, last_fail = (np.max(numbers * (verdicts == v), axis=0, initial=0) for v in (PASS, FAIL))
    chosen: Flags = {
        "all": last_pass >= 0,
        "failing": last_fail > last_pass,
        "changed": (last_pass > 0) & (last_fail > 0),
        "not_run": ~ran[-1:].any(axis=0),
    }[only]
    return chosen


def _newest(*found: _Break) -> _Break:
    return max(found, key=lambda each: each[1].started_ns if each[1] else -1)


def _label(run: StoredRun) -> str:
    return split_version(run.version)[1]


def _breaks(
    read: Callable[[Sequence[StoredRun]], list[SavedOutcomes]],
    shown: list[StoredRun],
    outcomes: list[SavedOutcomes],
    earlier: list[StoredRun],
    case_ids: list[str],
) -> list[_Break]:
    """For each case that is failing: the last run that passed what broke, and the next that failed it."""
    runs, (failing, found) = shown, breaks(outcomes, case_ids)
    for start in range(0, len(earlier), _SEARCHED_AT_ONCE):
        if all(pair or not is_failing for pair, is_failing in zip(found, failing, strict=True)):
            break
        more = earlier[start : start + _SEARCHED_AT_ONCE][::-1]
        runs, outcomes = more + runs, read(more) + outcomes
        _, found = breaks(outcomes, case_ids)
    return [(runs[pair[0]], runs[pair[1]]) if pair else (None, None) for pair in found]


def _column(run: StoredRun, replayed: Replayed | None, verdicts: Ints, summary: RunSummary) -> HistoryRun:
    return HistoryRun(
        run_id=run.run_id,
        agent=run.agent,
        version=run.version,
        set_version=run.set_version or (replayed.revision.version if replayed else None),
        started_at=to_datetime(run.started_ns),
        running=is_running(run) and summary.sources != ["upload"],
        passed=int((verdicts == PASS).sum()),
        failed=int((verdicts == FAIL).sum()),
    )
