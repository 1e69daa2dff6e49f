"""Members, invitations and the audit log."""

from signaldb_cli import output
from signaldb_cli.tables import Field, table
from signaldb_core.models.audit import AuditLog
from signaldb_core.models.base import Answer
from signaldb_core.models.members import Invitation, Member, MemberList
from signaldb_core.present import formatting


def show(answer: Answer) -> None:
    match answer:
        case MemberList():
            _show_members(answer.members)
        case Member():
            _show_members([answer])
        case Invitation():
            output.line(answer.link)
            output.note(
                f"Send this link to {answer.member.email} yourself. It signs them in as {answer.member.role},"
                f" once, until {formatting.moment(answer.expires_at)} UTC."
            )
        case AuditLog():
            _show_log(answer)


def _show_members(members: list[Member]) -> None:
    if not members:
        output.line("No members.")
    table(
        [
            Field("Member", member.email),
            Field("Id", member.id),
            Field("Role", member.role),
            Field("Status", member.status),
            Field("Signs in by", "single sign-on" if member.single_sign_on else "link or key"),
            Field("Last sign-in (UTC)", formatting.moment(member.signed_in_at)),
        ]
        for member in members
    )


def _show_log(log: AuditLog) -> None:
    if not log.entries:
        output.line("No entries.")
    table(
        [
            Field("Time (UTC)", f"{entry.time:%Y-%m-%d %H:%M:%S}"),
            Field("Who", entry.actor_name),
            Field("Action", entry.action),
            Field("Target", entry.target),
            Field("Dataset", entry.dataset or formatting.UNKNOWN),
            Field("Detail", entry.detail or ""),
        ]
        for entry in log.entries
    )
    if log.next_offset:
        output.note(f"{log.total - log.next_offset:,} more: add --offset {log.next_offset}.")
