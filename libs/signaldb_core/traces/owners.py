"""Whose a trace is: which agent and version, in which category, and whether an offline run's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from signaldb_core import semconv
from signaldb_core.records.attributes import text
from signaldb_core.records.identity import MAX_ANCESTORS, Claims
from signaldb_core.text import fits

_Row = Mapping[str, Any]


@dataclass(slots=True)
class TraceOwner:
    """What is stored of one trace so far. Spans and results are earliest first.

    A span has its `parent_span_id`, decoded `claims`, its `resource` and any `category`. A result
    has its `span_id`, `agent`, `version` and `category`, and whether it is `in_run` and `waits`.
    """

    spans: dict[str, _Row] = field(default_factory=dict)
    results: list[_Row] = field(default_factory=list)

    @property
    def is_of_run(self) -> bool:
        """A run that merely refers to a trace with production results does not make it its own."""
        if any(
            "run_id" in _claimed(span) or span["resource"].get(semconv.EVAL_RUN_ID) for span in self._spans
        ):
            return True
        return any(each["in_run"] for each in self.results) and not self._settled

    @property
    def is_known(self) -> bool:
        """Nothing that is yet to arrive is likely to say better. A root span ends, and is sent, last."""
        roots = (span["parent_span_id"] is None or span["claims"].remote for span in self._spans)
        return any(roots) or any(each["agent"] for each in self._settled)

    @property
    def category(self) -> str | None:
        return next((each["category"] for each in (*self.results, *self._spans) if each["category"]), None)

    def agent_and_version(self, span_id: str | None, agent: str | None) -> tuple[str | None, str | None]:
        """For a score of this span, or of the whole trace. A given `agent` gets no other agent's version."""
        said = [each for each in self._candidates(span_id) if each[0]]
        agent = agent or next((name for name, _ in said), None)
        return agent, next((version for name, version in said if name == agent and version), None)

    def _candidates(self, span_id: str | None) -> Iterator[tuple[str | None, str | None]]:
        """Best first. The trace's other results come early, so that all of them count for the same agent."""
        if span_id:
            yield from (_of_result(each) for each in self._settled if each["span_id"] == span_id)
            yield from map(self._of_span, filter(_names_agent, self._upwards(span_id)))
        yield from map(_of_result, self._settled)
        highest = sorted(self._spans, key=lambda span: len(self._upwards(span["span_id"])))
        yield from map(self._of_span, filter(_names_agent, highest))
        yield from map(self._of_span, [*self._upwards(span_id), *highest])
        yield from (_of_result(each) for each in self.results if not each["in_run"])

    def _of_span(self, span: _Row) -> tuple[str | None, str | None]:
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

    @property
    def _spans(self) -> list[_Row]:
        return list(self.spans.values())

    @property
    def _settled(self) -> list[_Row]:
        return [each for each in self.results if not (each["in_run"] or each["waits"])]


def _claimed(span: _Row) -> dict[str, Any]:
    claims: Claims = span["claims"]
    return claims.harness | claims.ours


def _names_agent(span: _Row) -> bool:
    return "agent" in _claimed(span)


def _of_result(result: _Row) -> tuple[str | None, str | None]:
    return result["agent"], result["version"]


def _first(*values: object) -> str | None:
    return next((said for value in values if value not in (None, "") and fits(said := text(value))), None)
