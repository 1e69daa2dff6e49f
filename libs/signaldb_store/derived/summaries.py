"""Keeps each run's figures, what one case needs to know of the rest, and its trials' usage."""

import secrets
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.models.runs import RunFigures
from signaldb_core.records import arrays, columns
from signaldb_core.records.names import composed
from signaldb_core.scoring.facts import EvaluatorFacts, facts_of
from signaldb_core.scoring.pass_rule import observe, rules_from
from signaldb_core.scoring.scored_run import ScoredRun, VerdictCounts
from signaldb_core.scoring.tallies import VERDICT_COUNTS
from signaldb_core.scoring.trial_verdicts import with_trial_verdicts_applied
from signaldb_core.scoring.usage import Usage
from signaldb_store.derived import saving
from signaldb_store.derived.arrivals import with_marks
from signaldb_store.derived.reviewed import Reviewed
from signaldb_store.derived.rollups import Rollup, Rollups
from signaldb_store.derived.run_records import RunRecords, by_run
from signaldb_store.derived.stamps import RunStamp, StoredSettings, reviews_in
from signaldb_store.derived.tallies import Tallies
from signaldb_store.engines.database import Database
from signaldb_store.tables import trial_usage

_USAGE = [field.name for field in fields(Usage)]


class RunSummary(Rollup):
    """One run under the rules that it alone gives."""

    figures: RunFigures
    facts: dict[str, EvaluatorFacts]
    settings: dict[str, str]  # Of those of its evaluators that had any.
    reviews: int = 0  # The digest of the `Marks` that count in it.
    rows: int  # The stored results that it was made of.
    trials: int
    usage: int | None  # The `version` of its rows in `trial_usage`. None if it has no spans.
    shares_traces: bool  # Some trace is not one case's alone.
    sources: list[str]  # How its results came.
    odd_ids: list[str]  # Case ids in neither of Unicode's usual forms.

    def changed(self, settings: StoredSettings) -> set[str]:
        return {name for name in self.facts if self.settings.get(name) != settings.texts.get(name)}

    def spellings(self, case_id: str) -> set[str]:
        """The ids under which a case may have been sent."""
        odd = (each for each in self.odd_ids if composed(each) == case_id)
        return {case_id, unicodedata.normalize("NFD", case_id), *odd}


class Summaries:
    """Each call gives what is up to date with its stamps, and saves what it had to make."""

    def __init__(self, database: Database, rollups: Rollups, tallies: Tallies, reviewed: Reviewed) -> None:
        self._database, self._rollups, self._tallies = database, rollups, tallies
        self._reviewed = reviewed

    def of(
        self,
        dataset_key: DatasetKey,
        runs: Sequence[RunStamp],
        settings: StoredSettings,
        records: RunRecords | None = None,
        *,
        judged: bool = True,
    ) -> list[RunSummary]:
        """With `records`, the stamps must have `spans`. Unless `judged`, any settings or reviews will do."""
        runs = self._reviewed.runs(dataset_key, runs) if judged else runs

        def make(
            step: list[RunStamp], stored: Mapping[int, RunSummary]
        ) -> tuple[list[RunSummary], Sequence[saving.NewRows]]:
            step = self._reviewed.runs(dataset_key, step)
            reader = records or RunRecords(self._database, dataset_key)
            kept = {run: own for run in step if (own := stored.get(run.run)) and own.is_current(run)}
            kept = {run: own for run, own in kept.items() if not (own.reviews or reviews_in(run))}
            made = self._rejudged(reader, kept, settings) if kept else {}
            anew, usage = [run for run in step if run.run not in made], []
            if anew and anew[0].spans is None:
                anew = with_marks(self._database, dataset_key, anew)
            for run, results, spans in zip(anew, reader.results(anew), reader.spans(anew), strict=True):
                made[run.run], rows = _summarize(run, results, spans, settings)
                usage.append(rows)
            replaced = saving.NewRows(trial_usage, columns.stack(usage), subjects=[run.run for run in anew])
            return [made[run.run] for run in step], [replaced]

        return self._rollups.current(
            dataset_key,
            "summary",
            RunSummary,
            runs,
            make,
            lambda run, own: not (judged and (own.changed(settings) or own.reviews != reviews_in(run))),
        )

    def usage(
        self, records: RunRecords, runs: Sequence[RunStamp], settings: StoredSettings
    ) -> list[Usage | None]:
        """Of the results that `records` gives. None for a run without spans. The stamps must have `spans`."""
        results = dict(zip(runs, records.results(runs), strict=True))
        traced = [run for run, own in results.items() if own["trace_id"].null_count < own.num_rows]
        found: dict[RunStamp, Usage | None] = {}
        for run, summary in zip(
            traced, self.of(records.dataset_key, traced, settings, records, judged=False), strict=True
        ):
            if summary.rows == results[run].num_rows:
                if summary.usage is None:
                    continue
                found[run] = self._stored_usage(records.dataset_key, run, summary)
            # The run has grown since, or its summary could not be saved.
            found[run] = found.get(run) or ScoredRun(results[run], {}, records.spans([run])[0]).usage
        return [found.get(run) for run in runs]

    def _stored_usage(self, dataset_key: DatasetKey, run: RunStamp, summary: RunSummary) -> Usage | None:
        query = sa.select(*(trial_usage.c[name] for name in ("trial", *_USAGE))).where(
            saving.of_subjects(trial_usage, dataset_key, [run.run]), trial_usage.c.version == summary.usage
        )
        found = self._database.table(query).sort_by("trial")
        if found.num_rows != summary.trials:
            return None
        amounts = {name: arrays.floats(found, name) for name in _USAGE if name != "priced"}
        return Usage(**amounts, priced=arrays.ints(found, "priced", 0) > 0)

    def _rejudged(
        self, reader: RunRecords, stored: Mapping[RunStamp, RunSummary], settings: StoredSettings
    ) -> dict[int, RunSummary]:
        """Those that can follow a change of settings from the changed evaluators' results alone."""
        runs = [run._replace(spans=None) for run in stored]
        names = ("separable", "changes", *VERDICT_COUNTS)
        tallies = self._tallies.of_runs(reader.dataset_key, runs, settings, names)
        wholes = {row["subject"]: row for row in tallies.filter(pc.field("name").is_null()).to_pylist()}
        separable = {
            run: own
            for run, own in stored.items()
            if wholes[run.run]["separable"] and wholes[run.run]["changes"] == own.changes
        }
        if not separable:
            return {}
        changed = set[str]().union(*(own.changed(settings) for own in separable.values()))
        found, runs = {}, list(separable)
        for run, results in zip(runs, by_run(reader.stacked(runs, changed), runs), strict=True):
            counts = VerdictCounts(*(wholes[run.run][name] for name in VERDICT_COUNTS))
            if summary := _rejudge(
                separable[run], ScoredRun.alone(results, settings.parsed), counts, settings
            ):
                found[run.run] = summary
        return found


