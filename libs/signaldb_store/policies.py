"""Each agent's stored gate policy."""

import hashlib
import json
import time
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import SERVER, Actor, DatasetKey
from signaldb_core.errors import Conflict, Invalid
from signaldb_store import audit
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql
from signaldb_store.tables import key_values, policies, within

MAX_POLICIES = 1_000  # For each dataset.


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyRow:
    """One agent's policy, as JSON."""

    agent: str
    policy: str
    updated_ns: int

    @property
    def revision(self) -> str:
        return _revision(self.policy)


class Policies:
    """Reads, replaces and deletes policies, by the agent's name."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, dataset_key: DatasetKey, agent: str) -> PolicyRow | None:
        query = sa.select(policies.c.agent, policies.c.policy, policies.c.updated_ns)
        rows = self._database.rows(query.where(_of(dataset_key, agent)))
        return PolicyRow(**rows[0]._asdict()) if rows else None

    def agents(self, dataset_key: DatasetKey) -> list[str]:
        """Those that have a policy."""
        query = sa.select(policies.c.agent).where(within(policies, dataset_key)).order_by(policies.c.agent)
        return [row.agent for row in self._database.rows(query)]

    def replace(
        self,
        dataset_key: DatasetKey,
        agent: str,
        policy: str,
        replaces: str | None = None,
        *,
        by: Actor = SERVER,
    ) -> PolicyRow:
        """Raises `Conflict` if `replaces` is given, and is not the stored revision, or `none` for none."""
        row = PolicyRow(agent=agent, policy=policy, updated_ns=time.time_ns())
        others = sa.select(sa.func.count()).where(within(policies, dataset_key), policies.c.agent != agent)
        with self._database.write([dataset_key.tenant], alone=True) as connection:
            stored = connection.scalar(sa.select(policies.c.policy).where(_of(dataset_key, agent)))
            # A policy that is already as wanted is a retry, not a clash.
            if replaces not in (None, _revision(stored)) and stored != policy:
                raise Conflict(
                    "someone changed this agent's policy after you read it, so nothing was saved:"
                    " load it again, and repeat your change"
                )
            if connection.execute(others).scalar_one() >= MAX_POLICIES:
                raise Invalid(f"a dataset may hold the policies of {MAX_POLICIES:,} agents: delete one first")
            latest = {"policy": policy, "updated_ns": row.updated_ns}
            new = insert(policies).values(agent=agent, **key_values(dataset_key), **latest)
            connection.execute(new.on_conflict_do_update(index_elements=policies.primary_key, set_=latest))
            if stored != policy:
                detail = f"revision {_revision(stored)} to {row.revision}: {_changed_keys(stored, policy)}"
                audit.record(connection, dataset_key, by, "policy.set", agent, detail)
        return row

    def delete(self, dataset_key: DatasetKey, agent: str, *, by: Actor = SERVER) -> bool:
        """False if there was none."""
        with self._database.write([dataset_key.tenant]) as connection:
            deletion = policies.delete().where(_of(dataset_key, agent)).returning(policies.c.policy)
            if (deleted := connection.scalar(deletion)) is not None:
                audit.record(
                    connection, dataset_key, by, "policy.delete", agent, f"revision {_revision(deleted)}"
                )
        return deleted is not None


def _revision(policy: str | None) -> str:
    return hashlib.sha256(policy.encode()).hexdigest()[:8] if policy else "none"


def _changed_keys(before: str | None, after: str) -> str:
    """Not their values, which may name cases."""
    old, new = json.loads(before or "{}"), json.loads(after)
    return ", ".join(key for key in old | new if old.get(key) != new.get(key)) or "all defaults"


def _of(dataset_key: DatasetKey, agent: str) -> Sql:
    return within(policies, dataset_key) & (policies.c.agent == agent)
