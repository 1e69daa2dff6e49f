"""Tools that read stored policies and recorded decisions. None changes either."""

from signaldb_core.models.base import Text
from signaldb_core.models.decisions import DecisionList, StoredPolicy
from signaldb_query.mcp.comparisons import Reference, RunLookup
from signaldb_query.mcp.tool import Arguments, Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.decisions import policies, records


class _GetPolicy(Arguments):
    agent: Text


@tool("Get an agent's gate policy", StoredPolicy, Permission.READ_RESULTS)
def get_gate_policy(context: Context, given: _GetPolicy) -> Page:
    """The stored policy that gates an agent's runs. An agent without one has the default policy."""
    return Page.of(policies.get_policy(context, given.agent))


class _ListDecisions(RunLookup):
    run: Reference
    offset: Offset = 0


@tool("List a run's gate decisions", DecisionList, Permission.READ_RESULTS)
def list_gate_decisions(context: Context, given: _ListDecisions) -> Page:
    """What gates, as in CI, decided about a run: newest first, with the baseline, policy and reasons."""
    found = records.list_decisions(context, given.run, given.lookup)
    del found.decisions[: given.offset]
    return Page.of(found, "decisions", offset=given.offset)
