"""Strands Evals: a trace for each case, with a span for the task and one for each evaluator."""

from signaldb_core import semconv
from signaldb_core.records.attributes import text
from signaldb_core.records.columns import JUDGE, TASK, TRIAL
from signaldb_ingest.dialects.dialect import (
    Dialect,
    SpanReading,
    evaluator_error,
    failed,
    identity_of,
    task_error,
)
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes, Origin, SpanRecord

_CASE = "gen_ai.evaluation.case.name"


def _span(span: SpanRecord, _: Origin) -> SpanReading:
    attributes = span.attributes
    identity = identity_of(case_id=attributes.get(_CASE))
    if "gen_ai.evaluation.task.type" in attributes:
        crashes = [task_error(span)] if failed(span) else []
        return SpanReading(identity=identity, role=TASK, results=crashes, judges_parent=True)
    if span.name.startswith("evaluator ") and semconv.EVALUATION_NAME in attributes:
        result = (
            evaluator_error(span, attributes[semconv.EVALUATION_NAME]) if failed(span) else _score(attributes)
        )
        return SpanReading(identity=identity, role=JUDGE, results=[result], judges_parent=True)
    return SpanReading(identity=identity, role=TRIAL if span.name.startswith("execute_case ") else None)


def _score(attributes: Attributes) -> Attributes:
    result = {
        key: attributes.get(key)
        for key in (semconv.EVALUATION_NAME, semconv.SCORE_LABEL, semconv.EVALUATION_EXPLANATION)
    }
    verdict = known.verdict(attributes.get("gen_ai.evaluation.test_pass"))
    if verdict == "pass" and text(result[semconv.SCORE_LABEL]).lower() == "not_applicable":
        return result  # Its score of 0 is filler.
    # The label is YES from 0.5 up, whatever the evaluator's own threshold.
    return result | {semconv.SCORE_VALUE: attributes.get(semconv.SCORE_VALUE), semconv.EVAL_VERDICT: verdict}


DIALECT = Dialect(keys=frozenset({_CASE}), span=_span)
