"""An uploaded file becomes a Batch of the same results that OTLP would have carried."""

import hashlib
import json
from dataclasses import astuple, dataclass

import numpy as np
import pyarrow as pa

from signaldb_core.access import DatasetKey
from signaldb_core.files.options import ReadOptions
from signaldb_core.records.attributes import to_json
from signaldb_core.records.batch import Batch
from signaldb_core.records.columns import RESULTS
from signaldb_ingest.layouts import LAYOUTS

_SCOPE_NAME = "signaldb.evals.upload"
_INFO = 9


@dataclass(frozen=True, slots=True, kw_only=True)
class UploadedRun:
    """The run that an upload goes into."""

    run_id: str
    agent: str
    version: str
    set: str


def ingest_id_of(
    dataset_key: DatasetKey, run: UploadedRun, format: str, options: ReadOptions, data: bytes
) -> str:
    """The same for a resend, however its format was made known, and different for anything else.

    These ids are stored: a change to what goes into them would let a retry count twice.
    """
    chosen = [options.case_column, options.score_columns, options.system, *options.instance_ids]
    digest = hashlib.sha256(
        json.dumps([dataset_key.tenant, dataset_key.dataset, *astuple(run), format, *chosen]).encode()
    )
    digest.update(data)
    return digest.hexdigest()[:32]


def upload_batch(
    results: pa.Table, *, dataset_key: DatasetKey, run: UploadedRun, ingest_id: str, arrived_ns: int
) -> Batch:
    rows = results.num_rows
    # One nanosecond apart, so that rows keep the file's order.
    results = results.append_column("time_ns", pa.array(np.arange(rows, dtype=np.int64) + arrived_ns))
    constants = {
        "origin": 0,
        "severity_number": _INFO,
        "severity_text": "INFO",
        "source": "upload",
        "run_id": run.run_id,
        "agent": run.agent,
        "version": run.version,
        "set": run.set,
    }
    for name, value in constants.items():
        results = results.append_column(name, pa.repeat(pa.scalar(value, RESULTS.field(name).type), rows))
    origin = {
        "origin": 0,
        "service_name": run.agent,
        "resource_attributes": to_json({"service.name": run.agent, "service.version": run.version}),
        "scope_name": _SCOPE_NAME,
    }
    return Batch(
        dataset_key=dataset_key,
        ingest_id=ingest_id,
        signal="upload",
        arrived_ns=arrived_ns,
        upload_run_id=run.run_id,
        origins=LAYOUTS["origins"].table([origin]),
        results=results,
    )
