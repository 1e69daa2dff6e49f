"""The settings of single sign-on, and whom they let into which tenant."""

from dataclasses import dataclass, field
from datetime import timedelta

from signaldb_core.access import ROLES, AccessRule, Role
from signaldb_store.accounts.members import Identity


@dataclass(frozen=True, slots=True, kw_only=True)
class SingleSignOn:
    """One OpenID Connect provider, and the rules for the people that it vouches for."""

    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    name: str
    scopes: tuple[str, ...]
    groups_claim: str
    rules: tuple[AccessRule, ...]
    recheck_after: timedelta

    def roles_of(self, person: Identity) -> dict[str, Role]:
        """By tenant id, the highest role that a rule gives. Without a rule, nobody gets in."""
        held = {"group": person.groups, "domain": {person.email.partition("@")[2]}, "email": {person.email}}
        fitting = [rule for rule in self.rules if rule.value in held[rule.kind]]
        return {rule.tenant: rule.role for rule in sorted(fitting, key=lambda rule: ROLES.index(rule.role))}
