"""Cached tokens are priced, under whichever name they came and whichever release stored them."""

from dataclasses import replace

import pytest

from signaldb_client import Client
from signaldb_core.records import columns
from signaldb_core.records.attributes import SPAN_COLUMNS
from signaldb_core.scoring.usage import usage_of_trace
from support import otlp
from support.batches import make_batch, new_caller

SAMPLE = (otlp.SAMPLES.parent / "faults" / "otlp-cached-tokens.json").read_bytes()
CALL = {
    "gen_ai.request.model": "claude-haiku-4-5",
    "gen_ai.usage.input_tokens": 10_000,
    "gen_ai.usage.output_tokens": 0,
}
# At $1 for a million input tokens, $0.10 for reads, $1.25 for writes, $2 for an hour, and $5 for output.
COSTS = {
    "cache_read_tokens": (8000, 0.0028),
    "cache_write_tokens": (8000, 0.012),
    "cache_write_1h_tokens": (8000, 0.018),
    "total_tokens": (12_000, 0.02),
}
DETAILS = {key: COSTS[column.name] for key, column in SPAN_COLUMNS.items() if column.name in COSTS}


def as_format_1(spans):
    return spans.select([name for name in spans.column_names if name not in columns.TOKEN_DETAILS.names])


def test_a_run_that_reads_from_the_cache_costs_less(tenant):
    otlp.post(tenant.server, SAMPLE, tenant.headers | otlp.JSON, "traces").raise_for_status()
    tenant.settle()
    [run] = tenant.get("/evals/runs", **{"from": "0", "to": "2262-01-01T00:00:00Z"})["runs"]
    assert (run["tokens"], run["cost_usd"]) == (10_100, pytest.approx(0.01475))


@pytest.mark.lengthy
@pytest.mark.parametrize("is_json", [False, True])
def test_each_name_of_a_count_is_priced(is_json):
    for key, (count, cost) in DETAILS.items():
        spans = otlp.read(otlp.traces(*[otlp.span(CALL | {key: count})] * 100), is_json=is_json).batch.spans
        assert usage_of_trace(spans).cost_usd == pytest.approx([cost]), key


def test_spans_that_format_1_stored_cost_the_same(store):
    dataset_key, other = (new_caller(store)[1].dataset_key for _ in range(2))

    def commit(where, counts):
        sent = [
            otlp.span(CALL | count, trace_id=bytes([number + 1] * 16)) for number, count in enumerate(counts)
        ]
        spans = as_format_1(otlp.read(otlp.traces(*sent), is_json=True).batch.spans)
        store.commits.commit([replace(make_batch(where), spans=spans.drop_columns("origin"))], None)

    commit(other, [{key: 1} for key in DETAILS])
    commit(dataset_key, [*({key: count} for key, (count, _) in DETAILS.items()), {"cache": "none"}])
    trace_ids = [bytes([number + 1] * 16).hex() for number in range(len(DETAILS) + 1)]
    outlines = store.records.outlines(dataset_key, trace_ids).sort_by("trace_id")
    costs = [usage_of_trace(outlines.slice(at, 1)).cost_usd[0] for at in range(outlines.num_rows)]
    assert costs == pytest.approx([*(cost for _, cost in DETAILS.values()), 0.01])


def test_a_run_whose_spans_an_older_writer_stored_costs_the_same(tenant):
    batch = otlp.read(
        SAMPLE, "traces", is_json=True, dataset_key=(tenant.dataset_key.tenant, tenant.dataset_key.dataset)
    ).batch
    tenant.server.store.commits.commit([replace(batch, spans=as_format_1(batch.spans))], None)
    with Client(tenant.server.api_url, tenant.key) as client:
        client.close_run("cached")
        assert client.run("cached").cost_usd == pytest.approx(0.01475)
