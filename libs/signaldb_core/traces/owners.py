"""Whose a trace is: which agent and version, in which category, and whether an offline run's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from signaldb_core import semconv
from signaldb_core.lazy import lazy
from signaldb_core.records.attributes import text
from signaldb_core.records.identity import MAX_ANCESTORS, Claims
from signaldb_core.text import fits

_Row = Mapping[str, Any]
_Said = tuple[str | None, str | None]  # An agent and its version.


@dataclass
class TraceOwner:
    """What is stored of one trace so far. Spans and results are earliest first.

    A span has its `parent_span_id`, decoded `claims`, its `resource` and any `category`. A result
    has its `span_id`, `agent`, `version` and `category`, and whether it is `in_run` and `waits`.
    """

    spans: dict[str, _Row] = field(default_factory=dict)
    results: list[_Row] = field(default_factory=list)

    @lazy
    def is_of_run(self) -> bool:
        """A run that merely refers to a trace with production results does not make it its own."""
        if any(
            "run_id" in _claimed(span) or span["resource"].get(semconv.EVAL_RUN_ID) for span in self._spans
        ):
            return True
        return any(each["in_run"] for each in self.results) and not self._settled

    @lazy
    def is_known(self) -> bool:
        """Nothing that is yet to arrive is likely to say better. A root span ends, and is sent, last."""
        roots = (span["parent_span_id"] is None or span["claims"].remote for span in self._spans)
        return any(roots) or any(each["agent"] for each in self._settled)

    @lazy
    def category(self) -> str | None:
        return next((each["category"] for each in (*self.results, *self._spans) if each["category"]), None)

    def agent_and_version(self, span_id: str | None, agent: str | None) -> _Said:
        """For a score of this span, or of the whole trace. A given `agent` gets no other agent's version."""
        above = self._upwards(span_id)
        named = [self._of_span(span) for span in above if _names_agent(span)]
        near = [*self._of_results_by_span.get(span_id, ()), *named] if span_id else []
        agent = agent or next((name for name, _ in (*near, *self._of_trace) if name), None)
        # The results' version comes first, so that all of an agent's results on the trace count for the same.
        said = (*self._of_results, *near, *self._of_trace)
        return agent, next((version for name, version in said if name == agent and version), None)

    @lazy
    def _of_trace(self) -> list[_Said]:
        """Best first. Results come before resources, which only stand in for an unnamed agent."""
        highest = sorted(self._spans, key=lambda span: len(self._upwards(span["span_id"])))
        named = (self._of_span(span) for span in highest if _names_agent(span))
        waiting = (_of_result(each) for each in self.results if not each["in_run"])
        return list(dict.fromkeys((*named, *self._of_results, *map(self._of_span, highest), *waiting)))

    @lazy
    def _of_results(self) -> list[_Said]:
        return list(dict.fromkeys(map(_of_result, self._settled)))

    @lazy
    def _of_results_by_span(self) -> Mapping[str | None, list[_Said]]:
        return {each["span_id"]: [_of_result(each)] for each in reversed(self._settled)}

    def _of_span(self, span: _Row) -> _Said:
        resource = span["resource"]
        versions = (_claimed(each).get("version") for each in self._upwards(span["span_id"]))
        return (
            _first(_claimed(span).get("agent"), *map(resource.get, (semconv.AGENT_NAME, "service.name"))),
            _first(*versions, *map(resource.get, (semconv.AGENT_VERSION, "service.version"))),
        )

    def _upwards(self, span_id: str | None) -> list[_Row]:
        chain: list[_Row] = []
        while span_id in self.spans and len(chain) <= MAX_ANCESTORS:
            chain.append(self.spans[span_id])
            span_id = chain[-1]["parent_span_id"]
        return chain

    @lazy
    def _spans(self) -> list[_Row]:
        return list(self.spans.values())

    @lazy
    def _settled(self) -> list[_Row]:
        return [each for each in self.results if not (each["in_run"] or each["waits"])]


def _claimed(span: _Row) -> dict[str, Any]:
    claims: Claims = span["claims"]
    return claims.harness | claims.ours


def _names_agent(span: _Row) -> bool:
    return "agent" in _claimed(span)


def _of_result(result: _Row) -> _Said:
    return result["agent"], result["version"]


def _first(*values: object) -> str | None:
    return next((said for value in values if value not in (None, "") and fits(said := text(value))), None)
