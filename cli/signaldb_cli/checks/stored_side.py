"""A stored run that is compared with a file: its results, and what its stored eval set says of the cases."""

import io
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow.parquet

from signaldb_core.errors import Forbidden
from signaldb_core.gate.local import LocalRun
from signaldb_core.records.columns import SCORING

if TYPE_CHECKING:
    from signaldb_client import Client


def download(client: "Client", reference: str, agent: str | None, set: str | None) -> LocalRun:
    run, export = client.run(reference, agent=agent, set=set), io.BytesIO()
    client.export_run(run.run_id, export, format="parquet")
    read = [name for name in SCORING.names if name != "batch"]
    results = pyarrow.parquet.read_table(export, columns=[*read, "input", "explanation", "arrived_ns"])
    # Each upload arrived at a time of its own, which is how a CI job that ran twice shows.
    return LocalRun(run.run_id, results.rename_columns({"arrived_ns": "batch"}), stored=run)


def with_set(client: "Client", stored: LocalRun, file: LocalRun) -> tuple[LocalRun, LocalRun]:
    """Each with the cases that it replayed. The file is taken to replay the set as it is now."""
    run = stored.stored
    if not (run and run.set and run.set_coverage):
        return stored, file
    try:
        replayed = client.eval_set(run.set, version=run.set_coverage.version)
        stored = replace(stored, set_cases=replayed.cases)
        if file.set in (None, run.set):
            file = replace(file, set_cases=client.eval_set(run.set).cases)
    except Forbidden as error:
        raise Forbidden(f"comparing a file with {run.run_id!r} reads its eval set: {error}") from None
    return stored, file
