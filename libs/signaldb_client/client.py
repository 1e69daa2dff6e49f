"""The client, put together from one class of calls per subject."""

from signaldb_client.accounts import AccountCalls
from signaldb_client.backups import BackupCalls
from signaldb_client.comparisons import ComparisonCalls
from signaldb_client.eval_sets import EvalSetCalls
from signaldb_client.ingests import IngestCalls
from signaldb_client.mcp import McpCalls
from signaldb_client.overviews import OverviewCalls
from signaldb_client.processors import ProcessorCalls
from signaldb_client.queries import QueryCalls
from signaldb_client.runs import RunCalls
from signaldb_client.uploads import UploadCalls


class Client(
    AccountCalls,
    BackupCalls,
    ComparisonCalls,
    EvalSetCalls,
    IngestCalls,
    McpCalls,
    OverviewCalls,
    ProcessorCalls,
    QueryCalls,
    RunCalls,
    UploadCalls,
):
    """Every route of the HTTP API. Safe to share between threads.

    A call that fails raises the `SignalDBError` that the server did, or `Unavailable` without an answer.
    """
