"""The tool that reads the audit log.

None changes keys or members: a model that reads other people's text should not be able to let anyone in.
"""

from signaldb_core.models.audit import AuditLog
from signaldb_core.models.base import Text
from signaldb_query.mcp.tool import Arguments, Limit, Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.audit import Auditor
from signaldb_query.operations.context import Context, Permission


class _ListAuditEntries(Arguments):
    actor: Text | None = None
    action: Text | None = None
    target: Text | None = None
    limit: Limit = 50
    offset: Offset = 0


@tool("Read the audit log", AuditLog, Permission.MANAGE)
def list_audit_entries(context: Context, given: _ListAuditEntries) -> Page:
    """List who changed what, newest first. `action` is like run.pin, or a kind such as run or policy."""
    asked = given.model_dump(exclude=set(Arguments.model_fields))
    found = Auditor(context.service, context.principal).entries(**asked)
    more, found.next_offset = found.next_offset is not None, None  # The page may yet be cut shorter.
    return Page.of(found, "entries", offset=given.offset, more=more)
