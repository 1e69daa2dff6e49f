"""Exchanges an API key, or a one-time link, for a browser's token; and finds the keys behind a token."""

from dataclasses import dataclass
from urllib.parse import urlencode

from signaldb_core.errors import Forbidden, Unauthorized
from signaldb_core.models.accounts import ApiKey, Tenant
from signaldb_query.operations.context import Context, Permission, Service
from signaldb_store import Store
from signaldb_store.accounts.tenants import Grant, hash_key


@dataclass(frozen=True, slots=True)
class SignIn:
    """A browser's sign-in to one tenant."""

    key_hash: str
    key: ApiKey
    tenant: Tenant
    datasets: list[str]  # Those that the key may use, its default first.

    def context(self, service: Service, dataset: str) -> Context:
        return Context(service, service.authenticator.authenticate_hash(self.key_hash, None, dataset))


def signed_in(service: Service, token: str) -> list[SignIn]:
    """The newest first. Keys are read each time, so a revoked one ends at once."""
    key_hashes = service.store.sign_ins.key_hashes(token) if token else []
    grants = service.store.accounts.grants(key_hashes) if key_hashes else {}
    return [_sign_in(key_hash, grants[key_hash]) for key_hash in key_hashes if key_hash in grants]


def with_key(service: Service, api_key: str, earlier_token: str) -> str:
    """A new token, which takes over the other tenants of the earlier one."""
    key_hash = hash_key(api_key)
    if (grant := service.store.accounts.grants([key_hash]).get(key_hash)) is None:
        raise Unauthorized("This API key is unknown or was revoked. The admin key cannot sign in.")
    if set(grant.key.scopes).isdisjoint(Permission.READ_RESULTS.value):
        raise Forbidden("This API key cannot read results: it needs the scope evals:read.")
    return service.store.sign_ins.start(key_hash, earlier_token)


def with_link(service: Service, link_token: str, earlier_token: str) -> str | None:
    """As `with_key`. None if the link was used or has expired."""
    key_hash = service.store.sign_ins.use_link(link_token)
    return key_hash and service.store.sign_ins.start(key_hash, earlier_token)


def sign_out(service: Service, token: str) -> None:
    service.store.sign_ins.end(token)


def sign_in_link(store: Store, api_key: str, then: str = "/evals") -> str:
    """A path that signs one browser in, once, and does not hold the key."""
    return "/sign-in/link?" + urlencode({"token": store.sign_ins.make_link(hash_key(api_key)), "next": then})


def _sign_in(key_hash: str, grant: Grant) -> SignIn:
    allowed = grant.dataset_keys.keys() & (grant.key.dataset_ids or grant.dataset_keys)
    datasets = sorted(allowed, key=lambda name: (name != grant.tenant.default_dataset, name))
    return SignIn(key_hash, grant.key, grant.tenant, datasets)
