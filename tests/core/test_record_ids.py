import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from signaldb_core.records import columns, record_ids

NOW = 1_800_000_000 * 10**9
SCHEMA = pa.schema([*columns.RESULTS, *((name, pa.int64()) for name in ("batch", "position", "arrived_ns"))])
PLACE = {"batch": 1, "position": 0, "arrived_ns": NOW}


def ids_of(rows, **place):
    table = pa.Table.from_pylist([{"time_ns": NOW - 1, **PLACE, **place, **row} for row in rows], SCHEMA)
    return record_ids.identified(table)["record_id"].to_pylist()


def test_an_id_never_changes():
    row = {
        "run_id": "r",
        "case_id": "é",
        "name": "E",
        "score": 0.5,
        "trial": 0,
        "attributes": '{"b":1,"a":2}',
    }
    assert list(map(record_ids.shown, ids_of([row, {"name": "E"}, {"name": "E"}]))) == [
        "f37e47f478dc93a7",
        "5362d98369ea3847",
        "9c9c030b5e152e2f",
    ]


texts = st.sampled_from([None, "", "a", "b", "ab"])
rows = st.fixed_dictionaries(
    {
        "case_id": texts,
        "name": texts,
        "label": texts,
        "score": st.sampled_from([None, 0.0, 1.0]),
        "trial": st.integers(0, 1),
        "tokens_in": st.sampled_from([None, 0, 1]),
        "time_ns": st.sampled_from([5, NOW - 1, NOW - 2]),
    }
)


@given(st.lists(rows, min_size=1, max_size=12))
def test_ids_are_equal_exactly_where_records_are_whatever_they_travel_with(rows):
    together = ids_of(rows)
    assert together == [ids_of([row], batch=7, arrived_ns=NOW + 9)[0] for row in rows]
    assert [together.index(each) for each in together] == [rows.index(row) for row in rows]
