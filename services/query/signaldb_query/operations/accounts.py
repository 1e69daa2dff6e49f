"""Tenants, datasets, keys, members and backups. Here a principal of None stands for the admin key."""

from collections.abc import Generator
from functools import partial

from signaldb_core.access import ADMIN, MANAGE_SCOPE, SCOPES, Principal
from signaldb_core.errors import Forbidden, Unavailable
from signaldb_core.models import accounts as models
from signaldb_core.models.members import Invitation, NewInvitation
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
        actor=principal.actor.id,
        user_id=principal.member_id,
        email=principal.actor.name if principal.member_id else None,
        role=principal.role,
        memberships=[tenant.id] if principal.member_id else [],
    )


class ServerAdmin:
    """What only the admin key may do. Making one refuses everyone else."""

    def __init__(self, service: Service, principal: Principal | None) -> None:
        if principal is not None:
            raise Forbidden("this needs the admin key, which the server takes from SIGNALDB_ADMIN_KEY")
        self._service, accounts = service, service.store.accounts
        self.tenants = accounts.tenants
        self.create_tenant = partial(accounts.create_tenant, by=ADMIN)
        self.change_tenant = partial(accounts.change_tenant, by=ADMIN)
        self.delete_tenant = partial(accounts.delete_tenant, by=ADMIN)

    def backup(self) -> Generator[bytes, None, None]:
        with standing_aside():
            is_whole = self._service.writer.wait_until_stored(_BACKUP_WAIT_SECONDS)
        if not is_whole:
            raise Unavailable("a writer is down or far behind, so a backup would miss acknowledged results")
        self._service.store.audit.note_backup(ADMIN)
        return write_backup(self._service.store.database)


class TenantManager:
    """Manages one tenant, and can reach no other. Making one refuses all but its managers and the admin."""

    def __init__(self, service: Service, principal: Principal | None, tenant: str) -> None:
        if principal is not None:
            if principal.tenant_id != tenant:
                raise Forbidden("this API key belongs to another tenant")
            principal.require(MANAGE_SCOPE)
        accounts = service.store.accounts
        by = principal.actor if principal else ADMIN
        self.grantable = frozenset(SCOPES)  # The scopes that a new key may have.
        self.tenant = partial(accounts.tenant, tenant)
        self.datasets = partial(accounts.datasets, tenant)
        self.create_dataset = partial(accounts.create_dataset, tenant, by=by)
        self.delete_dataset = partial(accounts.delete_dataset, tenant, by=by)
        self.keys = partial(accounts.keys, tenant)
        self.create_key = partial(accounts.create_key, tenant, by=by)
        self.change_key = partial(accounts.change_key, tenant, by=by)
        self.rotate_key = partial(accounts.rotate_key, tenant, by=by)
        self.revoke_key = partial(accounts.revoke_key, tenant, by=by)
        self.members = partial(accounts.members, tenant)
        self.change_role = partial(accounts.change_role, tenant, by=by)
        self.remove_member = partial(accounts.remove_member, tenant, by=by)
        self.restore_member = partial(accounts.restore_member, tenant, by=by)
        self._invite = partial(accounts.invite, tenant, by=by)

    def invite(self, new: NewInvitation, base_url: str) -> Invitation:
        member, token = self._invite(new)
        link = f"{base_url}/join?token={token}"
        return Invitation(member=member, link=link, expires_at=member.invitation_expires_at)


class PersonalKeys:
    """A member's own keys. Making one refuses all but a member who has come with all of their rights."""

    def __init__(self, service: Service, principal: Principal | None) -> None:
        if principal is None or not principal.is_whole_member:
            raise Forbidden(
                "only a member manages personal keys: in a browser, or with a personal key that is not"
                " limited to scopes, datasets or a time"
            )
        accounts, tenant = service.store.accounts, principal.tenant_id
        owner, by = principal.member_id, principal.actor
        self.grantable = principal.scopes
        self.keys = partial(accounts.keys, tenant, owner=owner)
        self._create_key = partial(accounts.create_key, tenant, owner=owner, by=by)
        self.rotate_key = partial(accounts.rotate_key, tenant, owner=owner, by=by)
        self.revoke_key = partial(accounts.revoke_key, tenant, owner=owner, by=by)

    def create_key(self, new: models.NewPersonalKey) -> models.ApiKey:
        if lacking := sorted(set(new.scopes or ()) - self.grantable):
            raise Forbidden(f"a personal key has no more than your role, which lacks {', '.join(lacking)}")
        return self._create_key(new)
