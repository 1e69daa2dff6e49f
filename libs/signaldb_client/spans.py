"""Sending encoded spans to a server's OTLP/HTTP port, with a client's key and retries."""

import copy

import httpx

from signaldb_client.answers import PROTOBUF
from signaldb_client.connection import Body, Connection, _checked_url
from signaldb_core.errors import NotFound

_API_PORT, _OTLP_PORT = 3000, 4318
_PATH = "/v1/traces"


def usual_otlp_url(api_url: str) -> str:
    """On the default port, the default one beside it. Otherwise an ingress, which serves both."""
    url = httpx.URL(api_url)
    return str(url.copy_with(port=_OTLP_PORT)) if url.port == _API_PORT else api_url


class SpanSender:
    """Sends spans to `otlp_url`, by default the usual one beside the client's server."""

    def __init__(self, client: Connection, otlp_url: str | None = None) -> None:
        self._connection = copy.copy(client)
        url = _checked_url(otlp_url or usual_otlp_url(client.url), client._key).removesuffix(_PATH)
        self._connection.url, self._connection._root = url, ""

    def send(self, request: bytes) -> tuple[int, str]:
        """Send an `ExportTraceServiceRequest`. Return how many spans the server refused, and why."""
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

        try:
            answer = self._connection._send("POST", _PATH, body=Body(request, PROTOBUF), repeatable=True)
            if answer.headers.get("content-type") != PROTOBUF:
                raise NotFound("not OTLP")
        except NotFound:
            raise NotFound(f"{self._connection.url} does not take OTLP") from None
        refused = ExportTraceServiceResponse.FromString(answer.content).partial_success
        return refused.rejected_spans, refused.error_message
