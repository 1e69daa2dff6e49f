"""A result that is rejected on its way in is lost to its run."""

import pytest

from support import otlp
from support.decisions.routes import Outcome

PLACE = {otlp.RUN: "new", otlp.CASE: "c1"}
TOO_DEEP = [[[[[[[[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]]]]]]]]  # fmt: skip
EVENTS = [otlp.event({otlp.NAME: "Correctness", otlp.SCORE: 0.0})]


def left_by(export, is_json):
    read = otlp.read(export, is_json=is_json)
    assert (read.rejected, read.batch.spans.num_rows, read.batch.logs.num_rows) == (1, 0, 0)
    return read.batch.results.to_pylist()


@pytest.mark.parametrize("is_json", [False, True])
@pytest.mark.parametrize(
    "export",
    [
        otlp.logs(otlp.result(PLACE, time_unix_nano=2**63)),
        otlp.logs(otlp.result(PLACE | {"gen_ai.agent.version": "v" * 300})),
        otlp.logs(otlp.result(PLACE | {"extra": TOO_DEEP})),
        otlp.logs(otlp.result(body=TOO_DEEP), resource=PLACE),
        otlp.traces(otlp.span(PLACE, events=EVENTS, trace_id=b"")),
        otlp.traces(otlp.span(PLACE, events=EVENTS, end_time_unix_nano=2**63)),
        otlp.traces(otlp.span(PLACE | {"extra": TOO_DEEP}, events=EVENTS)),
    ],
    ids=["time", "long version", "deep attribute", "deep body", "span id", "span time", "deep span"],
)
def test_a_rejected_result_leaves_an_error_and_no_score(export, is_json):
    [row] = left_by(export, is_json)
    found = [row.get(name) for name in ("run_id", "case_id", "name", "error", "score")]
    assert found == ["new", "c1", "Correctness", "rejected_at_ingest", None]


def test_a_rejected_record_of_no_run_leaves_nothing():
    late = {"time_unix_nano": 2**63}
    for record in (otlp.result(**late), otlp.log(PLACE, **late), otlp.result({otlp.RUN: "r" * 300})):
        assert left_by(otlp.logs(record), False) == []


@pytest.mark.lengthy
@pytest.mark.parametrize("run_is_on", ["the result", "its span"])
def test_a_run_whose_failing_results_were_rejected_fails(user, run_is_on):
    tenant, ids = user.tenant, {"trace_id": otlp.TRACE_ID, "span_id": otlp.SPAN_ID}
    tenant.upload("old", [{"case_id": f"c{n}", "name": "Correctness", "score": 1} for n in range(20)])
    place = {otlp.RUN: "new"} if run_is_on == "the result" else {}
    records = [
        otlp.result(place | {otlp.CASE: f"c{n}", otlp.SCORE: score}, time_unix_nano=time, **ids)
        for n in range(20)
        for score, time in ((1.0, 0), (0.0, 2**63))
    ]
    otlp.post(tenant.server, otlp.logs(*records).SerializeToString(), tenant.headers)
    spans = otlp.traces(otlp.span({otlp.RUN: "new"}))
    otlp.post(tenant.server, spans.SerializeToString(), tenant.headers, "traces")

    answer = user.http_gate("old", "new")
    assert Outcome.of(answer) == Outcome("fail", ("lost_cases", "max_error_rate"))
    assert "lost 20 of the candidate's 40 trials" in answer["reasons"][0]["detail"]
    assert any("counted as lost: 20 results of the candidate" in note for note in answer["notes"])
    assert "rejected_at_ingest" in answer["reasons"][0]["detail"]
