"""Settings: a tenant's members, keys and audit log, and a member's personal keys."""

from datetime import UTC, datetime, timedelta
from typing import Any

from starlette.responses import Response

from signaldb_core.access import ROLES, SCOPE_USES, SCOPES
from signaldb_core.errors import Invalid
from signaldb_core.files.eval_sets import checked
from signaldb_core.models.accounts import KeyRotation, NewApiKey, NewPersonalKey
from signaldb_core.models.members import MemberChange, NewInvitation
from signaldb_query.http.guard import base_url
from signaldb_query.operations.accounts import PersonalKeys, TenantManager
from signaldb_query.operations.audit import Auditor
from signaldb_query.operations.context import Permission
from signaldb_web.page_request import PAGE_SIZE, PageRequest

_MEMBERS, _KEYS, _PERSONAL = "/settings/members", "/settings/keys", "/settings/personal-keys"
_MAX_DAYS = 3650


def show(page: PageRequest) -> Response:
    return page.go(_MEMBERS if page.can(Permission.MANAGE) else _PERSONAL)


def show_members(page: PageRequest) -> Response:
    members, wanted = _manager(page).members(), (page.text("q") or "").lower()
    return page.render(
        "settings/members.html",
        members=[each for each in members if wanted in f"{each.email} {each.name or ''}".lower()],
        offset=page.number("offset"),
        now=datetime.now(UTC),
        roles=ROLES,
        **_edited(page, members),
    )


def invite(page: PageRequest) -> Response:
    manager = _manager(page)
    new = checked(NewInvitation, {name: page.text(name) for name in ("email", "name", "role")})
    return page.render("settings/new_link.html", invitation=manager.invite(new, base_url(page.request)))


def change_role(page: PageRequest) -> Response:
    manager = _manager(page)
    member = manager.change_role(page.required("id"), checked(MemberChange, {"role": page.text("role")}).role)
    stepped_down = member.id == page.context.principal.member_id and member.role != "admin"
    return page.go("/evals") if stepped_down else page.go(_MEMBERS, done="changed")


def remove_member(page: PageRequest) -> Response:
    _manager(page).remove_member(page.required("id"))
    return page.go(_MEMBERS, done="removed")


def restore_member(page: PageRequest) -> Response:
    _manager(page).restore_member(page.required("id"))
    return page.go(_MEMBERS, done="restored")


def show_keys(page: PageRequest) -> Response:
    holder = _key_holder(page)
    keys = holder.keys()[::-1]
    return page.render(
        "settings/keys.html",
        keys=keys,
        offset=page.number("offset"),
        is_personal=isinstance(holder, PersonalKeys),
        uses={scope: SCOPE_USES.get(scope) for scope in (*SCOPE_USES, *SCOPES) if scope in holder.grantable},
        now=datetime.now(UTC),
        **_edited(page, keys),
    )


def create_key(page: PageRequest) -> Response:
    holder = _key_holder(page)
    scopes = [each for each in SCOPES if page.text(each)]
    days, confined = min(page.number("days"), _MAX_DAYS), page.text("only_in")
    fields = {
        "name": page.text("name"),
        "scopes": scopes or None,
        "dataset_ids": confined and [confined],
        "expires_at": datetime.now(UTC) + timedelta(days=days) if days else None,
    }
    if isinstance(holder, PersonalKeys):
        key = holder.create_key(checked(NewPersonalKey, fields))
    elif scopes:
        key = holder.create_key(checked(NewApiKey, fields))
    else:
        raise Invalid("choose at least one scope")
    return page.render("settings/new_key.html", key=key)


def rotate_key(page: PageRequest) -> Response:
    holder = _key_holder(page)
    rotation = checked(KeyRotation, {"grace_seconds": page.text("grace_seconds")})
    return page.render("settings/new_key.html", key=holder.rotate_key(page.required("id"), rotation))


def revoke_key(page: PageRequest) -> Response:
    holder = _key_holder(page)
    holder.revoke_key(page.required("id"))
    return page.go(_PERSONAL if isinstance(holder, PersonalKeys) else _KEYS, done="revoked")


def show_audit(page: PageRequest) -> Response:
    auditor, offset = Auditor(page.context.service, page.context.principal), page.number("offset")
    wanted = {name: page.text(name) for name in ("actor", "action", "target")}
    log = auditor.entries(
        actor=wanted["actor"],
        action=wanted["action"],
        target=wanted["target"],
        limit=PAGE_SIZE,
        offset=offset,
    )
    return page.render(
        "settings/audit.html",
        log=log,
        offset=offset,
        kinds=list(auditor.kinds),
        is_filtered=any(wanted.values()),
    )


def _manager(page: PageRequest) -> TenantManager:
    return TenantManager(page.context.service, page.context.principal, page.context.principal.tenant_id)


def _key_holder(page: PageRequest) -> TenantManager | PersonalKeys:
    if page.request.url.path.startswith(_PERSONAL):
        return PersonalKeys(page.context.service, page.context.principal)
    return _manager(page)


def _edited(page: PageRequest, listed: list[Any]) -> dict[str, Any]:
    """`edit=VERB:ID` opens a dialog about one row."""
    verb, _, wanted = (page.text("edit") or "").partition(":")
    return {"verb": verb, "edited": next((each for each in listed if each.id == wanted), None)}
