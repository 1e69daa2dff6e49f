"""Results for analysts, as Arrow tables and as files."""

import io
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING

from signaldb_client.calls.runs import RunCalls, by_id
from signaldb_client.connection import Progress
from signaldb_core.errors import BadData
from signaldb_core.remedies import not_installed

if TYPE_CHECKING:
    import pyarrow as pa


class TableCalls(RunCalls):
    """The methods of `Client` that give each result with the verdict that counts."""

    def table(
        self,
        *runs: str | Iterable[str],
        production: bool = False,
        agent: str | None = None,
        set: str | None = None,
        evaluator: str | None = None,
        start: str | None = None,
        end: str | None = None,
    ) -> "pa.Table":
        """All results of some runs, or of production from `start` to `end`, as one Arrow table.

        With runs, `agent` and `set` say where a reference such as `latest:v1` is looked for.
        """
        try:
            import pyarrow as pa
            import pyarrow.parquet
        except ModuleNotFoundError as error:
            raise not_installed(error) from None
        named = [run for each in runs for run in ([each] if isinstance(each, str) else each)]
        if production == bool(named):
            raise BadData("name some runs, or give production=True" + ", but not both" * production)
        if production and set is not None:
            raise BadData("production results have no eval set: leave out `set`")
        if not production and (start, end) != (None, None):
            raise BadData("a run's table is whole: `start` and `end` go with production=True")
        # Two references may name one run, whose results would then count twice.
        run_ids = dict.fromkeys(self.run(each, agent=agent, set=set).run_id for each in named)
        tables = []
        for run_id in run_ids or [None]:
            file = io.BytesIO()
            if run_id is None:
                self.export_production(file, agent=agent, evaluator=evaluator, start=start, end=end)
            else:
                self._download("/evals/run/table", {"id": by_id(run_id), "evaluator": evaluator}, file, None)
            tables.append(pyarrow.parquet.ParquetFile(pa.BufferReader(file.getbuffer())).read())
        return pa.concat_tables(tables)

    def export_production(
        self,
        into: IO[bytes],
        *,
        format: str = "parquet",
        agent: str | None = None,
        evaluator: str | None = None,
        start: str | None = None,
        end: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Write production results as `parquet`, `jsonl` or `csv`. After an error, `into` may hold a part."""
        asked = {"format": format, "agent": agent, "evaluator": evaluator, "from": start, "to": end}
        self._download("/evals/production/export", asked, into, progress)
