"""Keeps what is slow to work out about a run among the rollups."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from pydantic import BaseModel

from signaldb_core import __version__
from signaldb_query.operations.context import Context
from signaldb_store.derived.rollups import Kind
from signaldb_store.read.runs import StoredRun

_Model = TypeVar("_Model", bound=BaseModel)


def cached_per_run(
    context: Context,
    kind: Kind,
    model: type[_Model],
    stamps: Mapping[StoredRun, str],
    compute: Callable[[StoredRun], _Model],
) -> dict[str, _Model]:
    """By run id. A run's stamp is one line with all that `compute` depends on, apart from its results."""
    rollups, found, renewed = context.store.rollups, {}, {}
    saved = rollups.load(context.dataset_key, kind, [run.run for run in stamps]) if stamps else {}
    for run, depends_on in stamps.items():
        stamp = f"{__version__} {run.results} {depends_on}\n"
        if (body := saved.get(run.run, "")).startswith(stamp):
            found[run.run_id] = model.model_validate_json(body.removeprefix(stamp))
        else:
            found[run.run_id] = compute(run)
            renewed[run.run] = stamp + found[run.run_id].model_dump_json()
    if renewed:
        rollups.save(context.dataset_key, kind, renewed)
    return found
