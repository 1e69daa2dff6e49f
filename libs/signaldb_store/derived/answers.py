"""Keeps a hash of what each judgement was about, by which a review carries over to the same answer.

Hashes are stored with reviews: nothing that goes into one may change.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from signaldb_core import semconv
from signaldb_core.access import DatasetKey
from signaldb_core.records import arrays, columns
from signaldb_core.records.arrays import Flags
from signaldb_core.records.names import composed
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.judgements import Judgements
from signaldb_core.scoring.usage import trial_of_spans
from signaldb_core.text import CUT_MARK
from signaldb_core.traces.span_tree import SpanTree
from signaldb_store.derived import saving
from signaldb_store.derived.rollups import RESULTS_AT_ONCE, SUBJECTS_AT_ONCE
from signaldb_store.derived.run_records import RunRecords, of_runs
from signaldb_store.derived.sharing import WorkClaims, steps
from signaldb_store.derived.stamps import RunStamp, program
from signaldb_store.derived.trial_texts import INPUT, OUTPUT, spans_with_text, texts_of
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among, number
from signaldb_store.eval_sets.reading import EvalSets, replayed_revision
from signaldb_store.read.trace_spans import TraceSpans
from signaldb_store.tables import result_answers, results, within
from signaldb_store.tables import runs as stored_runs

# As a text's hash: part of it is missing, so two that look the same may differ.
_INCOMPLETE = 1
# As an `answer`: the row that each run has, whose `result` is the stamp of its other rows.
_STAMP = 0
_ROWS = pa.schema(dict.fromkeys(("subject", "result", "answer"), pa.int64()))

_Texts = defaultdict[int, set[int]]  # Hashes, by trial.


def hash_of(*parts: object) -> int:
    """Positive, and neither of the reserved values."""
    return xxh3_64_intdigest(orjson.dumps(parts)) >> 1 | 2


class Answers:
    """Made only for datasets that have reviews. Answers may be in spans, so the stamps must have `spans`."""

    def __init__(self, database: Database, claims: WorkClaims) -> None:
        self._database, self._claims = database, claims

    def of(self, dataset_key: DatasetKey, runs: Sequence[RunStamp], wanted: Sql) -> pa.Table:
        """The `subject`, `result` and `answer` of at least the judgements that are `wanted`."""
        found, behind = self._load(dataset_key, runs, wanted)
        parts = [found]
        for step in steps(behind, (each.results for each in behind), SUBJECTS_AT_ONCE, RESULTS_AT_ONCE):
            with self._claims.on((dataset_key, "answers"), (each.run for each in step)):
                found, step = self._load(dataset_key, step, wanted)
                parts.append(found)
                if step:
                    parts.append(self._make(dataset_key, step))
        return pa.concat_tables(parts).filter(pc.field("answer") != _STAMP)

    def _load(
        self, dataset_key: DatasetKey, runs: Sequence[RunStamp], wanted: Sql
    ) -> tuple[pa.Table, list[RunStamp]]:
        """Also gives the runs that are behind."""
        table = result_answers
        query = sa.select(*(table.c[name] for name in _ROWS.names)).where(
            saving.of_subjects(table, dataset_key, [each.run for each in runs]),
            (table.c.answer == number(_STAMP)) | wanted,
        )
        found = self._database.table(query)
        subject, result, answer = (arrays.ints(found, name, 0) for name in _ROWS.names)
        stamps = dict(zip(subject[answer == _STAMP].tolist(), result[answer == _STAMP].tolist(), strict=True))
        behind = [each for each in runs if stamps.get(each.run) != _stamp(each)]
        return found.filter(~np.isin(subject, [each.run for each in behind])), behind

    def _make(self, dataset_key: DatasetKey, runs: Sequence[RunStamp]) -> pa.Table:
        records, rows = RunRecords(self._database, dataset_key, with_ids=True), []
        tables, spans = records.results(runs), records.spans(runs)
        stated, about = self._stated_texts(dataset_key, runs), self._about(dataset_key, runs)
        for run, table, own_spans in zip(runs, tables, spans, strict=True):
            rows.append((run.run, _stamp(run), _STAMP))
            if run.run in about and table.num_rows:
                trials = _Trials(Rows(table, {}), stated)
                if own_spans.num_rows:
                    trials.add_spans(SpanTree(own_spans), records.traces([run]))
                rows += [(run.run, *each) for each in trials.answers(*about[run.run])]
        made = pa.table(list(map(list, zip(*rows, strict=True))), schema=_ROWS)
        subjects = {each.run: each.results for each in runs}
        saving.save(self._database, dataset_key, subjects, saving.NewRows(result_answers, made))
        return made

    def _stated_texts(self, dataset_key: DatasetKey, runs: Sequence[RunStamp]) -> dict[str, dict[int, int]]:
        """The hashes of the results' own inputs and outputs, by record id."""
        found: dict[str, dict[int, int]] = {INPUT.column: {}, OUTPUT.column: {}}
        query = sa.select(results.c.record_id, results.c.input, results.c.output).where(
            of_runs(dataset_key, runs), results.c.input.is_not(None) | results.c.output.is_not(None)
        )
        with self._database.read() as connection:
            for part in self._database.stream(connection, query):
                for column, hashes in found.items():
                    ids, texts = part.select(["record_id", column]).drop_null().to_pydict().values()
                    hashes |= {
                        at: _text_hash(text) for at, text in zip(ids, texts, strict=True) if text.strip()
                    }
        return found

    def _about(
        self, dataset_key: DatasetKey, runs: Sequence[RunStamp]
    ) -> dict[int, tuple[Any, dict[str, int]]]:
        """Each run's row, and the cases that had been edited in the stored set that it replayed."""
        chosen = among(stored_runs.c.run, [each.run for each in runs])
        found = self._database.rows(stored_runs.select().where(within(stored_runs, dataset_key), chosen))
        sets = EvalSets(self._database)
        histories = {
            each.name: sets.revisions(each) for each in sets.all(dataset_key, {r.set for r in found})
        }
        replayed = {
            row.run: replayed_revision(histories[row.set], row.set_version, row.started_ns)
            for row in found
            if row.set in histories
        }
        edited = {revision: sets.edited(revision) for revision in set(replayed.values())}
        return {row.run: (row, edited[replayed[row.run]] if row.run in replayed else {}) for row in found}


