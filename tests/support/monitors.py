"""Production traffic for monitors, and the job's look at it. The servers that tests share run no such job."""

import time
import uuid

from signaldb_core.times import HOUR, SECOND
from signaldb_store.monitors.watching import MonitorLook


def traffic(count, rate, start_ns, *, gap_ns=SECOND, **fields):
    """One result for each trace, with the failures evenly spread."""
    return [
        {
            "time_ns": start_ns + n * gap_ns,
            "trace_id": uuid.uuid4().hex,
            "agent": "triage",
            "version": "v1",
            "name": "Judge",
            "score": float(int((n + 1) * rate + 1e-9) - int(n * rate + 1e-9)),
            **fields,
        }
        for n in range(count)
    ]


def ago(hours):
    return time.time_ns() - int(hours * HOUR)


def look(tenant, later_ns=0):
    """As the writer's job would, this much later."""
    store = tenant.server.store
    found = MonitorLook(store.database, store.read_model, tenant.dataset_key, time.time_ns() + later_ns)
    list(found.steps())
    assert found.is_done


def fire(tenant, **fields):
    """A good version and then a bad one. Returns their alert."""
    tenant.put(traffic(400, 0.9, ago(3), **fields) + traffic(200, 0.4, ago(2), **fields | {"version": "v2"}))
    look(tenant)
    [alert] = tenant.get("/alerts", agent=fields.get("agent", "triage"), state="firing")["alerts"]
    return alert
