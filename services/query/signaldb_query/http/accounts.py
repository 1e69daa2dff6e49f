"""Who am I, and the admin routes."""

from typing import Annotated

from fastapi import Depends, Request

from signaldb_core.access import MANAGE_SCOPE, Principal
from signaldb_core.errors import Forbidden
from signaldb_core.models import accounts as models
from signaldb_query.http.guard import api_router, needs, service_of
from signaldb_query.operations.context import Context
from signaldb_store.accounts.tenants import Accounts

router = api_router("accounts")


async def _as_admin(request: Request) -> Accounts:
    if request.state.principal is not None:
        raise Forbidden("this needs the admin key, which the server takes from SIGNALDB_ADMIN_KEY")
    return service_of(request).store.accounts


async def _as_manager(request: Request, tenant: str) -> Accounts:
    principal: Principal | None = request.state.principal
    if principal is not None:
        if principal.tenant_id != tenant:
            raise Forbidden("this API key belongs to another tenant")
        principal.require(MANAGE_SCOPE)
    return service_of(request).store.accounts


Admin = Annotated[Accounts, Depends(_as_admin)]
Manager = Annotated[Accounts, Depends(_as_manager)]


@router.get("/whoami")
def whoami(context: Annotated[Context, Depends(needs())]) -> models.WhoAmI:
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


@router.get("/tenants")
def list_tenants(accounts: Admin) -> models.TenantList:
    return models.TenantList(tenants=accounts.tenants())


@router.post("/tenants", status_code=201)
def create_tenant(accounts: Admin, new: models.NewTenant) -> models.Tenant:
    return accounts.create_tenant(new)


@router.get("/tenants/{tenant}")
def get_tenant(accounts: Manager, tenant: str) -> models.Tenant:
    return accounts.tenant(tenant)


@router.patch("/tenants/{tenant}")
def change_tenant(accounts: Admin, tenant: str, change: models.TenantChange) -> models.Tenant:
    return accounts.change_tenant(tenant, change)


@router.delete("/tenants/{tenant}", status_code=204)
def delete_tenant(accounts: Admin, tenant: str) -> None:
    """Removes the tenant with its keys and all its data."""
    accounts.delete_tenant(tenant)


@router.get("/tenants/{tenant}/datasets")
def list_datasets(accounts: Manager, tenant: str) -> models.DatasetList:
    return models.DatasetList(datasets=accounts.datasets(tenant))


@router.post("/tenants/{tenant}/datasets", status_code=201)
def create_dataset(accounts: Manager, tenant: str, new: models.NewDataset) -> models.Dataset:
    return accounts.create_dataset(tenant, new.name)


@router.delete("/tenants/{tenant}/datasets/{name}", status_code=204)
def delete_dataset(accounts: Manager, tenant: str, name: str) -> None:
    """Removes the dataset with all its data."""
    accounts.delete_dataset(tenant, name)


@router.get("/tenants/{tenant}/api-keys")
def list_api_keys(accounts: Manager, tenant: str) -> models.ApiKeyList:
    return models.ApiKeyList(api_keys=accounts.keys(tenant))


@router.post("/tenants/{tenant}/api-keys", status_code=201)
def create_api_key(accounts: Manager, tenant: str, new: models.NewApiKey) -> models.ApiKey:
    return accounts.create_key(tenant, new)


@router.patch("/tenants/{tenant}/api-keys/{id}")
def change_api_key(accounts: Manager, tenant: str, id: str, change: models.ApiKeyChange) -> models.ApiKey:
    return accounts.change_key(tenant, id, change)


@router.delete("/tenants/{tenant}/api-keys/{id}", status_code=204)
def revoke_api_key(accounts: Manager, tenant: str, id: str) -> None:
    accounts.revoke_key(tenant, id)
