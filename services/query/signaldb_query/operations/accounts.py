"""Tenants, datasets, API keys and backups. Here a principal of None stands for the admin key."""

from collections.abc import Generator
from functools import partial

from signaldb_core.access import MANAGE_SCOPE, Principal
from signaldb_core.errors import Forbidden, Unavailable
from signaldb_core.models import accounts as models
from signaldb_query.operations.context import Context, Service
from signaldb_query.operations.lanes import standing_aside
from signaldb_store.backups import write_backup

_BACKUP_WAIT_SECONDS = 60


def whoami(context: Context) -> models.WhoAmI:
    principal, accounts = context.principal, context.store.accounts
    tenant, allowed = accounts.tenant(principal.tenant_id), principal.dataset_ids
    return models.WhoAmI(
        tenant=tenant,
        dataset=principal.dataset_id,
        datasets=[each for each in accounts.datasets(tenant.id) if not allowed or each.id in allowed],
        default_dataset=tenant.default_dataset,
        dataset_ids=list(allowed) if allowed else None,
        granted_tenants=[tenant.id],
        scopes=sorted(principal.scopes),
        key_id=principal.key_id,
    )


class ServerAdmin:
    """What only the admin key may do. Making one refuses everyone else."""

    def __init__(self, service: Service, principal: Principal | None) -> None:
        if principal is not None:
            raise Forbidden("this needs the admin key, which the server takes from SIGNALDB_ADMIN_KEY")
        self._service, accounts = service, service.store.accounts
        self.tenants, self.create_tenant = accounts.tenants, accounts.create_tenant
        self.change_tenant, self.delete_tenant = accounts.change_tenant, accounts.delete_tenant

    def backup(self) -> Generator[bytes, None, None]:
        with standing_aside():
            is_whole = self._service.writer.wait_until_stored(_BACKUP_WAIT_SECONDS)
        if not is_whole:
            raise Unavailable("a writer is down or far behind, so a backup would miss acknowledged results")
        return write_backup(self._service.store.database)


class TenantManager:
    """Manages one tenant, and can reach no other. Making one refuses all but its managers and the admin."""

    def __init__(self, service: Service, principal: Principal | None, tenant: str) -> None:
        if principal is not None:
            if principal.tenant_id != tenant:
                raise Forbidden("this API key belongs to another tenant")
            principal.require(MANAGE_SCOPE)
        accounts = service.store.accounts
        self.tenant = partial(accounts.tenant, tenant)
        self.datasets = partial(accounts.datasets, tenant)
        self.create_dataset = partial(accounts.create_dataset, tenant)
        self.delete_dataset = partial(accounts.delete_dataset, tenant)
        self.keys = partial(accounts.keys, tenant)
        self.create_key = partial(accounts.create_key, tenant)
        self.change_key = partial(accounts.change_key, tenant)
        self.revoke_key = partial(accounts.revoke_key, tenant)
