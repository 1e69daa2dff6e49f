"""A result in no run counts as production, even while it awaits a span that may yet name one."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_store.tables import results, waiting_results, within

# One that is `only_in_trial` is no result at all unless its span says so.
UNCLAIMED = waiting_results.c.run_id.is_(None) & waiting_results.c.only_in_trial.is_(None)


def counted(
    dataset_key: DatasetKey, names: Sequence[str], condition: Callable[[sa.Table], sa.ColumnElement[bool]]
) -> sa.Subquery:
    """The settled and the unclaimed results that meet the condition, with their `run`.

    It is one statement, so a result that is just being settled is seen once.
    """
    settled, waiting = (
        sa.select(*(table.c[name] for name in names)).where(within(table, dataset_key), condition(table))
        for table in (results, waiting_results)
    )
    no_run = sa.cast(sa.null(), sa.BigInteger).label("run")
    return sa.union_all(
        settled.add_columns(results.c.run), waiting.add_columns(no_run).where(UNCLAIMED)
    ).subquery()