class _Trials:
    """What each trial of a run was asked, said and did."""

    def __init__(self, rows: Rows, stated: Mapping[str, Mapping[int, int]]) -> None:
        self._rows, self._ids = rows, arrays.ints(rows.table, "record_id", 0)
        self._inputs: _Texts = defaultdict(set)
        self._outputs: _Texts = defaultdict(set)
        self._tools: defaultdict[int, list[tuple[str, int | None]]] = defaultdict(list)
        self._turns: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # A span's place, its text.
        for texts, hashes in ((self._inputs, stated[INPUT.column]), (self._outputs, stated[OUTPUT.column])):
            for trial, record_id in zip(rows.trial.tolist(), self._ids.tolist(), strict=True):
                if record_id in hashes:
                    texts[trial].add(hashes[record_id])

    def add_spans(self, tree: SpanTree, traces: TraceSpans) -> None:
        """An evaluator may judge the tool calls, or any turn, so all of them belong to the answer."""
        spans = tree.spans
        by_judge = tree.nearest(arrays.equal_to(spans, "role", columns.JUDGE)) >= 0
        trial = np.where(by_judge, -1, trial_of_spans(self._rows, tree)[0])
        is_call = arrays.present(spans, "tool_name") & (trial >= 0)
        calls = spans.select(["trace_id", "span_id", "tool_name"]).filter(is_call)
        arguments = _arguments(traces, calls)
        for at, call in zip(trial[is_call].tolist(), calls.to_pylist(), strict=True):
            self._tools[at].append((call["tool_name"], arguments.get((call["trace_id"], call["span_id"]))))
        for text, texts in ((INPUT, self._inputs), (OUTPUT, self._outputs)):
            lacking: Flags = ~np.isin(np.arange(self._rows.trials), list(texts))
            if not lacking.any() or not (holders := traces.holding(text.keys)).num_rows:
                continue
            if text is INPUT:
                chosen = spans_with_text(self._rows, tree, holders, text, lacking)
            else:
                of_trial = arrays.pick(trial, tree.find(holders, "span_id"))
                chosen = holders.append_column("trial", [of_trial]).append_column(
                    "states", holders[text.stated]
                )
                chosen = chosen.filter((of_trial >= 0) & lacking[of_trial])
            for part in texts_of(traces, chosen, text):
                places = tree.find(part, "span_id").tolist()
                hashes = map(_text_hash, part[text.column].to_pylist())
                for at, place, hashed in zip(part["trial"].to_pylist(), places, hashes, strict=True):
                    texts[at].add(hashed)
                    if text is OUTPUT:
                        self._turns[at].append((place, hashed))

    def answers(self, run: Any, edited: Mapping[str, int]) -> list[tuple[int, int]]:
        """The id of each judgement whose answer is known in full, and its hash."""
        rows, judgements, found = self._rows, Judgements(self._rows), []
        edited = {composed(case_id): revision for case_id, revision in edited.items()}
        entries = (self._ids[judgements.row], rows.trial[judgements.row], judgements.case, judgements.name)
        for record_id, trial, case, name in zip(*(each.tolist() for each in entries), strict=True):
            said, tools = self._outputs.get(trial), self._tools[trial]
            if said and _INCOMPLETE not in said and all(given != _INCOMPLETE for _, given in tools):
                asked, case_id = self._inputs[trial], rows.cases[case]
                # Without its input, only the same version of the same agent's set is sure to mean this case.
                version = None if asked and _INCOMPLETE not in asked else (run.agent, run.set_version)
                question = run.set, version, case_id, edited.get(case_id), sorted(asked)
                # Several spans may hold one message, so only a change of text is a turn.
                turns = [each for each, _ in groupby(text for _, text in sorted(self._turns[trial]))]
                found.append((record_id, hash_of(question, turns or sorted(said), tools, rows.names[name])))
        return found


def _arguments(traces: TraceSpans, calls: pa.Table) -> dict[tuple[str, str], int]:
    """Hashes, by trace and span. The engines spell JSON differently, so it is written anew."""
    found = {}
    for part in traces.attribute(calls, semconv.TOOL_CALL_ARGUMENTS):
        for trace_id, span_id, value in zip(*(each.to_pylist() for each in part.columns), strict=True):
            if not isinstance(given := orjson.loads(value), str):
                given = orjson.dumps(given, option=orjson.OPT_SORT_KEYS).decode()
            found[trace_id, span_id] = _text_hash(given)
    return found


def _text_hash(text: str) -> int:
    return _INCOMPLETE if text.endswith(CUT_MARK) or "[REDACTED" in text else hash_of(text.strip())


def _stamp(run: RunStamp) -> int:
    return hash_of(program(), run.results, run.spans)
