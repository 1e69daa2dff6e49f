"""A run's inputs, which say whether two runs mean the same case by the same id."""

import pyarrow as pa

from signaldb_core.pairing import Inputs, inputs_of
from signaldb_query.context import Context
from signaldb_store.runs import StoredRun


def case_inputs(context: Context, run: StoredRun, results: pa.Table, spans: pa.Table) -> Inputs:
    return inputs_of(context.store.records.inputs(run))
