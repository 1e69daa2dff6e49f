"""New judges on a run's stored answers, set beside the old ones and people's reviews."""

import json
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData, SignalDBError
from signaldb_core.files.problems import quoted
from signaldb_core.files.tables.table import ResultsFile
from signaldb_core.judging.verdicts import Verdicts, agreement_in, table_of, verdicts_of
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.judging import ChangedVerdict, JudgeFigures, RescoredJudge, Rescoring
from signaldb_core.present.formatting import count
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_core.records.columns import REVIEW
from signaldb_core.records.names import composed
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import NO_VERDICT, VERDICT_NAMES, rules_for
from signaldb_core.text import CUT_MARK
from signaldb_harness.judging.bench import Bench, Question, rows_of
from signaldb_harness.judging.stored_trials import StoredTrial, stored_trials
from signaldb_harness.payloads import Payloads
from signaldb_harness.report import Lines, RunIdentity, Trial
from signaldb_harness.values import Described


class Rescore:
    """Grades a run's answers anew. Raises `BadData` before any judge is called.

    `cases` give the inputs and reference answers; without them, judges get the stored inputs. `against` is
    the evaluator that the new ones replace, if its name is another. After `run`, `lines` is the run as a
    results file, with the new judges' results in place of the old ones'.
    """

    def __init__(
        self,
        stored: ResultsFile,
        bench: Bench,
        *,
        cases: Iterable[Case] | None = None,
        settings: Mapping[str, EvaluatorSettings] | None = None,
        against: str | None = None,
        reviewed_only: bool = False,
        parse_json: bool = False,
        payloads: Payloads | None = None,
    ) -> None:
        self._stored, self._bench, self._against, self._settings = stored, bench, against, settings or {}
        results = (
            stored.results if stored.reviews is None else stored.results.append_column(REVIEW, stored.reviews)
        )
        self._rows = rows = Rows(results, rules_for([results], self._settings))
        if against is not None and against not in rows.names:
            raise BadData(f"the run has no evaluator {quoted(against)}; it has {', '.join(rows.names[:20])}")
        self._trials, self.lines = stored_trials(rows), b""
        answered = [each for at, each in self._trials.items() if not rows.trial_crashed[at]]
        if not any(each.trial.output is not None for each in answered):
            raise BadData(
                "the run holds no answers: results need an `output`, or spans and the scope traces:read"
            )
        known = _cases_of(answered, cases)
        self._plans = bench.plans(list(known.values()))
        self._names = sorted({judge.name for judges in self._plans.values() for judge in judges})
        if reviewed_only:
            answered = self._reviewed()
        self.questions = [
            Question(case, _answer(each.trial, case, parse_json, payloads), each.trial)
            for each in answered
            if (case := known[each.trial.case_id]).id in self._plans
        ]

    def run(self, progress: Callable[[Trial], None] | None = None) -> Rescoring:
        self._bench.grade(self.questions, self._plans, progress)
        if not any(each.trial.scores for each in self.questions):
            raise BadData("the judges skipped every answer")
        self.lines = self._written()
        rows = rows_of(self.lines, self._settings)
        judges = [self._beside(name, verdicts_of(rows, name)) for name in self._names]
        lacking = sum(isinstance(each.answer, Exception) for each in self.questions)
        warnings = [f"{count(lacking, 'answer')} could not be read whole, and so went unjudged"] * bool(
            lacking
        )
        return Rescoring(answers=len(self.questions), judges=judges, warnings=warnings)

    def _old_name(self, name: str) -> str | None:
        names = self._rows.names
        return (
            name
            if name in names and not self._against
            else self._against or (None if names[1:] else names[0])
        )

    def _old(self, name: str) -> tuple[Verdicts, list[StoredTrial]]:
        found = verdicts_of(self._rows, name)
        return found, [self._trials[at] for at in self._rows.trial[found.rows].tolist()]

    def _reviewed(self) -> list[StoredTrial]:
        found = {
            id(trial): trial
            for name in filter(None, map(self._old_name, self._names))
            for old, trials in [self._old(name)]
            for trial, people in zip(trials, old.people.tolist(), strict=True)
            if people != NO_VERDICT
        }
        if not found:
            raise BadData(
                "no answer has a review of the judge that is to be replaced: name that with --against"
            )
        return list(found.values())

    def _written(self) -> bytes:
        stored, replaced = self._stored, {*self._names, self._against}
        identity: dict[str, Any] = {"agent": stored.agent, "version": stored.version, "set": stored.set}
        set_version = next(iter(arrays.encode(stored.results, "set_version")[0]), None)
        lines = Lines(RunIdentity(run_id=str(uuid.uuid4()), set_version=set_version, **identity))
        plans = {composed(case_id): judges for case_id, judges in self._plans.items()}
        written = []
        for each in self._trials.values():
            trial = each.trial
            new = [
                (own, trial.scores[own.name])
                for own in plans.get(trial.case_id, ())
                if own.name in trial.scores
            ]
            kept = [(about, score) for about, score in each.scores if about.name not in replaced]
            if new or kept or trial.task_error:
                written.append(lines.of(trial, [*kept, *new], each.labels, each.input))
        return b"".join(written)

    def _beside(self, name: str, new: Verdicts) -> RescoredJudge:
        places = {key: at for at, key in enumerate(zip(new.cases, new.trials, strict=True))}
        before, people = (np.full(len(places), NO_VERDICT) for _ in range(2))
        old_figures, both = None, people
        if old_name := self._old_name(name):
            old, trials = self._old(old_name)
            at = np.array(
                [places.get((each.trial.case_id, each.trial.trial), -1) for each in trials], np.int64
            )
            before[at[at >= 0]], people[at[at >= 0]] = old.judge[at >= 0], old.people[at >= 0]
            both = np.where((before == NO_VERDICT) | (new.judge == NO_VERDICT), NO_VERDICT, people)
            old_figures = _figures(old_name, old._replace(judge=old.judge[at >= 0]), table_of(before, both))
        overruled = (people != NO_VERDICT) & (people != new.judge)
        moved = ~overruled & ((before != new.judge) & (before != NO_VERDICT) | (new.judge == NO_VERDICT))
        scores = {
            (each.trial.case_id, each.trial.trial): each.trial.scores.get(name) for each in self.questions
        }
        changes = [
            ChangedVerdict(
                case=new.cases[place],
                trial=new.trials[place],
                old=VERDICT_NAMES[before[place]],
                new=VERDICT_NAMES[new.judge[place]],
                people=VERDICT_NAMES[people[place]],
                explanation=(score := scores[new.cases[place], new.trials[place]])
                and (score.error or score.explanation),
            )
            for place in (*np.flatnonzero(overruled), *np.flatnonzero(moved))
        ]
        return RescoredJudge(
            old=old_figures, new=_figures(name, new, table_of(new.judge, both)), changes=changes
        )


