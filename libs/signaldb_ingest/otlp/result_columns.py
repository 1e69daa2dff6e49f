"""One result's attributes become its columns: a score, an evaluator error or a task error."""

from signaldb_core import semconv
from signaldb_core.records import columns
from signaldb_core.records.attributes import to_json
from signaldb_ingest.layouts import Row
from signaldb_ingest.limits import Tally, quoted
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes


def read_columns(attributes: Attributes, tally: Tally) -> Row | None:
    """None if the attributes name neither an evaluator nor a task error."""
    result, rest = _sort_attributes(attributes)
    if "name" not in result and "task_error" not in result:
        tally.note("missing_name", f"a result has no {semconv.EVALUATION_NAME}, so it is kept but not scored")
        return None
    for key in rest:
        if key in known.RESULT_COLUMNS and key != semconv.SCORE_VALUE:
            tally.note("invalid_attribute", f"{key} cannot be {quoted(rest[key])}, so it is not used")
    judged = semconv.SCORE_VALUE in rest or not result.keys().isdisjoint(
        ("score", "label", "verdict", "error")
    )
    if "task_error" in result and not (judged and "name" in result):
        result["kind"] = columns.TASK_ERROR
        for key, (name, _) in known.RESULT_COLUMNS.items():
            if name in ("name", "score", "label", "verdict", "error") and name in result:
                del result[name]
                rest[key] = attributes[key]
    else:
        result["kind"] = columns.SCORE
        if not judged or (semconv.SCORE_VALUE in rest and not _decided(result)):
            result["error"] = "invalid_score"
            tally.note(
                "invalid_score",
                f"{quoted(result['name'])} has the score {quoted(rest.get(semconv.SCORE_VALUE))} and no "
                "verdict, so it counts as an evaluator error",
            )
    result["attributes"] = to_json(rest) if rest else None
    return result


def _sort_attributes(attributes: Attributes) -> tuple[Row, Attributes]:
    """Part a result's attributes into columns, and the rest. A value that its column cannot hold stays."""
    result, rest = {}, {}
    for key, value in attributes.items():
        column = known.RESULT_COLUMNS.get(key)
        if column is None:
            rest[key] = value
        elif value is not None and value != "":
            if (held := column.read(value)) is None:
                rest[key] = value
            else:
                result[column.name] = held
    return result, rest


def _decided(result: Row) -> bool:
    return "error" in result or "verdict" in result or known.verdict(result.get("label", "")) is not None
