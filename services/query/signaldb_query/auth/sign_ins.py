"""Exchanges a key, a link or a provider's word for a browser's token; and finds who is behind a token."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlencode

from signaldb_core.errors import Forbidden, Unauthorized
from signaldb_core.models.accounts import ApiKey, Tenant
from signaldb_core.models.members import Member
from signaldb_core.times import from_datetime
from signaldb_query.auth.sso_rules import SingleSignOn
from signaldb_query.operations.context import Context, Permission, Service
from signaldb_store import Store
from signaldb_store.accounts.authenticator import checked_id, principal_of
from signaldb_store.accounts.grants import Grant, hash_key, member_credential
from signaldb_store.accounts.members import Identity

_DEAD_LINK = "This link was already used, has expired or was withdrawn. Ask an admin for a new one."


@dataclass(frozen=True, slots=True)
class SignIn:
    """A browser's sign-in to one tenant."""

    grant: Grant

    @property
    def tenant(self) -> Tenant:
        return self.grant.tenant

    @property
    def datasets(self) -> list[str]:
        """Those that it may use, the default first."""
        grant = self.grant
        allowed = grant.dataset_keys.keys() & (grant.dataset_ids or grant.dataset_keys)
        return sorted(allowed, key=lambda name: (name != grant.tenant.default_dataset, name))

    def context(self, service: Service, dataset: str) -> Context:
        return Context(service, principal_of(self.grant, None, checked_id("dataset", dataset)))


def signed_in(service: Service, token: str) -> list[SignIn]:
    """The newest first. Keys and members are read each time, so that a change holds at once."""
    credentials = service.store.sign_ins.credentials(token) if token else []
    grants = service.store.accounts.grants(credentials) if credentials else {}
    live = {each: grant for each, grant in grants.items() if not grant.why_ended()}
    service.store.accounts.keys_used.update({each: time.time_ns() for each in live if live[each].key})
    return [SignIn(live[each]) for each in credentials if each in live]


def with_key(service: Service, api_key: str, earlier_token: str) -> str:
    """A new token, which takes over the other tenants of the earlier one."""
    key_hash = hash_key(api_key)
    if (grant := service.store.accounts.grants([key_hash]).get(key_hash)) is None:
        raise Unauthorized("This API key is unknown or was revoked. The admin key cannot sign in.")
    if ended := grant.why_ended():
        raise Unauthorized(f"{ended[0].upper()}{ended[1:]}.")
    if grant.scopes.isdisjoint(Permission.READ_RESULTS.value):
        raise Forbidden("This API key cannot read results: it needs the scope evals:read.")
    return service.store.sign_ins.start(key_hash, earlier_token)


def with_link(service: Service, link_token: str, earlier_token: str) -> str | None:
    """As `with_key`. None if the link was used or has expired."""
    key_hash = service.store.sign_ins.use_link(link_token)
    return key_hash and service.store.sign_ins.start(key_hash, earlier_token, "with a one-time link")


def invitation(service: Service, link_token: str) -> tuple[Tenant, Member]:
    """Whom an invitation is for. This does not use it up."""
    if (found := service.store.accounts.invitation(link_token)) is None:
        raise Unauthorized(_DEAD_LINK)
    return found


def with_invitation(service: Service, link_token: str, earlier_token: str) -> tuple[str, ApiKey]:
    """As `with_key`. Also gives the member's new personal key."""
    if (joined := service.store.accounts.join(link_token)) is None:
        raise Unauthorized(_DEAD_LINK)
    member, key = joined
    return service.store.sign_ins.start(
        member_credential(member.id), earlier_token, "with an invitation"
    ), key


def with_identity(service: Service, settings: SingleSignOn, person: Identity, earlier_token: str) -> str:
    """As `with_key`, for each tenant that the rules let the person into."""
    roles, until_ns = settings.roles_of(person), from_datetime(datetime.now(UTC) + settings.recheck_after)
    if not (admitted := service.store.accounts.admit(person, roles, until_ns)):
        raise Forbidden(f"{person.email} has no access here. Ask an admin to let you in.")
    token = earlier_token
    for member in reversed(admitted):  # The last is the one that opens.
        token = service.store.sign_ins.start(member_credential(member.id), token, "by single sign-on")
    return token


def sign_out(service: Service, token: str) -> None:
    service.store.sign_ins.end(token)


def sign_in_link(store: Store, api_key: str, then: str = "/evals") -> str:
    """A path that signs one browser in, once, and does not hold the key."""
    return "/sign-in/link?" + urlencode({"token": store.sign_ins.make_link(hash_key(api_key)), "next": then})
