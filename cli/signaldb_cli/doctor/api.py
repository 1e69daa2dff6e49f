"""Checks the URL, the key and its scopes, and what became of what was sent."""

from collections.abc import Iterator

from signaldb_cli.doctor.findings import Finding
from signaldb_client import Client
from signaldb_core.access import READ_RESULTS
from signaldb_core.errors import BadData, Forbidden, SignalDBError, Unauthorized
from signaldb_core.models.accounts import WhoAmI
from signaldb_core.models.ingests import PROCESSOR_FAILED, IngestHealth
from signaldb_core.present.formatting import count, moment

_ABILITIES = {
    "send results over OTLP": ("logs:write",),
    "send spans": ("traces:write",),
    "upload files": ("evals:upload", "evals:write"),
    "pin runs or change eval sets": ("evals:write",),
    "gate runs": ("evals:upload", *READ_RESULTS),
    "list or compare runs": READ_RESULTS,
    "read traces": ("traces:read",),
}


def check_access(client: Client, has_key: bool) -> tuple[WhoAmI | None, list[Finding]]:
    answers = Finding(check="api", status="ok", message=f"{client.url} answers")
    try:
        who = client.whoami()
    except (Unauthorized, Forbidden, BadData) as error:
        why = str(error) if has_key else "no API key: give --api-key or set SIGNALDB_API_KEY"
        return None, [answers, Finding(check="key", status="problem", message=why)]
    except SignalDBError as error:
        return None, [Finding(check="api", status="problem", message=f"{error}; see --url and SIGNALDB_URL")]
    valid = Finding(check="key", status="ok", message=f"tenant {who.tenant.id}, dataset {who.dataset}")
    return who, [answers, valid, _check_scopes(who.scopes)]


def _check_scopes(scopes: list[str]) -> Finding:
    lacking = [
        f"{ability} ({' or '.join(any_of)})"
        for ability, any_of in _ABILITIES.items()
        if set(any_of).isdisjoint(scopes)
    ]
    if lacking:
        return Finding(check="scopes", status="warning", message=f"the key cannot {'; nor '.join(lacking)}")
    return Finding(check="scopes", status="ok", message="the key can send, upload and read results and spans")


def check_ingest(client: Client) -> tuple[IngestHealth | None, list[Finding]]:
    try:
        health = client.ingest_health()
    except SignalDBError as error:
        return None, [Finding(check="received", status="warning", message=f"unknown: {error}")]
    return health, list(_describe(health))


def _describe(health: IngestHealth) -> Iterator[Finding]:
    if health.last_received_at:
        last = f"last at {moment(health.last_received_at)} UTC"
        yield Finding(check="received", status="ok", message=last)
    else:
        yield Finding(check="received", status="warning", message="nothing has reached this dataset lately")
    if health.rejections:
        noted = f"{health.records_with_problems + health.refused_requests:,} records or requests"
        yield Finding(
            check="rejections", status="warning", message=f"{noted} were lately rejected or changed"
        )
    else:
        yield Finding(check="rejections", status="ok", message="none lately")
    if removed := sum(each.count for each in health.rejections if each.reason == PROCESSOR_FAILED):
        failed = (
            f"{count(removed, 'value')} removed as a statement failed: see `signaldb-cli processors test`"
        )
        yield Finding(check="processors", status="warning", message=failed)
    if health.duplicates:
        copies = f"{count(health.duplicates, 'record')} sent again lately, and counted once"
        yield Finding(check="duplicates", status="ok", message=copies)
    if health.waiting_results:
        waiting = f"results that join a run only once their spans arrive: {health.waiting_results:,}"
        yield Finding(check="waiting", status="warning", message=f"{waiting}; are traces sent here too?")
    if health.store_trouble:
        waiting = (
            f"acknowledged results wait in the log, as {health.store_trouble}: tell the server's operator"
        )
        yield Finding(check="store", status="problem", message=waiting)
    for each in health.waiting:
        of_run = f"of the run {each.run_id}" if each.run_id else "without a run"
        waiting = f"{count(each.results, 'result')} {of_run}, as for the trace {each.trace_id}"
        yield Finding(check="waiting", status="warning", message=waiting)
    for batch in health.quarantined:
        runs = f" of {', '.join(batch.run_ids)}" if batch.run_ids else ""
        held = f"a batch{runs} from {moment(batch.time)} UTC could not be stored: {batch.reason}"
        yield Finding(check="set aside", status="problem", message=held)
