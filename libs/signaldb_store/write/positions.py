"""How far each writer's log has been stored. A commit moves that mark together with the rows."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.errors import Unavailable
from signaldb_store.tables import wal_positions


class PositionMoved(Unavailable):
    """The store has lost commits of this log, or holds one whose answer was lost. Nothing was stored."""

    def __init__(self) -> None:
        super().__init__("the store's position in the log is not the expected one")


@dataclass(frozen=True, slots=True)
class WalPosition:
    """All batches through `sequence` are stored. Tenants take turns, so some are stored further."""

    wal_id: str
    sequence: int
    ahead: Mapping[int, int] = field(default_factory=dict)  # By tenant.
    # If given, the commit fails with `PositionMoved` unless the store is exactly there.
    previous: "WalPosition | None" = field(default=None, compare=False, repr=False)

    @property
    def furthest(self) -> int:
        return max([self.sequence, *self.ahead.values()])

    def of(self, tenant: int) -> int:
        return max(self.sequence, self.ahead.get(tenant, 0))

    def covers(self, other: "WalPosition") -> bool:
        return self.sequence >= other.sequence and all(self.of(t) >= at for t, at in other.ahead.items())


def read_position(connection: sa.Connection, wal_id: str) -> WalPosition:
    query = sa.select(wal_positions.c.sequence, wal_positions.c.ahead).where(wal_positions.c.wal_id == wal_id)
    sequence, ahead = connection.execute(query).one_or_none() or (0, None)
    return WalPosition(wal_id, sequence, dict(json.loads(ahead or "[]")))


def advance(connection: sa.Connection, position: WalPosition | None) -> None:
    if position is None:
        return
    column = wal_positions.c
    if (previous := position.previous) is None:
        statement = insert(wal_positions).values(wal_id=position.wal_id, sequence=position.sequence)
        furthest = sa.func.greatest(column.sequence, statement.excluded.sequence)
        connection.execute(
            statement.on_conflict_do_update(index_elements=["wal_id"], set_={"sequence": furthest})
        )
        return
    moving = wal_positions.update().where(
        column.wal_id == position.wal_id,
        column.sequence == previous.sequence,
        column.ahead == _ahead(previous),
    )
    moving = moving.values(sequence=position.sequence, ahead=_ahead(position))
    if not connection.execute(moving.returning(column.sequence)).all():
        raise PositionMoved


def _ahead(position: WalPosition) -> str | None:
    return json.dumps(sorted(position.ahead.items())) if position.ahead else None
