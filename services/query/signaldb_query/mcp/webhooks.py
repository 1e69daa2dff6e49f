"""The tool that reads webhooks.

None changes them: a model that reads other people's text should not be able to send data elsewhere.
"""

from signaldb_core.models.webhooks import WebhookList
from signaldb_query.mcp.tool import Arguments, Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.webhooks import WebhookManager


class _ListWebhooks(Arguments):
    offset: Offset = 0


@tool("List webhooks", WebhookList, Permission.MANAGE)
def list_webhooks(context: Context, given: _ListWebhooks) -> Page:
    """Where alerts are sent, with each webhook's pending and failed messages and its last error."""
    found = WebhookManager(context).listed()
    del found.webhooks[: given.offset]
    return Page.of(found, "webhooks", offset=given.offset)
