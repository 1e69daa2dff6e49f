"""Members, invitations and the audit log, for the admin key or one with `tenant:manage`."""

from datetime import datetime

from signaldb_client.calls.accounts import as_text, under
from signaldb_client.connection import Connection
from signaldb_core.access import Role
from signaldb_core.models.audit import AuditLog
from signaldb_core.models.members import Invitation, Member, MemberList


class MemberCalls(Connection):
    """The methods of `Client` for members and the audit log."""

    def members(self, tenant: str) -> MemberList:
        return self._call(MemberList, "GET", under(tenant, "members"))

    def invite(
        self,
        tenant: str,
        email: str,
        *,
        role: Role | None = None,
        name: str | None = None,
        expires_at: datetime | None = None,
    ) -> Invitation:
        """Make a link that signs the person in, once. For a member, it is a new way in."""
        body = {"email": email, "role": role, "name": name, "expires_at": as_text(expires_at)}
        return self._call(Invitation, "POST", under(tenant, "invitations"), body=body, repeatable=True)

    def change_member(self, tenant: str, member_id: str, *, role: Role) -> Member:
        return self._call(Member, "PATCH", under(tenant, "members", member_id), body={"role": role})

    def remove_member(self, tenant: str, member_id: str) -> None:
        """End their sign-ins and personal keys at once."""
        self._delete(under(tenant, "members", member_id))

    def restore_member(self, tenant: str, member_id: str) -> Member:
        return self._call(Member, "POST", under(tenant, "members", member_id, "restore"))

    def audit_log(
        self,
        *,
        actor: str | None = None,
        action: str | None = None,
        target: str | None = None,
        start: str | None = None,
        end: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> AuditLog:
        """Newest first. The admin key reads that of the client's `tenant_id`, or else the server's own."""
        filters = {"actor": actor, "action": action, "target": target, "from": start, "to": end}
        return self._call(AuditLog, "GET", "/audit", {**filters, "limit": limit, "offset": offset})
