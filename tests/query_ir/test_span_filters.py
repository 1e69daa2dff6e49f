"""The filter that other readers of spans share."""

import pytest

from signaldb_core.errors import BadData
from signaldb_core.models.query import Predicate
from signaldb_core.times import MAX_NS
from signaldb_store.engines.sql import bounded
from signaldb_store.query_ir.spans import matching_spans


def test_spans_are_filtered_at_every_level_and_come_once(tenant):
    def span(n, attributes):
        ids = {"trace_id": f"{n:032x}", "span_id": f"{n:016x}"}
        return ids | {"name": f"s{n}", "origin": 0, "attributes": attributes}

    spans = [span(1, '{"tier":"gold","n":2}'), span(2, '{"n":"2"}'), span(3, None)]
    for _ in range(2):
        tenant.put(spans=spans, origins=[{"origin": 0, "resource_attributes": '{"tier":"free"}'}])
    database = tenant.server.store.database

    def names(*filters):
        query = matching_spans(
            tenant.dataset_key, (0, MAX_NS), list(map(Predicate.model_validate, filters)), 0
        )
        with database.read() as connection, bounded(connection):
            found = sorted(database.fetch(connection, query)["name"].to_pylist())
            assert sorted(row.name for row in connection.execute(query)) == found
        return found

    assert names() == ["s1", "s2", "s3"]
    assert names({"field": "tier", "op": "regex", "value": r"(?i)^FR\w+\b"}) == ["s2", "s3"]
    assert names({"field": "n", "op": "gt", "value": 1}, {"field": "is_root", "op": "eq", "value": True}) == [
        "s1"
    ]
    assert names({"field": "trace_id", "op": "in", "value": [f"{2:032x}"]}) == ["s2"]
    with pytest.raises(BadData, match=r"filters\[0\].value"):
        names({"field": "name", "op": "eq", "value": 1})
