"""OpenLIT: its evaluators look for problems, so `yes` fails and a high score is bad."""

from signaldb_core import semconv
from signaldb_core.records import attributes as known
from signaldb_core.records.identity import Identity
from signaldb_ingest.dialects.dialect import Dialect, with_defaults
from signaldb_ingest.otlp.records import Attributes

_VERDICTS = {"yes": "fail", "no": "pass"}


def _result(attributes: Attributes) -> tuple[Attributes, Identity]:
    verdict = _VERDICTS.get(known.text(attributes.get(semconv.SCORE_LABEL)).lower())
    return with_defaults(
        attributes, {semconv.EVAL_VERDICT: verdict, semconv.EVAL_DIRECTION: verdict and "lower"}
    ), {}


DIALECT = Dialect(scope="openlit", result=_result)
