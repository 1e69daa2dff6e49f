"""What harnesses send over OTLP in forms of their own, put into our terms."""

from collections.abc import Iterator

from signaldb_core import semconv
from signaldb_core.records.attributes import text
from signaldb_core.records.identity import Identity
from signaldb_core.redaction.redactor import FIELD_MARK
from signaldb_ingest.dialects import azure, conventions, grafana, openlit, promptfoo, pydantic_evals, strands
from signaldb_ingest.dialects.dialect import Dialect, SpanReading
from signaldb_ingest.otlp.records import Attributes, Origin, SpanRecord

# A harness's own dialect comes before the general conventions, and wins.
DIALECTS = tuple(
    module.DIALECT for module in (azure, grafana, openlit, promptfoo, pydantic_evals, strands, conventions)
)
# A record without these, outside the dialects' scopes, is plain and can take the columnar path.
KEYS = frozenset(key for dialect in DIALECTS for key in dialect.keys)
_SCOPES = tuple(dialect.scope for dialect in DIALECTS if dialect.scope)
_FREE_TEXT = {
    semconv.EVALUATION_EXPLANATION,
    semconv.EVAL_TASK_ERROR,
    *(f"signaldb.eval.{name}" for name in ("input", "output", "category")),
}


def owns_scope(origin: Origin) -> bool:
    return origin.scope_name.startswith(_SCOPES)


def read_result(attributes: Attributes, origin: Origin) -> tuple[Attributes, Identity]:
    identity: Identity = {}
    for dialect in _spoken(attributes, origin):
        if dialect.result:
            attributes, found = dialect.result(attributes)
            identity = found | identity
    return attributes, identity


def read_span(span: SpanRecord, origin: Origin) -> SpanReading:
    """The first dialect that fits draws the results; the others can only add to the identity."""
    readings = [dialect.span(span, origin) for dialect in _spoken(span.attributes, origin) if dialect.span]
    for other in readings[1:]:
        readings[0].identity = other.identity | readings[0].identity
    return readings[0] if readings else SpanReading()


def take_text(reading: SpanReading, redacted: SpanReading) -> None:
    """Swap the results' free text for what the redacted span gives, and leave their verdicts.

    A field that is redacted by name, such as `inputs`, would otherwise live on under our name for it.
    """
    twins = {text(result.get(semconv.EVALUATION_NAME)): result for result in redacted.results}
    for result in reading.results:
        twin = twins.get(text(result.get(semconv.EVALUATION_NAME)), {})
        for key in _FREE_TEXT & result.keys():
            if result[key] is not None:
                result[key] = twin.get(key, FIELD_MARK)


def _spoken(attributes: Attributes, origin: Origin) -> Iterator[Dialect]:
    if owns_scope(origin) or not KEYS.isdisjoint(attributes):
        for dialect in DIALECTS:
            scoped = dialect.scope is not None and origin.scope_name.startswith(dialect.scope)
            if scoped or not dialect.keys.isdisjoint(attributes):
                yield dialect