def _rejudge(
    old: RunSummary, part: ScoredRun, counts: VerdictCounts, settings: StoredSettings
) -> RunSummary | None:
    """None if results have come since."""
    changed, facts = old.changed(settings), facts_of(part)
    evaluators = [
        part.figures_of(each.name, each.task_errors) if each.name in changed else each
        for each in old.figures.evaluators
    ]
    same = all(
        new and new.results == each.results
        for new, each in zip(evaluators, old.figures.evaluators, strict=True)
    )
    if not (same and changed <= facts.keys() and part.verdict_counts.crashes == old.figures.task_errors):
        return None
    update = {
        "figures": old.figures.model_copy(update={"evaluators": evaluators, "pass_rate": counts.pass_rate}),
        "facts": old.facts | {name: facts[name] for name in changed},
        "settings": _texts(old.facts, settings),
    }
    return old.model_copy(update=update)


def _summarize(
    run: RunStamp, results: pa.Table, spans: pa.Table, settings: StoredSettings
) -> tuple[RunSummary, pa.Table]:
    """Also gives its rows of `trial_usage`."""
    applied = with_trial_verdicts_applied(results)
    observed = observe(applied)
    scored = ScoredRun(
        applied,
        rules_from([observed], {name: settings.parsed[name] for name in observed.keys() & settings.parsed}),
        spans,
    )
    rows, facts = scored.rows, facts_of(scored, observed)
    summary = RunSummary(
        figures=scored.figures(),
        facts=facts,
        settings=_texts(facts, settings),
        reviews=reviews_in(run),
        rows=results.num_rows,
        trials=rows.trials,
        usage=secrets.randbits(63) if spans.num_rows else None,
        shares_traces=_shares_traces(results),
        sources=arrays.encode(results, "source")[0],
        odd_ids=_odd_ids(results),
    )
    summary.stamp(run)
    if summary.usage is None:
        return summary, columns.NO_ROWS
    keys = {"subject": run.run, "version": summary.usage}
    return summary, pa.table(
        {name: np.full(rows.trials, value) for name, value in keys.items()}
        | {"trial": np.arange(rows.trials)}
        | {name: pa.array(getattr(scored.usage, name), from_pandas=True) for name in _USAGE}
    )


def _texts(facts: Mapping[str, EvaluatorFacts], settings: StoredSettings) -> dict[str, str]:
    return {name: text for name, text in settings.texts.items() if name in facts}


def _shares_traces(results: pa.Table) -> bool:
    trace, case = (
        pc.dictionary_encode(results[name].combine_chunks()).indices for name in ("trace_id", "case_id")
    )
    trace, case = (np.asarray(codes.fill_null(-1), np.int64) for codes in (trace, case))
    return bool((arrays.sole(trace[trace >= 0], case[trace >= 0] + 1, trace.max(initial=-1) + 1) < 0).any())


def _odd_ids(results: pa.Table) -> list[str]:
    ids = results["case_id"].filter(pc.invert(pc.string_is_ascii(results["case_id"]))).unique().to_pylist()
    return [each for each in ids if not any(unicodedata.is_normalized(form, each) for form in ("NFC", "NFD"))]