def _cases_of(trials: Iterable[StoredTrial], given: Iterable[Case] | None) -> dict[str, Case]:
    if given is None:
        return {each.trial.case_id: Case(each.input, id=each.trial.case_id) for each in trials}
    known = {composed(case.id): case for case in given}
    case_ids = dict.fromkeys(each.trial.case_id for each in trials)
    if unknown := [case_id for case_id in case_ids if case_id not in known]:
        raise BadData(f"the cases lack {len(unknown):,} of the run's, such as {quoted(unknown[0])}")
    return {case_id: known[case_id] for case_id in case_ids}


def _answer(trial: Trial, case: Case, parse_json: bool, payloads: Payloads | None) -> object:
    """Part of an answer is not graded as if it were all."""
    text = trial.output
    if text is None:
        return Described("no answer is stored")
    if text.endswith(CUT_MARK):
        if not (payloads and trial.output_ref):
            return Described("the stored answer is cut: give the run's --payloads")
        try:
            text = payloads.get(trial.output_ref)
        except SignalDBError as error:
            return error
    if parse_json or not isinstance(case.reference, str | None):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _figures(name: str, found: Verdicts, table: Ints) -> JudgeFigures:
    judged = int((found.judge != NO_VERDICT).sum())
    return JudgeFigures(
        **dict(agreement_in(table)),
        name=name,
        versions=found.named_versions,
        judged=judged,
        errors=len(found.judge) - judged,
        pass_rate=found.pass_rate,
    )
