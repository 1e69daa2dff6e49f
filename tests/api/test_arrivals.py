"""No arriving trace is missed, and only a complete one of production gives an answer."""

import json
import threading
import time

import pytest

from signaldb_client import Client
from signaldb_core.errors import BadData, Conflict, Unavailable
from signaldb_core.models.scores import NewScore
from signaldb_core.text import CUT_MARK
from signaldb_core.times import DAY, MINUTE
from signaldb_query.operations.production import arrivals
from signaldb_store.read import arriving
from signaldb_store.write import commits
from support.live_traffic import span_row, trace_id
from support.tenant import Tenant


@pytest.fixture
def client(tenant):
    with Client(tenant.server.api_url, tenant.key, retry=False) as made:
        yield made


def read_on(client, cursor=None, **window):
    found, more = [], True
    while more:
        page = client.arrivals(cursor, **window)
        found, cursor, more = found + page.trace_ids, page.cursor, page.more
    return [int(each, 16) for each in found], cursor


def test_a_follower_gets_its_range_and_then_all_that_arrives_however_old(tenant, client, monkeypatch):
    monkeypatch.setattr(arriving, "SPANS_AT_ONCE", 2)
    long_ago = {"start_ns": time.time_ns() - 3 * DAY}
    tenant.put(spans=[span_row(1, **long_ago), *map(span_row, (2, 3, 4))])
    tenant.put(spans=[span_row(5), span_row(6, operation=None)])
    other = Tenant(tenant.server)
    other.put(spans=[span_row(7)])
    found, cursor = read_on(client)
    assert found == [2, 3, 4, 5]
    _, of_a_range = read_on(client, start="now-1h", end="now")

    tenant.put(spans=[span_row(8, **long_ago)])
    assert read_on(client, of_a_range)[0] == []
    found, cursor = read_on(client, cursor)
    assert (found, read_on(client, cursor)) == ([8], ([], cursor))
    assert read_on(client, start="now-4d", end="now-2d")[0] == [1, 8]

    with pytest.raises(Conflict):
        client.arrivals(other.get("/evals/arrivals")["cursor"])
    with pytest.raises(BadData):
        client.arrivals(cursor + "9" * 19)


@pytest.mark.parametrize("engine", ["postgres"])
def test_the_cursor_never_passes_a_commit_that_is_under_way(tenant, client, monkeypatch):
    _, cursor = read_on(client)
    numbered, go_on, merge = threading.Event(), threading.Event(), commits.merge

    def slowly(database, connection, table, *more, **named):
        if threading.current_thread() is slow and table.name == "origins":  # Its batch has a number by now.
            numbered.set()
            go_on.wait(60)
        return merge(database, connection, table, *more, **named)

    monkeypatch.setattr(commits, "merge", slowly)
    slow = threading.Thread(target=tenant.put, kwargs={"spans": [span_row(1)]})
    slow.start()
    try:
        assert numbered.wait(60)
        tenant.put(spans=[span_row(2)])
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match="earlier spans"):
            patch.setattr(arrivals, "DECISION_WAIT_SECONDS", 0.1)
            client.arrivals(cursor)
    finally:
        go_on.set()
        slow.join()
    assert sorted(read_on(client, cursor)[0]) == [1, 2]


def test_a_trace_waits_for_its_root_and_then_for_quiet(tenant, client):
    def ago(minutes):
        return {"arrived_ns": time.time_ns() - minutes * MINUTE}

    remote = {"claims": '{"remote":true}'}
    tenant.put(spans=[span_row(1, parent=9), span_row(2, parent=9, **remote)], **ago(5))
    tenant.put(spans=[span_row(3, parent=9), span_row(4, operation="chat", parent=9)], **ago(11))
    tenant.put(spans=[span_row(5)])
    found = client.answers(map(trace_id, range(1, 7)), settle=60)
    assert [each.trace_id for each in found.answers] == [trace_id(2), trace_id(3)]
    assert list(found.waiting) == [trace_id(1), trace_id(5)] and found.waiting[trace_id(5)] <= 60
    assert found.skipped == {trace_id(4): "incomplete", trace_id(6): "gone"}

    tenant.put(spans=[span_row(1, None, operation=None, span=9)])
    assert list(client.answers([trace_id(1)], settle=60).waiting) == [trace_id(1)]
    assert client.answers([trace_id(1)], settle=0).answers[0].output == "Tomorrow."
    # This score awaits a root that never comes, and must be seen all the same.
    client.add_scores([NewScore(trace_id=trace_id(3), name="Tone", score=1)])
    assert client.answers([trace_id(3)]).answers[0].scored_by == ["Tone"]


def test_only_an_agents_own_answer_in_production_is_given(tenant, client):
    def named(agent):
        return {"claims": json.dumps({"ours": {"agent": agent}})}

    call = {"operation": "execute_tool", "tool_name": "track"}
    arguments = {"attributes": json.dumps({"gen_ai.tool.call.arguments": '{"id": 4}'})}
    spans = [
        span_row(1, None, **named("main")),
        span_row(1, "Helped.", span=2, parent=1, **named("helper")),
        span_row(1, None, span=3, parent=1, **call) | arguments,
        span_row(1, "The last word.", operation="chat", span=4, parent=1),
        span_row(1, "VERDICT: yes", operation="chat", span=5, parent=1, role="judge"),
        span_row(2, claims='{"ours":{"run_id":"nightly"}}'),
        span_row(3),
        span_row(4, role="trial"),
        span_row(5, role="judge"),
        span_row(6, operation="chat", trace_state="a=b,signaldb=judge"),
        span_row(7, None, status_code=2),
        span_row(7, "Let me look.", operation="chat", span=2, parent=1),
        span_row(8, "Half" + CUT_MARK, operation="chat"),
    ]
    tenant.put([{"run_id": "nightly", "case_id": "c", "name": "E", "trace_id": trace_id(3)}], spans=spans)
    found = client.answers(map(trace_id, range(1, 9)), settle=0)
    assert list(found.skipped.values()).count("offline_run") == 3
    assert [found.skipped[trace_id(n)] for n in (5, 6, 7)] == ["judge", "judge", "no_answer"]
    whole, cut = found.answers
    assert (whole.agent, whole.input, whole.output, whole.cut) == ("main", "When?", "The last word.", False)
    assert [(each.name, each.arguments) for each in whole.tool_calls] == [("track", {"id": 4})]
    assert cut.cut

    [helped] = client.answers([trace_id(1)], agent="helper", settle=0).answers
    assert (helped.agent, helped.output, helped.tool_calls) == ("helper", "Helped.", [])
    assert client.answers([trace_id(1)], agent="nobody", settle=0).skipped == {trace_id(1): "other_agent"}
    assert Tenant(tenant.server).get("/evals/answers", trace=trace_id(1))["skipped"] == {trace_id(1): "gone"}


def test_arguments_that_no_client_could_parse_do_not_stop_a_follower(tenant, client):
    deep = json.dumps({"gen_ai.tool.call.arguments": '{"a":' * 500 + "1" + "}" * 500})
    call = span_row(1, operation="execute_tool", span=2, parent=1) | {"attributes": deep}
    tenant.put(spans=[span_row(1), call])
    assert client.answers([trace_id(1)], settle=0).answers[0].cut
