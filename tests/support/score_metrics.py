"""Production results and alerts for the tests of score metrics."""

import time
import uuid

from signaldb_core.records.columns import TASK_ERROR
from signaldb_store import tables


def put_production(tenant, *, passes=0, fails=0, errors=0, crashes=0, age_ns=0, **fields):
    shared = {
        "agent": "triage",
        "version": "1",
        "name": "Correct",
        "time_ns": time.time_ns() - age_ns,
    } | fields
    rows = [{"score": 1.0}] * passes + [{"score": 0.0}] * fails + [{"error": "timeout"}] * errors
    rows += [{"kind": TASK_ERROR, "name": None, "task_error": "boom"}] * crashes
    tenant.put([shared | row | {"trace_id": uuid.uuid4().hex} for row in rows])


def put_alert(tenant, **fields):
    row = {"id": uuid.uuid4().hex, "agent": "triage", "evaluator": "Correct", "figure": "pass_rate"}
    row |= {"state": "firing", "muted": False, "fired_ns": time.time_ns(), "body": "{}"} | fields
    with tenant.server.store.database.write() as connection:
        connection.execute(tables.alerts.insert().values(**tables.key_values(tenant.dataset_key), **row))
