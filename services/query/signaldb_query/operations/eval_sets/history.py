"""How each case of a set did over the set's last runs."""

from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256

import numpy as np
import pyarrow as pa

from signaldb_core.models.eval_sets import CaseHistory, CaseOutcome, HistoryFilter, HistoryRun, SetHistory
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS, VERDICT_NAMES
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.times import to_datetime
from signaldb_query.operations.context import Context
from signaldb_query.operations.eval_sets.replays import Replayed, find_replayed
from signaldb_query.operations.eval_sets.sets import find_version
from signaldb_query.operations.runs.catalog import is_running
from signaldb_store.derived.rollups import Rollup
from signaldb_store.read.runs import RunFilter, StoredRun

DEFAULT_RUNS, MAX_RUNS = 20, 100


class _Outcomes(Rollup):
    """One run's cases, as columns."""

    case_ids: list[str]
    evaluators: list[int]
    passed: list[int]
    failed: list[int]
    crashed: list[bool]

    @cached_property
    def verdicts(self) -> Ints:
        failing = (np.array(self.failed) > 0) | np.array(self.crashed, np.bool_)
        return np.select([failing, np.array(self.passed) > 0], [FAIL, PASS], NO_VERDICT)

    def positions(self, case_ids: Sequence[str]) -> Ints:
        """-1 for a case that the run left out."""
        known = {case_id: at for at, case_id in enumerate(self.case_ids)}
        return np.array([known.get(case_id, -1) for case_id in case_ids], np.int64)

    def outcome(self, at: int) -> CaseOutcome | None:
        if at < 0:
            return None
        return CaseOutcome(
            verdict=VERDICT_NAMES[self.verdicts[at]],
            evaluators=self.evaluators[at],
            passed=self.passed[at],
            failed=self.failed[at],
            crashed=self.crashed[at],
        )


def slice_names(context: Context, name: str, version: str | None) -> list[str]:
    """The categories and tags by which a set's history can be narrowed."""
    cases = Replayed(context, find_version(context, name, version)[1])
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
    only: HistoryFilter = "all",
    category: str | None = None,
    search: str | None = None,
    limit: int = 50,
    offset: int = 0,
) -> SetHistory:
    """Cases keep the set's order. `category` also matches a tag, and `search` looks in case ids."""
    _, revision = find_version(context, name, version)
    context.catch_up()
    store, wanted, shown = context.store, RunFilter(agent=agent, set=name), Replayed(context, revision)
    last = store.runs.matching(context.dataset_key, wanted, min(runs, MAX_RUNS))[::-1]
    outcomes, case_ids = _outcomes(context, last), list(shown.outlines)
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
    cases = store.eval_sets.cases(revision, [shown.outlines[case_ids[at]] for at in page])
    return SetHistory(
        name=name,
        version=revision.version,
        total_runs=store.runs.count(context.dataset_key, wanted),
        runs=list(map(_column, last, find_replayed(context, last), verdicts)),
        total_cases=len(chosen),
        offset=offset,
        returned=len(page),
        has_more=offset + len(page) < len(chosen),
        cases=[
            CaseHistory(
                case=case,
                outcomes=list(map(_Outcomes.outcome, outcomes, positions[:, at].tolist())),
                broke_in=_broke_in(last, verdicts[:, at]),
            )
            for at, case in zip(page, cases, strict=True)
        ],
    )


def _outcomes(context: Context, runs: Sequence[StoredRun]) -> list[_Outcomes]:
    model, dataset_key = context.store.read_model, context.dataset_key
    settings, stamps = model.settings(dataset_key), [run.stamp for run in runs]

    def outcomes(results: pa.Table) -> _Outcomes:
        scored = ScoredRun.alone(results, settings.parsed)
        cells, size = scored.cells, len(scored.rows.cases)

        def per_case(which: Flags) -> list[int]:
            counts: list[int] = arrays.tally(cells.case, size, cells.has_case & which).tolist()
            return counts

        return _Outcomes(
            case_ids=scored.rows.cases,
            evaluators=per_case(cells.has_case),
            passed=per_case(cells.verdict == PASS),
            failed=per_case(cells.verdict == FAIL),
            crashed=(scored.rows.crashes[:size] > 0).tolist(),
        )

    # Only the settings of a run's own evaluators bear on it.
    depends_on = {
        stamp: sha256(repr(sorted(summary.settings.items())).encode()).hexdigest()
        for stamp, summary in zip(stamps, model.summaries.of(dataset_key, stamps, settings), strict=True)
    }
    return model.rollups.cached(
        dataset_key,
        "outcomes",
        _Outcomes,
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


def _broke_in(runs: Sequence[StoredRun], verdicts: Ints) -> str | None:
    passes, fails = np.flatnonzero(verdicts == PASS), np.flatnonzero(verdicts == FAIL)
    since = fails[fails > passes[-1]].tolist() if len(passes) else []
    return runs[since[0]].run_id if since else None


def _column(run: StoredRun, replayed: Replayed | None, verdicts: Ints) -> HistoryRun:
    return HistoryRun(
        run_id=run.run_id,
        agent=run.agent,
        version=run.version,
        set_version=run.set_version or (replayed.revision.version if replayed else None),
        started_at=to_datetime(run.started_ns),
        running=is_running(run),
        passed=int((verdicts == PASS).sum()),
        failed=int((verdicts == FAIL).sum()),
    )
