"""A run as it is loaded, whether from a file or from the store."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from signaldb_core.models.runs import Run, RunFigures
from signaldb_core.records import arrays
from signaldb_core.records.columns import NO_ROWS
from signaldb_core.scoring.set_labels import Labels
from signaldb_core.scoring.usage import Usage
from signaldb_core.variants import params_of


@dataclass(frozen=True, kw_only=True)
class RunData:
    """All that is known of a run before any rule is applied. `line_up` takes a list of them."""

    results: pa.Table
    describe: Callable[[RunFigures], Run]  # The figures depend on the rules, and so on the other runs.
    spans: pa.Table = field(default_factory=lambda: NO_ROWS)  # Their outlines, if they were read.
    usage: Usage | None = None  # In their place: what they gave each trial when the run was scored alone.
    set_labels: Labels = field(default_factory=dict)  # From the stored eval set that it replayed.
    set_aside: bool = False  # The store could not take one of its batches.
    waiting: int = 0  # Results that name the run, and still await a span.

    @classmethod
    def of_file(
        cls,
        name: str,
        results: pa.Table,
        agent: str | None = None,
        version: str | None = None,
        set: str | None = None,
    ) -> Self:
        """`name` stands in for the run id. Rows get times in their order, as an upload's do."""
        whole = arrays.present(results, "trace_id") & ~arrays.present(results, "error")
        if "time_ns" not in results.column_names and results.num_rows:
            results = results.append_column("time_ns", pa.array(np.arange(results.num_rows)))
        about: dict[str, object] = {"run_id": name, "agent": agent, "version": version, "set": set}
        about |= {
            "params": params_of(version) or None,
            "case_subset": next(iter(arrays.encode(results, "case_subset")[0]), None),
            "started_at": None,
            "last_result_at": None,
            "status": "complete" if whole.all() else "partial",
        }
        return cls(results=results, describe=lambda figures: Run.model_validate(dict(figures) | about))
