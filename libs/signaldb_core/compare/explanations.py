"""The judge's own words on the cases that moved."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.models.comparison import CaseChange
from signaldb_core.records import arrays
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
    results = complete(results, _READ)
    if results["explanation"].null_count == results["error"].null_count == results.num_rows:
        return
    wanted = {f"{case.case_id}\0{each.name}": each for case in changes for each in case.evaluators}
    if not wanted:
        return
    results = with_composed_ids(results)
    cells = pc.binary_join_element_wise(results["case_id"], results["name"], "\0")
    found = pc.index_in(cells, pa.array(wanted, pa.string()))
    results, cell = results.filter(found.is_valid()), found.drop_null().to_numpy().astype(np.int64)
    moved = list(wanted.values())
    gained, unjudged = (
        np.array([each.change == kind for each in moved])[cell] for kind in ("better", "unjudged")
    )

    errored, explained = (arrays.present(results, column) for column in ("error", "explanation"))
    error, said = results["error"], results["explanation"]
    texts = pc.if_else(
        errored, pc.if_else(explained, pc.binary_join_element_wise(error, said, ": "), error), said
    )
    names, name = arrays.encode(results, "name")
    sign = np.array([rules.get(each, DEFAULT_RULE).sign for each in names])[name]
    quality = sign * np.nan_to_num(arrays.floats(results, "score"))
    chosen = arrays.firsts(
        cell,
        len(moved),
        np.where(errored, unjudged, explained),
        (verdicts(results, rules) != np.where(gained, PASS, FAIL)).astype(np.int64),
        np.where(gained, -quality, quality),
        pc.rank(texts).to_numpy(),
    )
    has_one = np.flatnonzero(chosen >= 0)
    for at, text in zip(has_one.tolist(), texts.take(chosen[has_one]).to_pylist(), strict=True):
        moved[at].explanation = excerpt(text, MAX_EXPLANATION)
