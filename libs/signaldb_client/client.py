"""The client, put together from one class of calls per subject, and two calls that span them all."""

import json
from collections.abc import Mapping
from typing import Any

from signaldb_client.calls.accounts import AccountCalls
from signaldb_client.calls.arrivals import ArrivalCalls
from signaldb_client.calls.comparisons import ComparisonCalls
from signaldb_client.calls.decisions import DecisionCalls
from signaldb_client.calls.eval_sets import EvalSetCalls
from signaldb_client.calls.judging import JudgingCalls
from signaldb_client.calls.members import MemberCalls
from signaldb_client.calls.monitors import MonitorCalls
from signaldb_client.calls.overviews import OverviewCalls
from signaldb_client.calls.processors import ProcessorCalls
from signaldb_client.calls.production import ProductionCalls
from signaldb_client.calls.ranking import RankingCalls
from signaldb_client.calls.reviews import ReviewCalls
from signaldb_client.calls.runs import RunCalls
from signaldb_client.calls.tables import TableCalls
from signaldb_client.calls.uploads import UploadCalls
from signaldb_client.calls.webhooks import WebhookCalls
from signaldb_client.connection import MCP_PATH, Body
from signaldb_core.errors import BadData
from signaldb_core.models.base import Answer
from signaldb_core.models.query import Query
from signaldb_core.models.query_answers import QueryAnswer


class _McpRefusal(Answer):
    message: str


class _McpReply(Answer):
    jsonrpc: str
    result: dict[str, Any] = {}  # noqa: RUF012
    error: _McpRefusal | None = None


class Client(
    AccountCalls,
    ArrivalCalls,
    ComparisonCalls,
    DecisionCalls,
    EvalSetCalls,
    JudgingCalls,
    MemberCalls,
    MonitorCalls,
    OverviewCalls,
    ProcessorCalls,
    ProductionCalls,
    RankingCalls,
    ReviewCalls,
    TableCalls,
    RunCalls,
    UploadCalls,
    WebhookCalls,
):
    """Every route of the HTTP API. Safe to share between threads.

    A call that fails raises the `SignalDBError` that the server did, or `Unavailable` without an answer.
    """

    def query(self, document: Query | Mapping[str, object]) -> QueryAnswer:
        """Run a Query IR document. The server checks it, so it may use what only a newer server knows."""
        body = document.model_dump(exclude_none=True) if isinstance(document, Query) else dict(document)
        # Not httpx's encoder: it raises on NaN and half an emoji, where the server names the position.
        content = json.dumps(body).encode()
        # Not sent again after a 504, which would only run the same slow query anew.
        return self._call(QueryAnswer, "POST", "/query", body=Body(content))

    def mcp_request(
        self, method: str, params: Mapping[str, object] | None = None, *, repeatable: bool = False
    ) -> dict[str, Any]:
        """Send one MCP request, such as `tools/call`, and return its result. `repeatable` allows retries."""
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": dict(params or {})}
        content = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        reply = self._call(_McpReply, "POST", MCP_PATH, body=Body(content), repeatable=repeatable)
        if reply.error:
            raise BadData(reply.error.message)
        return reply.result
