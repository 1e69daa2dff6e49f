"""Grafana agento11y: a span for each trial, with the test attributes and its scores as events."""

from signaldb_core import semconv
from signaldb_core.records.columns import TRIAL
from signaldb_ingest.dialects.dialect import Dialect, SpanReading, evaluator_error, failed, task_error
from signaldb_ingest.otlp.records import Origin, SpanRecord


def _span(span: SpanRecord, _: Origin) -> SpanReading:
    if "test.case.id" not in span.attributes:
        return SpanReading()
    if not failed(span):
        return SpanReading(role=TRIAL)
    # It does not say who failed. A trial that has a score got its answer, so an evaluator did.
    scored = any(event.name == semconv.EVALUATION_RESULT for event in span.events)
    return SpanReading(role=TRIAL, results=[evaluator_error(span, "trial") if scored else task_error(span)])


DIALECT = Dialect(keys=frozenset({"agento11y.eval.schema.version"}), span=_span)
