"""Each dataset's settings for its evaluators."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import SERVER, Actor, DatasetKey
from signaldb_core.errors import Conflict
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_store import audit
from signaldb_store.engines.database import Database
from signaldb_store.tables import evaluator_settings as table
from signaldb_store.tables import key_values, within


class Evaluators:
    """Reads and replaces evaluators' settings, by the evaluator's name."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def settings(self, dataset_key: DatasetKey) -> dict[str, EvaluatorSettings]:
        found = self._database.rows(table.select().where(within(table, dataset_key)))
        return {row.name: EvaluatorSettings.model_validate_json(row.settings) for row in found}

    def replace_settings(
        self,
        dataset_key: DatasetKey,
        name: str,
        settings: EvaluatorSettings,
        replaces: str | None = None,
        *,
        by: Actor = SERVER,
    ) -> None:
        """Raises `Conflict` if `replaces` is given, and is not the revision of the stored settings."""
        own = within(table, dataset_key) & (table.c.name == name)
        with self._database.write([dataset_key.tenant], alone=replaces is not None) as connection:
            stored = connection.scalar(sa.select(table.c.settings).where(own)) or "{}"
            # Settings that are already as wanted are a retry, not a clash.
            known = (EvaluatorSettings.model_validate_json(stored).revision, None)
            if replaces not in known and settings.revision not in known:
                raise Conflict(
                    "someone changed this evaluator's settings after you read them, so nothing was saved:"
                    " load them again, and repeat your change"
                )
            if settings.model_dump(exclude_none=True):
                body = {"settings": settings.model_dump_json(exclude_none=True)}
                statement = insert(table).values(name=name, **key_values(dataset_key), **body)
                connection.execute(
                    statement.on_conflict_do_update(index_elements=table.primary_key, set_=body)
                )
            else:
                connection.execute(table.delete().where(own))
            # Labels are left out, as whoever reads the log may have no right to results.
            shown = {
                field: "set" if field.endswith("labels") else value
                for field, value in settings.model_dump(mode="json", exclude_none=True).items()
            }
            detail = ", ".join(f"{field} {value}" for field, value in shown.items()) or "no settings"
            audit.record(connection, dataset_key, by, "evaluator.change", name, detail)
