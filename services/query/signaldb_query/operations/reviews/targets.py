"""Finds the judgement that a new review is about."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow.compute as pc

from signaldb_core.errors import BadData, NotFound
from signaldb_core.models.reviews import NewReview
from signaldb_core.records import arrays, columns
from signaldb_core.records.names import composed
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.judgements import Judgements
from signaldb_core.scoring.pass_rule import VERDICT_NAMES, Rule, rules_for, rules_from
from signaldb_core.scoring.tallies import as_production
from signaldb_core.times import HOUR
from signaldb_query.operations.comparisons.traces import MAX_RESULTS
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.runs.references import find_by_id
from signaldb_store.derived.answers import hash_of

# The fields of a `StoredReview` that say what it is about.
Target = dict[str, Any]

_LISTED = 10


class RunTargets:
    """The judgements of some of a run's cases."""

    def __init__(self, context: Context, run_id: str, case_ids: Collection[str]) -> None:
        model, dataset_key = context.store.read_model, context.dataset_key
        self._may_read, self._run = context.can(Permission.READ_RESULTS), find_by_id(context, run_id)
        settings = model.settings(dataset_key)
        [summary] = model.summaries.of(dataset_key, [self._run.stamp], settings, judged=False)
        self._rules = rules_from(
            [{name: its.observed for name, its in summary.facts.items()}], settings.parsed
        )
        spellings = {each for case_id in case_ids for each in summary.spellings(composed(case_id))}
        stored = context.store.records.of_cases(self._run, spellings, [*columns.SCORING.names, "record_id"])
        self._rows = rows = Rows(stored, self._rules)
        self._found = found = Judgements(rows)
        self._ids = arrays.ints(rows.table, "record_id", 0)[found.row].tolist()
        self._answers = model.reviewed.answers(dataset_key, self._run.stamp, self._ids)
        self._by_case: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
        for at, (case, name) in enumerate(zip(found.case.tolist(), found.name.tolist(), strict=True)):
            self._by_case[rows.cases[case]].setdefault(rows.names[name], []).append(at)

    def of(self, review: NewReview) -> Target:
        case_id, run = composed(review.case or ""), self._run
        at = self._choose(case_id, review)
        check_has_verdicts(review.evaluator, self._rules.get(review.evaluator))
        result, answer = self._ids[at], self._answers.get(self._ids[at])
        return _judged(self._rows, self._found, at) | {
            "run": run.run,
            "run_id": run.run_id,
            "set": run.set,
            "case_id": case_id,
            "trial": int(self._found.trial[at]),
            "result": result,
            "answer": answer,
            "topic": answer or hash_of(run.run, result),
        }

    def _choose(self, case_id: str, review: NewReview) -> int:
        case, name = f"the case {case_id[:256]!r}", review.evaluator
        if arrays.position(self._rows.cases, case_id) is None:
            raise NotFound(f"there is no case {case_id[:256]!r} in the run {self._run.run_id!r}")
        if not (by_name := self._by_case[case_id]):
            raise BadData(f"the agent crashed on {case}, so there is no answer to review")
        if name not in by_name:
            raise NotFound(f"{case} has no result of {name[:256]!r}{self._only(sorted(by_name))}")
        trials = {int(self._found.trial[at]): at for at in by_name[name]}
        if review.trial in trials:
            return trials[review.trial]
        if review.trial is not None:
            raise NotFound(
                f"{case} has no trial {review.trial} that {name!r} judged{self._only(sorted(trials))}"
            )
        answers = {self._answers.get(self._ids[at]) for at in trials.values()}
        if len(trials) > 1 and (len(answers) > 1 or None in answers):
            numbers = self._only(sorted(trials), ", one of")
            raise BadData(f"{case} has several trials, whose answers may differ: name the trial{numbers}")
        return trials[min(trials)]

    def _only(self, known: list[Any], lead: str = ", only") -> str:
        listed = ", ".join(map(str, known[:_LISTED])) + ", …" * (len(known) > _LISTED)
        return f"{lead} {listed}" * self._may_read


def production_target(context: Context, trace_id: str, name: str) -> Target:
    store, dataset_key = context.store, context.dataset_key
    stored = store.records.of_trace(dataset_key, trace_id, MAX_RESULTS)
    results = stored.filter(pc.field("run_id").is_null())
    if not (own := results.filter(pc.field("name") == name)).num_rows:
        raise NotFound(
            f"the trace {trace_id} has no production result of {name[:256]!r}."
            " A run's result is reviewed by its run and case"
        )
    rules = rules_for([results], store.evaluators.settings(dataset_key))
    check_has_verdicts(name, rules.get(name))
    rows = Rows(as_production(results), rules)
    found = Judgements(rows)
    if not len(at := np.flatnonzero(found.name == arrays.position(rows.names, name))):
        raise BadData(f"the agent crashed in the trace {trace_id}, so there is no answer to review")
    hours = arrays.ints(own, "time_ns", 0) // HOUR
    return _judged(rows, found, int(at[0])) | {
        "trace_id": trace_id,
        "first_hour": int(hours.min()),
        "last_hour": int(hours.max()),
        "topic": hash_of(trace_id, name),
    }


def _judged(rows: Rows, found: Judgements, at: int) -> Target:
    return {
        "name": rows.names[found.name[at]],
        "judge_verdict": VERDICT_NAMES[found.judge_verdict[at]],
        "judge_score": arrays.known(found.judge_score[at]),
        "judge": rows.table["evaluator"][found.row[at]].as_py(),
    }


def check_has_verdicts(name: str, rule: Rule | None) -> None:
    if rule and not rule.sign:
        raise BadData(f"{name!r} neither passes nor fails anything, as its direction is neutral")
