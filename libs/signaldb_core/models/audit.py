"""The audit log."""

from pydantic import Field

from signaldb_core.models.base import Answer, Moment, Omittable


class AuditEntry(Answer):
    """One change or sign-in."""

    time: Moment
    actor: str = Field(description="`member:ID`, `key:ID`, `admin` or `server`.")
    action: str = Field(description="Like `run.delete`.")
    target: str = Field(description="The name or id of what was changed.")
    actor_name: str = Field(description="The member's e-mail address or the key's name, at that time.")
    key_id: str | None = Field(description="The key that was used, if any.")
    dataset: str | None
    detail: str | None


class AuditLog(Answer):
    """One page of entries, newest first."""

    entries: list[AuditEntry]
    total: int
    next_offset: Omittable[int | None] = Field(default=None, description="Absent on the last page.")
