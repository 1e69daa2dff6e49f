"""Reading, replacing and deleting agents' stored policies."""

from collections.abc import Iterable

from signaldb_core.errors import BadData, NotFound
from signaldb_core.files.run_values import check_run_values
from signaldb_core.models.decisions import PolicyList, StoredPolicy
from signaldb_core.models.gate import Policy
from signaldb_core.times import to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_store.policies import PolicyRow


def list_policies(context: Context) -> PolicyList:
    context.require(Permission.READ_RESULTS)
    return PolicyList(agents=context.store.policies.agents(context.dataset_key))


def find_policy(context: Context, agents: Iterable[str | None]) -> StoredPolicy | None:
    """That of the first of these agents which has one."""
    context.require(Permission.READ_RESULTS)
    rows = (
        context.store.policies.get(context.dataset_key, agent) for agent in dict.fromkeys(agents) if agent
    )
    return next(map(_described, filter(None, rows)), None)


def get_policy(context: Context, agent: str) -> StoredPolicy:
    if (found := find_policy(context.for_gate(), [agent])) is None:
        raise _none_for(agent)
    return found


def replace_policy(context: Context, agent: str, policy: Policy, replaces: str | None = None) -> StoredPolicy:
    """The agent need not have a run yet. `replaces` is a revision, or `none` for no policy."""
    context.require(Permission.WRITE_EVALS)
    if not (name := check_run_values({"agent": agent.strip() or None})["agent"]):
        raise BadData("`agent` is empty: name the agent that the policy is for")
    text = policy.model_dump_json(exclude_defaults=True)
    return _described(
        context.store.policies.replace(context.dataset_key, name, text, replaces, by=context.actor)
    )


def delete_policy(context: Context, agent: str) -> None:
    context.require(Permission.WRITE_EVALS)
    if not context.store.policies.delete(context.dataset_key, agent, by=context.actor):
        raise _none_for(agent)


def _none_for(agent: str) -> NotFound:
    return NotFound(f"the agent {agent[:256]!r} has no stored policy, so its gates use the default one")


def _described(row: PolicyRow) -> StoredPolicy:
    return StoredPolicy(
        agent=row.agent,
        policy=Policy.model_validate_json(row.policy),
        revision=row.revision,
        updated_at=to_datetime(row.updated_ns),
    )
