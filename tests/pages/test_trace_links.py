"""Links from our traces to the operator's own viewer."""

import html
import re

import pytest
from pydantic import ValidationError

from signaldb_server.process import Server
from signaldb_server.settings import Settings
from support.scenario import put_both, trace_id
from support.servers import ANY_PORTS
from support.tenant import Tenant
from support.visitor import Visitor, words

# Nothing follows these links.
TEMPO = 'https://grafana.example/explore?org={tenant}&panes={"a":{"queries":[{"query":"{trace_id}"}]}}'


def outward(answer):
    return [html.unescape(href) for href in re.findall(r'<a [^>]*href="(https?://[^"]*)"', answer.text)]


@pytest.mark.slow
def test_trace_and_case_pages_link_to_the_viewer(tmp_path):
    with Server(
        Settings(data_dir=tmp_path, trace_link={"url": TEMPO, "name": "Tempo"}, **ANY_PORTS)
    ) as server:
        tenant, trace = Tenant(server), trace_id("new", "refund")
        put_both(tenant)
        tenant.put([{"run_id": "bare", "case_id": "a", "name": "E", "score": 1.0, "trace_id": "ab" * 16}])
        visitor = Visitor(server.api_url, tenant.key)
        for page, linked in (
            (visitor.get("/evals/trace", id=trace), trace),
            (visitor.get("/evals/run/case", id="new", case="refund"), trace),
            # Its spans may have gone only to the viewer.
            (visitor.get("/evals/run/case", id="bare", case="a"), "ab" * 16),
        ):
            assert outward(page) == [TEMPO.replace("{tenant}", tenant.id).replace("{trace_id}", linked)]
            assert "Open in Tempo" in words(page)


def test_without_the_setting_there_is_no_link(tenant, visitor):
    put_both(tenant)
    assert outward(visitor.get("/evals/trace", id=trace_id("new", "refund"))) == []


@pytest.mark.parametrize(
    "url", ["javascript:alert('{trace_id}')", "https://jaeger.example/trace/", "/{trace_id}"]
)
def test_a_template_that_is_no_link_to_a_trace_is_refused(url):
    with pytest.raises(ValidationError, match="write it like"):
        Settings(trace_link={"url": url})
