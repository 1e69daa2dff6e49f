"""Each result as it counts, by the pass rule and people's reviews, in a table for analysts."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.records import columns
from signaldb_core.records.columns import ORIGINS, RESULTS
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import NO_VERDICT, PASS, rules_for

# Python's and Spark's own times stop at microseconds.
_TIME = pa.timestamp("us", "UTC")
_AS_SENT = {"verdict": "sent_verdict", "score": "sent_score"}
_COUNTED = pa.schema(
    [
        ("passed", pa.bool_()),
        *(RESULTS.field(name) for name in ("verdict", "score", "error")),
        *((name, pa.bool_()) for name in ("crashed", "corrected")),
    ]
)


def _fields(names: str) -> list[pa.Field]:
    return [RESULTS.field(name) for name in names.split()]


TABLE = pa.schema(
    [
        ("time", _TIME),
        *_fields("run_id agent version set set_version case_subset case_id trial category tags"),
        *_fields("trace_id span_id name evaluator"),
        *_COUNTED,
        *_fields("label explanation task_error input output latency_ms tokens_in tokens_out cost_usd"),
        *_fields("judge_tokens judge_cost_usd direction scale_min scale_max"),
        *(RESULTS.field(name).with_name(sent) for name, sent in _AS_SENT.items()),
        *_fields("source input_ref output_ref attributes"),
        *(ORIGINS.field(name) for name in ("service_name", "resource_attributes")),
        ("id", pa.string()),
        ("time_ns", pa.int64()),
        ("arrived", _TIME),
    ]
)


def as_counted(results: pa.Table, settings: Mapping[str, EvaluatorSettings]) -> pa.Table:
    """A row for each of one run's, or one hour's, `columns.SCORING`, in their order.

    A harness's verdict on a whole trial counts through the trial's other results, and so has none itself.
    """
    if not results.num_rows:
        return _COUNTED.empty_table()
    numbers = pa.array(np.arange(results.num_rows))
    rows = Rows(results.append_column("number", numbers), rules_for([results], settings))
    passed = pa.array(rows.verdict == PASS, mask=rows.verdict == NO_VERDICT)
    found = {
        "passed": passed,
        "verdict": pc.if_else(passed, "pass", "fail"),
        "score": pa.array(rows.score, from_pandas=True),
        "error": pc.if_else(rows.corrected, None, rows.table["error"]),
        "crashed": ~rows.survived,
        "corrected": rows.corrected,
    }
    table = pa.table(found, _COUNTED).take(pc.index_in(numbers, rows.table["number"].combine_chunks()))
    flags = {name: table[name].fill_null(False) for name in ("crashed", "corrected")}
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | flags, _COUNTED)


def as_table(stored: pa.Table, counted: pa.Table) -> pa.Table:
    """As `TABLE`, from results with their `id` and the same rows of `as_counted`."""
    found = {_AS_SENT.get(name, name): stored[name] for name in stored.column_names}
    found |= {name: counted[name] for name in _COUNTED.names}
    for name in ("time", "arrived"):
        found[name] = pc.divide(stored[f"{name}_ns"], 1000).cast(_TIME)
    return columns.complete(pa.table(found), TABLE)
