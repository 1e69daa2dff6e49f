"""Tools that read and try processors.

None changes one: a model that reads other people's text should not be able to switch redaction off.
"""

from typing import Annotated

from pydantic import Field, WithJsonSchema

from signaldb_core.models import processors as models
from signaldb_query.mcp.tool import Arguments, Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations import processors
from signaldb_query.operations.context import Context, Permission


class _ListProcessors(Arguments):
    offset: Offset = 0


@tool("List processors", models.ProcessorList, Permission.READ_PROCESSORS)
def list_processors(context: Context, given: _ListProcessors) -> Page:
    """List the processors that rewrite records before they are stored, in the order in which they run.

    They explain a value that is missing, changed or marked [REDACTED].
    """
    found = processors.list_processors(context)
    del found.processors[: given.offset]
    return Page.of(found, "processors", offset=given.offset)


class _TryProcessors(models.ProcessorTest, Arguments):
    processors: Annotated[
        list[models.ProcessorSpec] | None,
        Field(max_length=models.MAX_PROCESSORS),
        WithJsonSchema({"type": "array", "items": {"type": "object"}}),
    ] = None


@tool("Try processors on a payload", models.ProcessorTestResult, Permission.READ_PROCESSORS)
def test_processor(context: Context, given: _TryProcessors) -> Page:
    """Show what the stored processors, or drafts given in `processors`, would make of an OTLP/JSON export.

    Nothing is stored. A draft has a `name`, and `redact` or a `signal` and OTTL `statements` such as
    delete_key(attributes, "user.email"). A bad statement is refused with its column. A person saves the
    draft with `signaldb-cli admin processors create`.
    """
    return Page.of(processors.try_processors(context, given))
