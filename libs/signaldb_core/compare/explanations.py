"""The judge's own words on the cases that moved."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.models.comparison import CaseChange
from signaldb_core.records.columns import RESULTS, complete
from signaldb_core.records.names import with_composed_ids
from signaldb_core.scoring.pass_rule import DEFAULT_RULE, FAIL, PASS, Rule, verdicts
from signaldb_core.text import excerpt

MAX_EXPLANATION = 500  # Characters.

_READ = pa.schema(
    RESULTS.field(name) for name in ("case_id", "name", "score", "label", "verdict", "error", "explanation")
)


def explain(changes: Iterable[CaseChange], results: pa.Table, rules: Mapping[str, Rule]) -> None:
    """Fill in each moved evaluator's explanation from the candidate's results.

    Of several trials, it is the worst one's; the best one's for a gain; and the error for a lost judgement.
    """
    wanted = {(case.case_id, each.name): each for case in changes for each in case.evaluators}
    results = with_composed_ids(complete(results, _READ))
    listed = pa.array(sorted({case_id for case_id, _ in wanted}), pa.string())
    results = results.filter(pc.is_in(results["case_id"], value_set=listed))
    best: dict[tuple[str, str], tuple[bool, float, str]] = {}
    read = (results[column].to_pylist() for column in ("case_id", "name", "score", "error", "explanation"))
    for case_id, name, score, error, said, verdict in zip(
        *read, verdicts(results, rules).tolist(), strict=True
    ):
        key, text = (case_id, name), f"{error}: {said}" if error and said else error or said
        if key not in wanted or not text or (error and wanted[key].change != "unjudged"):
            continue
        quality = rules.get(name, DEFAULT_RULE).sign * (score or 0.0)
        if wanted[key].change == "better":
            rank = verdict != PASS, -quality, text
        else:
            rank = verdict != FAIL, quality, text
        best[key] = min(rank, best.get(key, rank))
    for key, (_, _, text) in best.items():
        wanted[key].explanation = excerpt(text, MAX_EXPLANATION)
