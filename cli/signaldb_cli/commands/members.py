"""`admin member` and `admin audit`."""

from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.commands.accounts import Name, Tenant, expiry
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag
from signaldb_core.access import ROLES, Role
from signaldb_core.errors import BadData, NotFound

if TYPE_CHECKING:
    from signaldb_client import Client
    from signaldb_core.models.members import Member

members = typer.Typer(help="Manage a tenant's members.")
audit = typer.Typer()

Who = Annotated[str, typer.Argument(metavar="MEMBER", help="Their e-mail address, or id.")]
_ROLES = ", ".join(ROLES)


@members.command()
def invite(
    ctx: typer.Context,
    tenant: Tenant,
    email: Annotated[str, typer.Argument(metavar="EMAIL", help="Names them. No mail is sent.")],
    role: str | None = flag(
        "ROLE", f"One of {_ROLES}. By default viewer, or a member's present role.", "--role"
    ),
    name: Name = None,
    expires: str | None = flag("WHEN", "Like 2d, or a time. By default 7d, and at most 30d."),
    as_json: options.Json = False,
) -> None:
    """Make a link that signs a person in, once. For a member, it is a new way in."""
    checked, expires_at = None if role is None else _role(role), expiry(expires)
    made = connect(ctx, admin=True).invite(tenant, email, role=checked, name=name, expires_at=expires_at)
    output.show(made, views.members.show, as_json)


@members.command("list")
def list_members(ctx: typer.Context, tenant: Tenant, as_json: options.Json = False) -> None:
    """List a tenant's members."""
    output.show(connect(ctx, admin=True).members(tenant), views.members.show, as_json)


@members.command()
def change(
    ctx: typer.Context,
    tenant: Tenant,
    who: Who,
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help=f"One of {_ROLES}.")],
    as_json: options.Json = False,
) -> None:
    """Give a member another role."""
    client, checked = connect(ctx, admin=True), _role(role)
    changed = client.change_member(tenant, _find(client, tenant, who).id, role=checked)
    output.show(changed, views.members.show, as_json)


@members.command()
def remove(ctx: typer.Context, tenant: Tenant, who: Who) -> None:
    """Remove a member, and end their sign-ins and personal keys."""
    client = connect(ctx, admin=True)
    member = _find(client, tenant, who)
    client.remove_member(tenant, member.id)
    output.line(f"Removed {member.email} from {tenant}. Their sign-ins and personal keys have ended.")


@members.command()
def restore(ctx: typer.Context, tenant: Tenant, who: Who, as_json: options.Json = False) -> None:
    """Let a removed member sign in again."""
    client = connect(ctx, admin=True)
    restored = client.restore_member(tenant, _find(client, tenant, who, removed=True).id)
    output.show(restored, views.members.show, as_json)


@audit.command("audit")
def show_audit(
    ctx: typer.Context,
    tenant: Annotated[
        str | None,
        typer.Argument(
            metavar="[TENANT]", help="By default the key's own; for the admin key, the server's log."
        ),
    ] = None,
    actor: str | None = flag("WHO", "An e-mail address, a key's id or name, or an actor's id."),
    action: str | None = flag("NAME", "Like run.delete, or run for all of those."),
    target: str | None = flag("NAME", "The name or id of what was changed."),
    start: str | None = flag("TIME", "Start of the range, like now-7d.", "--from"),
    end: str | None = flag("TIME", "End of the range.", "--to"),
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: options.Json = False,
) -> None:
    """Show who changed what, newest first."""
    log = connect(ctx, admin=True, tenant=tenant).audit_log(
        actor=actor, action=action, target=target, start=start, end=end, limit=limit, offset=offset
    )
    output.show(log, views.members.show, as_json)


def _role(name: str) -> Role:
    if name not in ROLES:
        raise BadData(f"--role must be one of {_ROLES}")
    return name


def _find(client: "Client", tenant: str, who: str, *, removed: bool = False) -> "Member":
    found = [
        each
        for each in client.members(tenant).members
        if who.lower() in (each.id, each.email.lower()) and (each.status == "removed") == removed
    ]
    if not found:
        raise NotFound(f"tenant {tenant} has no {'removed ' * removed}member {who}")
    if found[1:]:
        raise BadData(
            f"several members have that address: give one of the ids {', '.join(m.id for m in found)}"
        )
    return found[0]
