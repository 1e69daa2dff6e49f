"""The client, put together from one class of calls per subject."""

from signaldb_client.calls.accounts import AccountCalls
from signaldb_client.calls.comparisons import ComparisonCalls
from signaldb_client.calls.decisions import DecisionCalls
from signaldb_client.calls.eval_sets import EvalSetCalls
from signaldb_client.calls.mcp import McpCalls
from signaldb_client.calls.members import MemberCalls
from signaldb_client.calls.overviews import OverviewCalls
from signaldb_client.calls.processors import ProcessorCalls
from signaldb_client.calls.queries import QueryCalls
from signaldb_client.calls.runs import RunCalls
from signaldb_client.calls.uploads import UploadCalls


class Client(
    AccountCalls,
    ComparisonCalls,
    DecisionCalls,
    EvalSetCalls,
    McpCalls,
    MemberCalls,
    OverviewCalls,
    ProcessorCalls,
    QueryCalls,
    RunCalls,
    UploadCalls,
):
    """Every route of the HTTP API. Safe to share between threads.

    A call that fails raises the `SignalDBError` that the server did, or `Unavailable` without an answer.
    """
