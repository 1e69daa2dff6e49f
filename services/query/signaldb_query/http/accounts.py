"""Who am I, and the admin routes."""

from typing import Annotated

from fastapi import Depends, Request

from signaldb_core.models import accounts as models
from signaldb_query.auth.api_keys import verified
from signaldb_query.http.guard import api_router, needs, service_of
from signaldb_query.operations import accounts
from signaldb_query.operations.context import Context

router = api_router("accounts")


async def _as_admin(request: Request) -> accounts.ServerAdmin:
    return accounts.ServerAdmin(service_of(request), request.state.principal)


def _as_manager(request: Request, tenant: str) -> accounts.TenantManager:
    service = service_of(request)
    return accounts.TenantManager(
        service, verified(service, request.headers, request.state.principal), tenant
    )


async def _as_member(request: Request) -> accounts.PersonalKeys:
    return accounts.PersonalKeys(service_of(request), request.state.principal)


Admin = Annotated[accounts.ServerAdmin, Depends(_as_admin)]
# Routes with a second path parameter name `tenant` too, so that OpenAPI lists the two in order.
Manager = Annotated[accounts.TenantManager, Depends(_as_manager)]
Owner = Annotated[accounts.PersonalKeys, Depends(_as_member)]


@router.get("/whoami")
def whoami(context: Annotated[Context, Depends(needs())]) -> models.WhoAmI:
    return accounts.whoami(context)


@router.get("/tenants")
def list_tenants(admin: Admin) -> models.TenantList:
    return models.TenantList(tenants=admin.tenants())


@router.post("/tenants", status_code=201)
def create_tenant(admin: Admin, new: models.NewTenant) -> models.Tenant:
    return admin.create_tenant(new)


@router.get("/tenants/{tenant}")
def get_tenant(manager: Manager) -> models.Tenant:
    return manager.tenant()


@router.patch("/tenants/{tenant}")
def change_tenant(admin: Admin, tenant: str, change: models.TenantChange) -> models.Tenant:
    return admin.change_tenant(tenant, change)


@router.delete("/tenants/{tenant}", status_code=204)
def delete_tenant(admin: Admin, tenant: str) -> None:
    """Removes the tenant with its keys and all its data."""
    admin.delete_tenant(tenant)


@router.get("/tenants/{tenant}/datasets")
def list_datasets(manager: Manager) -> models.DatasetList:
    return models.DatasetList(datasets=manager.datasets())


@router.post("/tenants/{tenant}/datasets", status_code=201)
def create_dataset(manager: Manager, new: models.NewDataset) -> models.Dataset:
    return manager.create_dataset(new.name)


@router.delete("/tenants/{tenant}/datasets/{name}", status_code=204)
def delete_dataset(manager: Manager, tenant: str, name: str) -> None:
    """Removes the dataset with all its data."""
    manager.delete_dataset(name)


@router.get("/tenants/{tenant}/api-keys")
def list_api_keys(manager: Manager) -> models.ApiKeyList:
    return models.ApiKeyList(api_keys=manager.keys())


@router.post("/tenants/{tenant}/api-keys", status_code=201)
def create_api_key(manager: Manager, new: models.NewApiKey) -> models.ApiKey:
    return manager.create_key(new)


@router.patch("/tenants/{tenant}/api-keys/{id}")
def change_api_key(manager: Manager, tenant: str, id: str, change: models.ApiKeyChange) -> models.ApiKey:
    return manager.change_key(id, change)


@router.post("/tenants/{tenant}/api-keys/{id}/rotate", status_code=201)
def rotate_api_key(
    manager: Manager, tenant: str, id: str, rotation: models.KeyRotation | None = None
) -> models.ApiKey:
    """Makes a key with the same rights. The old one works until the grace has passed."""
    return manager.rotate_key(id, rotation or models.KeyRotation())


@router.delete("/tenants/{tenant}/api-keys/{id}", status_code=204)
def revoke_api_key(manager: Manager, tenant: str, id: str) -> None:
    manager.revoke_key(id)


@router.get("/personal-keys")
def list_personal_keys(owner: Owner) -> models.ApiKeyList:
    return models.ApiKeyList(api_keys=owner.keys())


@router.post("/personal-keys", status_code=201)
def create_personal_key(owner: Owner, new: models.NewPersonalKey) -> models.ApiKey:
    return owner.create_key(new)


@router.post("/personal-keys/{id}/rotate", status_code=201)
def rotate_personal_key(owner: Owner, id: str, rotation: models.KeyRotation | None = None) -> models.ApiKey:
    return owner.rotate_key(id, rotation or models.KeyRotation())


@router.delete("/personal-keys/{id}", status_code=204)
def revoke_personal_key(owner: Owner, id: str) -> None:
    owner.revoke_key(id)
