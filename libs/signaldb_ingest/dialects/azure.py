"""Azure AI Evaluation: log events, with all that the conventions lack in one JSON attribute."""

from signaldb_core import semconv
from signaldb_core.records.attributes import number, text
from signaldb_core.records.identity import Identity
from signaldb_ingest.dialects.dialect import ERROR, Dialect, embedded, identity_of, versioned, with_defaults
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes

_PROPERTIES = "internal_properties"
_DIRECTIONS = {"increase": "higher", "decrease": "lower", "neutral": "neutral"}


def _result(attributes: Attributes) -> tuple[Attributes, Identity]:
    inner = embedded(attributes.get(_PROPERTIES))
    if inner is None:
        return attributes, {}
    # Its token counts are the judge's, so they are not the trial's.
    attributes = with_defaults(
        attributes,
        {
            semconv.EVAL_VERDICT: known.verdict(inner.get(semconv.EVALUATION_PASSED)),
            semconv.EVAL_DIRECTION: _DIRECTIONS.get(text(inner.get("gen_ai.evaluation.desirable_direction"))),
            semconv.EVAL_EVALUATOR: versioned(
                inner.get("gen_ai.evaluator.name"), inner.get("gen_ai.evaluator.version")
            ),
            "signaldb.eval.scale_min": number(inner.get("gen_ai.evaluation.min_value")),
            "signaldb.eval.scale_max": number(inner.get("gen_ai.evaluation.max_value")),
        },
    )
    if attributes.get(semconv.EVALUATION_EXPLANATION) == "None":  # Python's, printed.
        del attributes[semconv.EVALUATION_EXPLANATION]
    if isinstance(message := attributes.get(ERROR), str) and " " in message:
        attributes |= {ERROR: "evaluator_error", "error.message": message}
        attributes = with_defaults(attributes, {semconv.EVALUATION_EXPLANATION: message})
    return attributes, identity_of(
        run_id=inner.get("gen_ai.evaluation.run.id"),
        case_id=attributes.get("gen_ai.response.id"),
        version=inner.get(semconv.AGENT_VERSION),
    )


DIALECT = Dialect(keys=frozenset({_PROPERTIES}), result=_result)
