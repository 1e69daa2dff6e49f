"""Production outputs against a golden run's, case by case."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow as pa

from signaldb_core.cases.case import checked_id
from signaldb_core.cases.plain_data import canonical
from signaldb_core.errors import BadData, Problem
from signaldb_core.files import json_text
from signaldb_core.files.options import EXPORT_MARK, LOCAL_LIMITS
from signaldb_core.records.columns import RESULTS, complete
from signaldb_core.stats.statistics import wilson
from signaldb_harness.case_files import read_text
from signaldb_harness.cases import CaseOrigin
from signaldb_harness.drift.answer import EXIT_CODES, Drift, DriftedCase, OutputDrift, Status
from signaldb_harness.evaluators.similarity import Embedder, similarity
from signaldb_harness.execution.event_loop import settled
from signaldb_harness.privacy import Privacy
from signaldb_harness.values import as_text

MIN_CASES = 5
_KEPT_VECTORS = 4096

_COLUMNS = pa.schema([RESULTS.field(name) for name in ("case_id", "input", "output")])


def output_drift(
    golden: pa.Table,
    current: Path,
    *,
    threshold: float,
    max_share: float,
    embedder: Embedder | None = None,
    encoding: str | None = None,
) -> Drift:
    """A case's similarity is the mean over its production outputs, each against the closest golden one.

    An output that is null or missing is like no golden one.
    """
    if not 0 < threshold <= 1 or not 0 <= max_share < 1:
        raise BadData("--threshold must be above 0 and at most 1, and --max-share from 0 to below 1")
    # Both sides are redacted alike, or a mark would count as a change.
    privacy = Privacy()
    answers: dict[str, set[str]] = defaultdict(set)
    by_input: dict[str, set[str]] = defaultdict(set)
    for row in complete(golden, _COLUMNS).to_pylist():
        if row["case_id"] and row["output"]:
            answers[row["case_id"]].add(privacy.text(row["output"]))
            if row["input"]:
                by_input[_input_key(row["input"], privacy)].add(row["case_id"])
    if not answers:
        raise BadData("the golden run has no `output` to compare with")

    if embedder:  # A call may cost money, and each text is in many pairs.
        embedder = _remembering(embedder)
    alike: dict[str, list[float]] = defaultdict(list)
    unmatched = 0
    for case, given, output in _production(current, encoding):
        if case not in answers and len(same := by_input.get(_input_key(given, privacy), set())) == 1:
            (case,) = same
        if case in answers:
            text = "" if output is None else privacy.text(as_text(output))
            alike[case].append(max(similarity(text, answer, embedder) for answer in answers[case]))
        else:
            unmatched += 1

    means = {case: round(fmean(values), 12) for case, values in alike.items()}
    drifted = sorted((value, case) for case, value in means.items() if value < threshold)
    share = len(drifted) / len(means) if means else None
    found = OutputDrift(
        threshold=threshold,
        max_share=max_share,
        golden_cases=len(answers),
        cases=len(means),
        unmatched=unmatched,
        mean_similarity=fmean(means.values()) if means else None,
        share=share,
        interval=None if share is None else wilson(share, len(means)),
        drifted=[DriftedCase(case_id=case, similarity=value) for value, case in drifted],
    )
    status, reason = _decide(found)
    notes = [] if embedder else ["Texts were compared by their words, so a paraphrase counts as a change."]
    return Drift(status=status, exit_code=EXIT_CODES[status], reasons=[reason], notes=notes, outputs=found)


def _remembering(embedder: Embedder) -> Embedder:
    @lru_cache(_KEPT_VECTORS)
    def vector(text: str) -> Sequence[float]:
        return array("d", settled(embedder(text)))

    return vector


def _decide(found: OutputDrift) -> tuple[Status, str]:
    if found.cases < MIN_CASES or found.share is None or found.interval is None:
        return "inconclusive", f"Outputs match {found.cases} of the golden cases, and it takes {MIN_CASES}."
    fact = (
        f"{len(found.drifted):,} of {found.cases:,} cases are less than {found.threshold:g} alike to the "
        f"golden run (limit {found.max_share * 100:g}%)."
    )
    if found.share <= found.max_share:
        return "stable", fact
    if found.interval[0] > found.max_share:
        return "drift", fact
    return "inconclusive", f"{fact} With so few cases, that may be chance."


def _input_key(given: object, privacy: Privacy) -> str:
    text = "" if given is None else privacy.text(as_text(given)).strip()
    try:
        return canonical(json_text.parse(text.encode()))  # Whatever the order of its keys.
    except (json_text.BadJson, RecursionError):
        return text


def _production(path: Path, encoding: str | None) -> Iterator[tuple[str, Any, Any]]:
    """Each row's case id, input and output. Other fields are ignored: logs have many."""
    problems, has_output = [], False
    for line, row in json_text.objects(read_text(path, encoding), LOCAL_LIMITS):
        try:
            if isinstance(row, Problem):
                raise BadData(row.reason)
            case = next((row[key] for key in ("case_id", "id") if row.get(key) not in (None, "")), None)
            if case is None and row.get("input") is None:
                raise BadData("a row needs `id`, `case_id` or `input`")
            has_output |= "output" in row
            if EXPORT_MARK in row and "output" not in row and "task_error" not in row:
                continue  # In a results file, only one of a trial's rows has its output.
            yield "" if case is None else checked_id(case), row.get("input"), row.get("output")
        except BadData as error:
            problems.append(Problem(row=line, reason=str(error)))
    if problems or not has_output:
        raise CaseOrigin(str(path)).refusal(problems or [Problem(reason="no row has an `output`")])
