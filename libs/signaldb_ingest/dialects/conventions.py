"""OpenTelemetry's test attributes, and the additions to the result event that several harnesses share."""

from signaldb_core import semconv
from signaldb_core.records.attributes import Column, count, pick, text
from signaldb_core.records.identity import Identity
from signaldb_ingest.dialects.dialect import Dialect, SpanReading, versioned, with_defaults
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes, Origin, SpanRecord

# Where two keys fill one column, the first wins.
_IDENTITY = {
    "test.suite.run.id": Column("run_id", text),
    "gen_ai.experiment.id": Column("run_id", text),
    "test.suite.id": Column("set", text),
    "test.suite.name": Column("set", text),
    "test.suite.version": Column("set_version", text),
    "test.case.id": Column("case_id", text),
    "gen_ai.test_case.id": Column("case_id", text),
    "test.case.name": Column("case_id", text),
    "test.case.run.attempt": Column("trial", count),
}
_EVALUATOR_ID = "gen_ai.evaluation.evaluator.id"


def identity(attributes: Attributes) -> Identity:
    return pick(attributes, _IDENTITY)


def _result(attributes: Attributes) -> tuple[Attributes, Identity]:
    name, version = attributes.get(_EVALUATOR_ID), attributes.get(semconv.EVALUATION_EVALUATOR_VERSION)
    defaults = {
        semconv.EVAL_VERDICT: known.verdict(attributes.get(semconv.EVALUATION_PASSED)),
        semconv.EVAL_EVALUATOR: versioned(name or attributes.get(semconv.EVALUATION_NAME), version)
        if name or version
        else None,
    }
    return with_defaults(attributes, defaults), identity(attributes)


def _span(span: SpanRecord, _: Origin) -> SpanReading:
    return SpanReading(identity=identity(span.attributes))


DIALECT = Dialect(
    keys=frozenset(
        {*_IDENTITY, semconv.EVALUATION_PASSED, _EVALUATOR_ID, semconv.EVALUATION_EVALUATOR_VERSION}
    ),
    result=_result,
    span=_span,
)
