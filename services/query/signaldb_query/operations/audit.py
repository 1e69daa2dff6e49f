"""Reading the audit log."""

import time

from signaldb_core.access import MANAGE_SCOPE, Principal
from signaldb_core.models.audit import AuditLog
from signaldb_core.times import parse_window
from signaldb_query.operations.context import Service
from signaldb_store import audit

EARLIEST, LATEST = "0", "now+1d"  # Another process's clock may be ahead.


class Auditor:
    """Reads one log. Making one refuses all but the tenant's managers and the admin key, which is None.

    Only the admin key names a `tenant`. Without one, it reads the server's own log.
    """

    kinds = audit.KINDS

    def __init__(self, service: Service, principal: Principal | None, tenant: str | None = None) -> None:
        self._entries = service.store.audit
        if principal is not None:
            principal.require(MANAGE_SCOPE)
            self._tenant = principal.dataset_key.tenant
        else:
            self._tenant = service.store.accounts.internal_id(tenant) if tenant else audit.NO_TENANT

    def entries(
        self,
        *,
        actor: str | None = None,
        action: str | None = None,
        target: str | None = None,
        start: str = EARLIEST,
        end: str = LATEST,
        limit: int = 50,
        offset: int = 0,
    ) -> AuditLog:
        window = parse_window(start, end, time.time_ns())
        wanted = audit.AuditFilter(window=window, actor=actor, action=action, target=target)
        return self._entries.page(self._tenant, wanted, limit, offset)
