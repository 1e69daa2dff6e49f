"""Small runs for the tests of the pure rules."""

import pyarrow as pa

from signaldb_core.compare.lineup import Lineup, line_up
from signaldb_core.gate.decision import gate
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.gate import Policy
from signaldb_core.records.columns import NO_ROWS, RESULTS, SPAN_OUTLINES, TASK_ERROR
from signaldb_core.scoring.pass_rule import rules_for
from signaldb_core.scoring.run_data import RunData
from signaldb_core.scoring.scored_run import ScoredRun


def table(rows, schema=None):
    """Sparse, as real tables are: only the columns that some row has."""
    schema = schema or RESULTS.append(pa.field("batch", pa.int64()))
    used = {key for row in rows for key in row}
    assert used <= set(schema.names)
    return pa.Table.from_pylist(rows, pa.schema(field for field in schema if field.name in used))


def span_table(spans):
    return table(spans, SPAN_OUTLINES)


def case(number):
    return f"case-{number:04}"


def scores(values, name="Correctness", first=0, **columns):
    """One result for each value, on consecutive cases. Text is an evaluator error; None is no result."""
    return [
        {
            "case_id": case(number),
            "name": name,
            "error" if isinstance(value, str) else "score": value,
            **columns,
        }
        for number, value in enumerate(values, first)
        if value is not None
    ]


def crashes(numbers, **columns):
    return [
        {"case_id": case(each), "kind": TASK_ERROR, "task_error": "KeyError", **columns} for each in numbers
    ]


def settings_of(settings):
    return {name: EvaluatorSettings(**each) for name, each in (settings or {}).items()}


def scored(rows, settings=None, spans=None):
    results = table(rows)
    return ScoredRun(
        results, rules_for([results], settings_of(settings)), span_table(spans) if spans else NO_ROWS
    )


def local(baseline, candidate):
    return [
        RunData.of_file(f"{side}.jsonl", table(rows))
        for side, rows in (("baseline", baseline), ("candidate", candidate))
    ]


def paired(baseline, candidate, settings=None):
    return Lineup(runs=line_up(local(baseline, candidate), settings_of(settings))).pair


def compared(baseline, candidate, settings=None, **page):
    return Lineup(runs=line_up(local(baseline, candidate), settings_of(settings))).compare(**page)


def gate_files(baseline, candidate, policy=None):
    policy = policy or Policy()
    return gate(Lineup(runs=line_up([baseline, candidate], policy.evaluators)), policy)


def gated(baseline, candidate, **policy):
    return gate_files(*local(baseline, candidate), Policy(**policy))


def outcome(answer):
    """The decision, then each check that tripped."""
    return answer.decision, *dict.fromkeys(reason.gate for reason in answer.reasons)
