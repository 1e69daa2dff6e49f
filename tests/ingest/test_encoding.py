import struct
from dataclasses import fields, replace

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_core.access import DatasetKey
from signaldb_core.records import columns
from signaldb_core.records.batch import Batch, Rejection
from signaldb_ingest.codec import NewerBatch, decode, encode
from support.batches import make_batch

PLACE = DatasetKey(2**62, 3)
TEXT = st.text(max_size=12)
RESULTS = st.lists(
    st.fixed_dictionaries(
        {},
        optional={
            "case_id": st.none() | TEXT,
            "score": st.none() | st.floats(allow_nan=False),
            "trial": st.integers(-(2**63), 2**63 - 1),
        },
    ),
    max_size=5,
)


def plain(batch):
    values = {field.name: getattr(batch, field.name) for field in fields(Batch)}
    return {name: v.to_pylist() if isinstance(v, pa.Table) else v for name, v in values.items()}


@given(RESULTS, RESULTS, st.integers(0, 4), st.none() | TEXT, TEXT)
def test_a_batch_comes_back_the_same_however_its_tables_are_chunked(first, second, skip, run_id, detail):
    batch = make_batch(
        PLACE,
        first,
        spans=[{"trace_id": "ab"}],
        logs=[{"body": detail}],
        origins=[{"origin": 0}],
        upload_run_id=run_id,
        rejections=(Rejection(reason="invalid_span_id", detail=detail, count=2),),
    )
    batch = replace(batch, results=columns.stack([batch.results, make_batch(PLACE, second).results])[skip:])
    assert plain(decode(encode(batch))) == plain(batch)


def test_a_batch_may_hold_no_rows():
    batch = Batch(dataset_key=PLACE, ingest_id="0" * 32, signal="metrics", arrived_ns=2**63 - 1)
    assert plain(decode(encode(batch))) == plain(batch)


def test_a_slice_does_not_carry_the_rest_of_its_table():
    batch = make_batch(PLACE, [{"explanation": "x" * 1000}] * 100)
    assert len(encode(replace(batch, results=batch.results[40:41]))) < 2500


def test_a_newer_format_is_named_rather_than_misread():
    with pytest.raises(NewerBatch, match=r"format 3.*upgrade"):
        decode(struct.pack("<H", 3) + encode(make_batch(PLACE))[2:])
