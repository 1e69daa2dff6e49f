"""Tools that read review queues and the judge's report. None changes a queue."""

from signaldb_core.models.base import Text
from signaldb_core.models.judging import JudgeReport, QueueList
from signaldb_query.mcp.comparisons import Reference
from signaldb_query.mcp.tool import Arguments, Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.judging import queues, report


class _GetReport(Arguments):
    name: Text
    run: Reference | None = None
    queue: Text | None = None
    offset: Offset = 0


@tool("Measure a judge against people", JudgeReport, Permission.READ_RESULTS)
def get_judge_report(context: Context, given: _GetReport) -> Page:
    """How far people agree with the evaluator `name`, where they differ, and their own pass rate."""
    found = report.judge_report(context, given.name, given.run, queue=given.queue, offset=given.offset)
    more = given.offset + len(found.disagreements) < found.total_disagreements
    return Page.of(found, "disagreements", offset=given.offset, more=more)


class _ListQueues(Arguments):
    offset: Offset = 0


@tool("List review queues", QueueList, Permission.READ_RESULTS)
def list_review_queues(context: Context, given: _ListQueues) -> Page:
    """The queues of answers for people to review, and how far each has come."""
    found = queues.list_queues(context, offset=given.offset)
    return Page.of(found, "queues", offset=given.offset, more=given.offset + len(found.queues) < found.total)
