"""Who is calling, and what they may touch."""

from dataclasses import dataclass
from typing import Literal, get_args

from signaldb_core.errors import Forbidden

_AREAS = ("traces", "logs", "metrics", "profiles", "evals", "processors", "schema")
MANAGE_SCOPE = "tenant:manage"
UPLOAD_SCOPE, REVIEW_SCOPE, SCORE_SCOPE = "evals:upload", "evals:review", "evals:score"
DATA_SCOPES = tuple(f"{area}:{right}" for area in _AREAS for right in ("read", "write"))
SCOPES = (*DATA_SCOPES, UPLOAD_SCOPE, REVIEW_SCOPE, SCORE_SCOPE, MANAGE_SCOPE)
READ_RESULTS = ("evals:read", "logs:read")
# The scopes that most keys need, and what for.
SCOPE_USES = {
    UPLOAD_SCOPE: "for CI: upload, close and gate runs",
    "evals:read": "read runs and sets",
    "evals:write": "upload, pin, delete, and change sets and settings",
    SCORE_SCOPE: "only attach scores to production traces",
    "traces:read": "read traces",
    "logs:write": "send results and logs over OTLP",
    "traces:write": "send traces over OTLP",
    MANAGE_SCOPE: "manage members and keys, and so give any scope",
}

Role = Literal["viewer", "reviewer", "editor", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)  # Each may do all that those before it may.
_VIEWING = frozenset(f"{area}:read" for area in _AREAS if area != "processors")
ROLE_SCOPES: dict[Role, frozenset[str]] = {
    "viewer": _VIEWING,
    "reviewer": _VIEWING | {REVIEW_SCOPE},
    # Processors decide which secrets are kept out of the store, so only an admin changes them.
    "editor": frozenset(SCOPES) - {"processors:write", MANAGE_SCOPE},
    "admin": frozenset(SCOPES),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Actor:
    """Who did something. Store `id` to refer to them: it never changes, and is never given to another."""

    id: str  # `member:ID`, `key:ID`, `admin` or `server`.
    name: str  # For people to read: an e-mail address, or a key's name.
    key_id: str | None = None  # The key that was used, be it a member's personal one.


ADMIN = Actor(id="admin", name="the admin key")
SERVER = Actor(id="server", name="the server")


@dataclass(frozen=True, slots=True, kw_only=True)
class AccessRule:
    """Gives a role in a tenant to whoever signs in by single sign-on with this group, domain or address."""

    kind: Literal["group", "domain", "email"]
    value: str
    tenant: str
    role: Role


@dataclass(frozen=True, slots=True, order=True)
class DatasetKey:
    """The internal ids that every read and write is confined to. They are never reused."""

    tenant: int
    dataset: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Principal:
    """Whoever makes a request, once authenticated: the one dataset they act on, and their scopes."""

    actor: Actor
    dataset_key: DatasetKey
    tenant_id: str
    dataset_id: str
    scopes: frozenset[str]
    # Only a member has these.
    member_id: str | None = None
    role: Role | None = None
    # Whether they came with all of their member's rights, and not with a narrower personal key.
    is_whole_member: bool = False
    # The datasets that the key is confined to; None for all of the tenant's.
    dataset_ids: tuple[str, ...] | None = None
    # The tenant's ingest limit; None for no limit.
    records_per_second: int | None = None
    # The dataset's processors, as stored. They come with the key, so ingest never lacks them.
    processors: tuple[str, ...] = ()

    @property
    def key_id(self) -> str | None:
        """None for a member who signed in without a key."""
        return self.actor.key_id

    def can(self, *any_of: str) -> bool:
        return not self.scopes.isdisjoint(any_of)

    def require(self, *any_of: str) -> None:
        if not self.can(*any_of):
            is_role = self.role and ROLE_SCOPES[self.role].isdisjoint(any_of)
            who = f"the role {self.role} does not allow this, which" if is_role else "this API key"
            raise Forbidden(f"{who} needs the scope {' or '.join(any_of)}")
