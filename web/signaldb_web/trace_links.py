"""Links from a trace to the same trace in Jaeger, Tempo or another viewer."""

from dataclasses import dataclass
from urllib.parse import quote

from signaldb_core.access import Principal


@dataclass(frozen=True, slots=True, kw_only=True)
class TraceViewer:
    """The operator's `trace_link` settings."""

    url: str
    name: str

    def link(self, trace_id: str, principal: Principal) -> str:
        url = self.url
        # Not `format`: a link to Grafana holds JSON, with braces of its own.
        for name, value in (
            ("{trace_id}", trace_id),
            ("{tenant}", principal.tenant_id),
            ("{dataset}", principal.dataset_id),
        ):
            url = url.replace(name, quote(value, safe=""))
        return url
