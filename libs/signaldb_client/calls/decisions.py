"""Stored policies and recorded decisions."""

from collections.abc import Sequence

from signaldb_client.connection import Connection, Params
from signaldb_core.models.decisions import CommitRun, DecisionList, PolicyList, StoredPolicy
from signaldb_core.models.gate import Policy


class DecisionCalls(Connection):
    """The methods of `Client` for the policy that gates an agent, and for what gates have decided."""

    def policies(self) -> PolicyList:
        return self._call(PolicyList, "GET", "/evals/policies")

    def policy(self, agent: str) -> StoredPolicy:
        """Raises `NotFound` if the agent has none."""
        return self._call(StoredPolicy, "GET", "/evals/policy", {"agent": agent})

    def set_policy(self, agent: str, policy: Policy, *, replaces: str | None = None) -> StoredPolicy:
        """With `replaces`, a revision or `none`, it raises `Conflict` if the stored policy is another."""
        body = policy.model_dump(mode="json", exclude_defaults=True)
        return self._call(StoredPolicy, "PUT", "/evals/policy", {"agent": agent, "replaces": replaces}, body)

    def delete_policy(self, agent: str) -> None:
        self._delete("/evals/policy", {"agent": agent})

    def run_of_commits(
        self,
        commits: Sequence[str],
        *,
        agent: str | None = None,
        set: str | None = None,
        like: str | None = None,
    ) -> CommitRun:
        """The run of the first of these git commits that has one, by its version.

        Runs with the parameters of the version `like` come before those with none.
        """
        asked: Params = {"commit": list(commits), "agent": agent, "set": set, "like": like}
        return self._call(CommitRun, "GET", "/evals/run/of-commits", asked)

    def decisions(self, run: str, *, agent: str | None = None, set: str | None = None) -> DecisionList:
        """The recorded decisions on a run, newest first."""
        return self._call(
            DecisionList, "GET", "/evals/run/decisions", {"id": run, "agent": agent, "set": set}
        )
