"""A tenant's members, and the invitations that make them."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from signaldb_core.access import Role
from signaldb_core.models.accounts import Expiry, Name
from signaldb_core.models.base import Answer, Moment, Request

MAX_EMAIL_CHARACTERS = 320


def checked_email(text: str) -> str:
    """In lower case. Only ASCII letters change, since Unicode would fold some other letters into them."""
    text = text.strip()
    if len(text) > MAX_EMAIL_CHARACTERS or not (text.isprintable() and re.fullmatch(r"[^@ ]+@[^@ ]+", text)):
        raise ValueError("write an e-mail address, like ana@example.com")
    return text.encode().lower().decode()


class NewInvitation(Request):
    """Someone to invite, or a member who needs a new link to sign in."""

    email: Annotated[str, AfterValidator(checked_email)]
    name: Name | None = None
    role: Role | None = Field(default=None, description="By default a member's present one, else `viewer`.")
    expires_at: Expiry | None = Field(default=None, description="By default in 7 days; at most in 30.")


class MemberChange(Request):
    """A member's new role."""

    role: Role


class Member(Answer):
    """A person with a role in one tenant."""

    id: str
    email: str
    name: str | None
    role: Role
    status: Literal["invited", "active", "lapsed", "removed"] = Field(
        description="`lapsed` means that the provider of single sign-on has not vouched for them lately."
    )
    single_sign_on: bool
    created_at: Moment
    signed_in_at: Moment | None
    invitation_expires_at: Moment | None = Field(description="Null unless a link has yet to be used.")


class MemberList(Answer):
    """A tenant's members, with those who were removed."""

    members: list[Member]


class Invitation(Answer):
    """A link that signs one member in, once. It is shown only here."""

    member: Member
    link: str
    expires_at: Moment
