"""Stored policies and recorded decisions."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from signaldb_core.models.decisions import MAX_COMMITS, CommitRun, DecisionList, PolicyList, StoredPolicy
from signaldb_core.models.gate import Policy
from signaldb_query.http.guard import Editor, Gater, Reader, api_router
from signaldb_query.http.runs import Reference
from signaldb_query.operations.decisions import commits, policies, records
from signaldb_query.operations.runs.references import Lookup

router = api_router("decisions")


@router.get("/evals/policies")
def list_policies(context: Reader) -> PolicyList:
    return policies.list_policies(context)


@router.get("/evals/policy")
def get_policy(context: Gater, agent: str) -> StoredPolicy:
    """404 if the agent has none."""
    return policies.get_policy(context, agent)


@router.put("/evals/policy")
def replace_policy(
    context: Editor,
    agent: str,
    policy: Policy,
    replaces: Annotated[
        str | None, Query(description="The stored `revision`, or `none`: 409 if that has changed.")
    ] = None,
) -> StoredPolicy:
    """It decides every gate on the agent's runs that is given no policy of its own."""
    return policies.replace_policy(context, agent, policy, replaces)


@router.delete("/evals/policy", status_code=204)
def delete_policy(context: Editor, agent: str) -> None:
    policies.delete_policy(context, agent)


@router.get("/evals/run/of-commits")
def find_run_of_commits(
    context: Gater,
    commit: Annotated[
        list[Annotated[str, Field(pattern="^[0-9a-f]{7,64}$")]], Query(min_length=1, max_length=MAX_COMMITS)
    ],
    agent: str | None = None,
    set: str | None = None,
    like: Annotated[
        str | None, Query(max_length=256, description="A version whose parameters to prefer.")
    ] = None,
) -> CommitRun:
    """The run of the first commit that has one: a whole run whose version is its hash, or starts it."""
    return commits.find_run_of(context, commit, agent=agent, set=set, like=like)


@router.get("/evals/run/decisions")
def list_decisions(
    context: Reader, id: Reference, agent: str | None = None, set: str | None = None
) -> DecisionList:
    """What gates decided about the run as their candidate."""
    return records.list_decisions(context, id, Lookup(agent=agent, set=set))
