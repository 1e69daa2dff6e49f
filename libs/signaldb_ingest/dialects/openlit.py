"""OpenLIT: its evaluators look for problems, so `yes` fails and a high score is bad."""

from signaldb_core.records.identity import Identity
from signaldb_ingest.dialects.dialect import DIRECTION, LABEL, VERDICT, Dialect, with_defaults
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes

_VERDICTS = {"yes": "fail", "no": "pass"}


def _result(attributes: Attributes) -> tuple[Attributes, Identity]:
    verdict = _VERDICTS.get(known.text(attributes.get(LABEL)).lower())
    return with_defaults(attributes, {VERDICT: verdict, DIRECTION: verdict and "lower"}), {}


DIALECT = Dialect(scope="openlit", result=_result)
