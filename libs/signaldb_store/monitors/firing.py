"""How many alerts are firing, for metrics."""

from typing import NamedTuple

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_store.engines.database import Database
from signaldb_store.tables import alerts, within


class FiringCount(NamedTuple):
    """The firing alerts about one figure. A missing agent or evaluator is empty."""

    agent: str
    evaluator: str
    figure: str
    muted: bool
    alerts: int


def count_firing(database: Database, dataset_key: DatasetKey) -> list[FiringCount]:
    alike = [alerts.c[name] for name in FiringCount._fields[:-1]]
    firing = sa.select(*alike, sa.func.count()).where(within(alerts, dataset_key), alerts.c.state == "firing")
    return [FiringCount(*row) for row in database.rows(firing.group_by(*alike).order_by(*alike))]
