"""What became of the things that were sent. Any sender may ask, but only readers see what was in them."""

from signaldb_core import semconv
from signaldb_core.access import READ_RESULTS, Principal
from signaldb_core.models.ingests import PROCESSOR_FAILED, Ingest, IngestHealth, RecentRejection
from signaldb_ingest.refusals import Refusals
from signaldb_query.operations.context import Context, Permission, Service

# Reasons by what their details quote. Any other may quote any record of its signal.
_QUOTE_NOTHING = {PROCESSOR_FAILED, "malformed_id", "missing_name", "record_too_large", "too_deep"}
_QUOTE_NOTHING |= {"forbidden", "impossible_time", "payload_too_large", "rate_limited", "trace_of_run"}
_QUOTE_RESULTS = {"identity_too_long", "invalid_attribute", "invalid_score", "run_deleted"}
_QUOTE_RESULTS |= {"unknown_attribute"}

_SHORTEN = "shorten the value, and send the record again"
_REMEDIES = {
    "forbidden": "check the key's scopes, and the headers X-Dataset-ID and X-Tenant-ID",
    "identity_too_long": _SHORTEN,
    "invalid_attribute": "correct the attribute's type or range",
    "invalid_score": "send a finite number, a label, a verdict or `error.type`",
    "invalid_time": "send nanoseconds since 1970",
    "malformed_id": "send 16 bytes for a trace id, and 8 for a span id",
    "missing_name": f"give each result `{semconv.EVALUATION_NAME}`",
    "not_found": "send to /v1/logs and /v1/traces on the OTLP port, by default 4318",
    "payload_too_large": "lower the exporter's batch size",
    "rate_limited": "send more slowly, or raise the tenant's records per second",
    "record_too_large": _SHORTEN,
    "too_deep": "send the value as JSON text",
    "trace_of_run": "review the run's result, or send the result with the run's id",
    "unknown_attribute": "rename the attribute, and send the results again",
    "unknown_event": f"name the event `{semconv.EVALUATION_RESULT}`, and send the results again",
    PROCESSOR_FAILED: "try the statement with `signaldb-cli processors test`",
}


def refusals_of(service: Service) -> Refusals:
    """What tells ingest health of exports that came to the wrong port."""
    return Refusals(service.writer, service.authenticator.authenticate)


def get_ingest(context: Context, ingest_id: str) -> Ingest:
    context.require(Permission.FOLLOW_INGESTS)
    ingest = context.store.ingests.status(context.dataset_key, ingest_id)
    ingest.reason = ingest.reason and _why_set_aside(context.principal, ingest.reason)
    return ingest


def get_health(context: Context) -> IngestHealth:
    """As the store has it: call `context.catch_up` first to include what was just sent."""
    context.require(Permission.FOLLOW_INGESTS)
    principal = context.principal
    health = context.store.ingests.health(context.dataset_key)
    health.store_trouble = context.store_trouble()
    if not principal.can(*READ_RESULTS):
        health.waiting = []
    for rejection in health.rejections:
        rejection.remedy = _REMEDIES.get(rejection.reason)
        rejection.run_ids = rejection.run_ids if principal.can(*READ_RESULTS) else []
        if (scopes := _readers_of(rejection)) and not principal.can(*scopes):
            rejection.detail = _withheld(f"the scope {' or '.join(scopes)}")
    for batch in health.quarantined:
        batch.reason = _why_set_aside(principal, batch.reason)
        batch.run_ids = batch.run_ids if principal.can(*READ_RESULTS) else []
    return health


def _readers_of(rejection: RecentRejection) -> tuple[str, ...]:
    if rejection.reason in _QUOTE_NOTHING:
        return ()
    if rejection.reason in _QUOTE_RESULTS or rejection.signal == "upload":
        return READ_RESULTS
    return (f"{rejection.signal}:read",)


def _why_set_aside(principal: Principal, reason: str) -> str:
    """The database's own words, which may quote a log or a span."""
    may_read = principal.can("logs:read") and principal.can("traces:read")
    return reason if may_read else _withheld("the scopes logs:read and traces:read")


def _withheld(scopes: str) -> str:
    return f"the details may quote what was sent, so they need a key with {scopes}"
