"""A stored run that is compared with a file: its results, and what its stored eval set says of the cases."""

import io
from typing import TYPE_CHECKING

import pyarrow.parquet

from signaldb_core.errors import Forbidden
from signaldb_core.models.runs import SET_ASIDE, Run
from signaldb_core.records.columns import SCORING
from signaldb_core.scoring.run_data import RunData
from signaldb_core.scoring.set_labels import Labels

if TYPE_CHECKING:
    from signaldb_client import Client


def download(client: "Client", run: Run) -> RunData:
    export = io.BytesIO()
    client.export_run(run.run_id, export, format="parquet")
    read = [name for name in SCORING.names if name != "batch"]
    results = pyarrow.parquet.read_table(export, columns=[*read, "input", "explanation", "arrived_ns"])
    return RunData(
        # Each upload arrived at a time of its own, which is how a CI job that ran twice shows.
        results=results.rename_columns({"arrived_ns": "batch"}),
        describe=lambda figures: run.model_copy(update=dict(figures)),
        set_labels=set_labels(client, run, run.set_coverage.version if run.set_coverage else None),
        set_aside=SET_ASIDE in run.status_reasons,
        waiting=run.waiting_results or 0,
    )


def set_labels(client: "Client", run: Run, version: str | None = None) -> Labels:
    """Of the stored set that the run replayed, if any: by default as it is now."""
    try:
        cases = client.eval_set(run.set, version=version).cases if run.set and run.set_coverage else ()
    except Forbidden as error:
        raise Forbidden(f"comparing a file with {run.run_id!r} reads its eval set: {error}") from None
    return {case.id: (case.category, case.tags) for case in cases}
