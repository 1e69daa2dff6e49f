"""Batches for tests, built from plain dicts."""

import time
import uuid

import pyarrow as pa

from signaldb_core.access import SCOPES
from signaldb_core.models.accounts import NewApiKey, NewTenant
from signaldb_core.records import columns
from signaldb_core.records.batch import Batch
from signaldb_store import Authenticator


def table(rows, schema):
    """Only the columns that some row names, as decoders leave out the rest."""
    named = {name for row in rows for name in row}
    assert named <= set(schema.names), named - set(schema.names)
    return pa.Table.from_pylist(rows, pa.schema(field for field in schema if field.name in named))


def make_batch(dataset_key, results=(), *, spans=(), logs=(), origins=(), **fields):
    now = time.time_ns()
    results = [{"time_ns": now + 1 + n, "kind": columns.SCORE, **row} for n, row in enumerate(results)]
    spans = [{"name": "span", "start_ns": now, "end_ns": now, **row} for row in spans]
    return Batch(
        dataset_key=dataset_key,
        results=table(results, columns.RESULTS),
        spans=table(spans, columns.SPANS),
        logs=table([{"time_ns": now + 1, **row} for row in logs], columns.LOGS),
        origins=table(list(origins), columns.ORIGINS),
        **{"ingest_id": uuid.uuid4().hex, "signal": "logs", "arrived_ns": now, **fields},
    )


def new_caller(store):
    """A fresh tenant, as (its key with every scope, the caller that the key gives)."""
    name = f"t{uuid.uuid4().hex[:12]}"
    store.accounts.create_tenant(NewTenant(id=name, name=name))
    key = store.accounts.create_key(name, NewApiKey(scopes=list(SCOPES))).key
    return key, Authenticator(store.accounts).authenticate(f"Bearer {key}", None, None)
