"""Reading the audit log. No route changes it."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request

from signaldb_core.models.audit import AuditLog
from signaldb_query.http.guard import End, Limit, Offset, Start, api_router, service_of
from signaldb_query.operations.audit import EARLIEST, LATEST, Auditor

router = api_router("audit")


def _as_auditor(
    request: Request,
    x_tenant_id: Annotated[
        str | None, Header(description="With the admin key: whose log. Without it, the server's own.")
    ] = None,
) -> Auditor:
    return Auditor(service_of(request), request.state.principal, x_tenant_id)


@router.get("/audit")
def list_audit_entries(
    auditor: Annotated[Auditor, Depends(_as_auditor)],
    actor: Annotated[str | None, Query(description="An actor's id or name, or a key's id.")] = None,
    action: Annotated[str | None, Query(description="Like `run.delete`, or `run` for all of those.")] = None,
    target: str | None = None,
    start: Start = EARLIEST,
    end: End = LATEST,
    limit: Limit = 50,
    offset: Offset = 0,
) -> AuditLog:
    """Changes and sign-ins in all of the tenant's datasets, newest first. Needs `tenant:manage`."""
    return auditor.entries(
        actor=actor, action=action, target=target, start=start, end=end, limit=limit, offset=offset
    )
