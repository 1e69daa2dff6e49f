"""Which log records are results: the event may be named, and its fields given, in several places."""

from signaldb_core import semconv
from signaldb_ingest.dialects.dialect import embedded, with_defaults
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes, Log

# A text body without this is only text.
BODY_MARK = "gen_ai.evaluation."


def result_fields(log: Log) -> Attributes | None:
    """A result's attributes, over the fields of a map or JSON body. None for any other record."""
    attributes, body = log.attributes, log.body
    if isinstance(body, dict) or (isinstance(body, str) and BODY_MARK in body):
        fields = embedded(body) or {}
    else:
        fields = {}
    names = (log.event_name, attributes.get(known.EVENT_NAME_KEY), fields.get(known.EVENT_NAME_KEY))
    # Some senders repeat each result as an event of another name, which must not count again.
    unnamed = not any(names) and (body == semconv.EVALUATION_RESULT or semconv.EVALUATION_NAME in fields)
    if not (unnamed or semconv.EVALUATION_RESULT in names):
        return None
    return with_defaults(attributes, fields) if fields else attributes
