"""A tenant's members and invitations."""

from fastapi import Request

from signaldb_core.models import members as models
from signaldb_query.http.accounts import Manager
from signaldb_query.http.guard import api_router, base_url

router = api_router("members")


@router.get("/tenants/{tenant}/members")
def list_members(manager: Manager) -> models.MemberList:
    return models.MemberList(members=manager.members())


@router.post("/tenants/{tenant}/invitations", status_code=201)
def invite_member(manager: Manager, request: Request, new: models.NewInvitation) -> models.Invitation:
    """Makes a link that signs one person in, once. Nothing is sent: pass it on yourself."""
    return manager.invite(new, base_url(request))


@router.patch("/tenants/{tenant}/members/{id}")
def change_member(manager: Manager, tenant: str, id: str, change: models.MemberChange) -> models.Member:
    return manager.change_role(id, change.role)


@router.delete("/tenants/{tenant}/members/{id}", status_code=204)
def remove_member(manager: Manager, tenant: str, id: str) -> None:
    """Ends their sign-ins, personal keys and unused links at once. Single sign-on keeps them out too."""
    manager.remove_member(id)


@router.post("/tenants/{tenant}/members/{id}/restore")
def restore_member(manager: Manager, tenant: str, id: str) -> models.Member:
    """Lets a removed member sign in again, by single sign-on or with a new link."""
    return manager.restore_member(id)
