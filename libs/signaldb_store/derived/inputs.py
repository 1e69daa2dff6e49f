"""Keeps a hash of each case's input, so that pairing two runs' cases seldom reads any text."""

import hashlib
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.compare.pairing import BY_ID, Pairing, inputs_of, pair_cases
from signaldb_core.records import arrays, columns
from signaldb_core.scoring.cells import Rows
from signaldb_core.traces.span_tree import SpanTree
from signaldb_store.derived import saving
from signaldb_store.derived.rollups import Rollup, Rollups
from signaldb_store.derived.run_records import RunRecords, by_run
from signaldb_store.derived.stamps import RunStamp
from signaldb_store.derived.trial_texts import INPUT, spans_with_text, texts_of
from signaldb_store.engines.database import Database
from signaldb_store.tables import case_inputs


class RunInputs(Rollup):
    """Stands for all the inputs of one run."""

    cases: int  # Those that have one.
    digest: int  # Also the `version` of its rows in `case_inputs`.


class _SavedPairing(Rollup):
    renamed: dict[str, str]
    mismatched: tuple[str, ...]


class Inputs:
    """Inputs may be in spans, so the stamps must have `spans`."""

    def __init__(self, database: Database, rollups: Rollups) -> None:
        self._database, self._rollups = database, rollups

    def of(self, records: RunRecords, runs: Sequence[RunStamp]) -> list[RunInputs]:
        def make(
            step: list[RunStamp], _: Mapping[int, RunInputs]
        ) -> tuple[list[RunInputs], list[saving.NewRows]]:
            made, rows = [], []
            for run, inputs in zip(step, _read(records, step), strict=True):
                hashes = np.array(
                    [(_hash(case.encode()), _hash(inputs[case].encode())) for case in sorted(inputs)]
                )
                made.append(RunInputs(cases=len(inputs), digest=_hash(hashes.tobytes())))
                made[-1].stamp(run)
                if inputs:
                    keys = {"subject": run.run, "version": made[-1].digest}
                    own = {name: np.full(len(inputs), value) for name, value in keys.items()}
                    rows.append(pa.table(own | {"case_hash": hashes[:, 0], "input_hash": hashes[:, 1]}))
            return made, [saving.NewRows(case_inputs, columns.stack(rows))]

        return self._rollups.current(records.dataset_key, "inputs", RunInputs, runs, make)

    def hashes(
        self, records: RunRecords, runs: Sequence[RunStamp], case_ids: Collection[str]
    ) -> list[dict[str, int]]:
        """For each run, the hash of the input of each of these cases that has one."""
        saved = self.of(records, runs)
        # Runs with the same inputs are the rule, and one stands for them all.
        distinct = {each.digest: run for run, each in zip(runs, saved, strict=True) if each.cases}
        wanted, found = {_hash(each.encode()): each for each in case_ids}, {}
        query = sa.select(case_inputs.c.version, case_inputs.c.case_hash, case_inputs.c.input_hash).where(
            saving.of_subjects(case_inputs, records.dataset_key, [run.run for run in distinct.values()])
        )
        rows = self._database.table(query) if distinct else columns.NO_ROWS
        version, case, text = (arrays.ints(rows, name, 0) for name in ("version", "case_hash", "input_hash"))
        is_wanted = np.isin(case, list(wanted))
        for digest, cases in {each.digest: each.cases for each in saved if each.cases}.items():
            if (own := version == digest).sum() == cases:
                pairs = zip(case[own & is_wanted].tolist(), text[own & is_wanted].tolist(), strict=True)
                found[digest] = {wanted[case_hash]: input_hash for case_hash, input_hash in pairs}
            else:  # They could not be saved.
                [inputs] = _read(records, [distinct[digest]])
                found[digest] = {case_id: _hash(each.encode()) for case_id, each in inputs.items()}
        return [found.get(each.digest, {}) for each in saved]

    def pairing(self, records: RunRecords, baseline: RunStamp, candidate: RunStamp) -> Pairing:
        runs = [baseline, candidate]
        before, after = self.of(records, runs)
        if not (before.cases and after.cases) or before.digest == after.digest:
            return BY_ID

        def compute(_: list[RunStamp]) -> list[_SavedPairing]:
            found = BY_ID
            if not self._agree(records.dataset_key, {baseline.run: before, candidate.run: after}):
                (old, new), (old_results, new_results) = _read(records, runs), records.results(runs)
                found = pair_cases(old, new, old_results, new_results)
            return [_SavedPairing(renamed=dict(found.renamed), mismatched=found.mismatched)]

        depends_on = {candidate._replace(spans=None): f"{baseline[:2]} {before.digest} {after.digest}"}
        [saved] = self._rollups.cached(records.dataset_key, "pairing", _SavedPairing, depends_on, compute)
        return Pairing(renamed=saved.renamed, mismatched=saved.mismatched)

    def _agree(self, dataset_key: DatasetKey, runs: Mapping[int, RunInputs]) -> bool:
        """Whether the cases that both runs have are known to have the same inputs."""
        query = sa.select(case_inputs.c.case_hash, case_inputs.c.input_hash).where(
            saving.of_subjects(case_inputs, dataset_key, list(runs)),
            case_inputs.c.version.in_([each.digest for each in runs.values()]),
        )
        found = self._database.table(query)
        if found.num_rows != sum(each.cases for each in runs.values()):
            return False
        return bool(found.group_by(found.column_names).aggregate([]).num_rows == len(found[0].unique()))


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)


def _read(records: RunRecords, runs: Sequence[RunStamp]) -> list[dict[str, str]]:
    """Each case's input: as its results give it, else as its spans do."""
    found: list[dict[str, str]] = [{} for _ in runs]

    def add(part: pa.Table) -> None:
        for inputs, own in zip(found, by_run(part, runs), strict=True):
            for case, text in inputs_of([own] if own.num_rows else []).items():
                inputs[case] = min(text, inputs.get(case, text))

    for part in records.inputs(runs):
        add(part)
    lacking = [
        (run, inputs)
        for run, inputs, results in zip(runs, found, records.results(runs), strict=True)
        if results["trace_id"].null_count < results.num_rows
        and len(inputs) < len(results["case_id"].drop_null().unique())
    ]
    traced = [
        (run, inputs, spans)
        for (run, inputs), spans in zip(lacking, records.spans([run for run, _ in lacking]), strict=True)
        if spans.num_rows
    ]
    if not traced:
        return found
    traces = records.traces([run for run, _, _ in traced])
    holders, chosen = traces.holding(INPUT.keys), []
    for run, inputs, spans in traced if holders.num_rows else ():
        rows = Rows(records.results([run])[0], {})
        wanted = np.array(
            [case not in inputs for case in rows.cases] + [False] * (rows.units - len(rows.cases))
        )
        own = spans_with_text(rows, SpanTree(spans), holders, INPUT, wanted[rows.trial_case])
        cases = pa.array(rows.cases, pa.string()).take(rows.trial_case[arrays.ints(own, "trial", 0)])
        chosen.append(
            own.append_column("case_id", cases).append_column("subject", [np.full(len(cases), run.run)])
        )
    for part in texts_of(traces, columns.stack(chosen), INPUT):
        add(part)
    return found
