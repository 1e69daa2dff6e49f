"""Turns a request's headers into a principal."""

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers

from signaldb_core.access import Principal
from signaldb_core.errors import Forbidden
from signaldb_query.operations.context import Context, Service
from signaldb_store.accounts.authenticator import bearer_key
from signaldb_store.accounts.grants import hash_key


async def identify(service: Service, headers: Headers) -> Principal | None:
    """None stands for the admin key."""
    authorization, *rest = map(headers.get, ("authorization", "x-tenant-id", "x-dataset-id"))
    key = bearer_key(authorization)
    if service.admin_key and service.admin_key_check.matches(key, service.admin_key):
        return None
    return service.authenticator.remembered(authorization, *rest) or await run_in_threadpool(
        service.authenticator.authenticate, authorization, *rest
    )


def verified(service: Service, headers: Headers, principal: Principal | None) -> Principal | None:
    """For changes to access: a key that another process has just revoked must not make its own successor."""
    if principal is None or principal.member_id:  # Neither is ever remembered.
        return principal
    given = map(headers.get, ("authorization", "x-tenant-id", "x-dataset-id"))
    return service.authenticator.authenticate(*given, afresh=True)


def context_of(service: Service, principal: Principal | None) -> Context:
    if principal is None:
        raise Forbidden("the admin key only manages tenants: use one of a tenant's API keys here")
    return Context(service, principal)


def context_in(service: Service, headers: Headers, tenant: str | None, dataset: str | None) -> Context:
    """For a call that names its own tenant or dataset."""
    dataset = (dataset or "").strip() or headers.get("x-dataset-id")
    return Context(service, service.authenticator.authenticate(headers.get("authorization"), tenant, dataset))


async def context_in_any_dataset(service: Service, headers: Headers) -> Context:
    """A key that may not use the default dataset can still connect to MCP, and name one in each call."""
    try:
        principal = await identify(service, headers)
    except Forbidden:
        if "x-dataset-id" in headers:
            raise
        principal = await run_in_threadpool(_in_a_dataset_of_its_own, service, headers)
    return context_of(service, principal)


def _in_a_dataset_of_its_own(service: Service, headers: Headers) -> Principal:
    key_hash = hash_key(bearer_key(headers.get("authorization")))
    grant = service.store.accounts.grants([key_hash]).get(key_hash)
    own = [name for name in grant.dataset_ids or () if name in grant.dataset_keys] if grant else []
    return service.authenticator.authenticate(
        headers.get("authorization"), headers.get("x-tenant-id"), next(iter(own), None)
    )
