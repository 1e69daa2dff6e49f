"""Both transports over one export path."""

import grpc
from starlette.applications import Starlette

from signaldb_acceptor.grpc_transport import grpc_server
from signaldb_acceptor.http_transport import http_app
from signaldb_acceptor.receiver import Authenticator, Receiver
from signaldb_ingest import RateLimiter, Writer


class Acceptor:
    def __init__(
        self,
        *,
        writer: Writer,
        authenticator: Authenticator,
        limiter: RateLimiter,
        max_request_body_bytes: int = 64 << 20,
    ) -> None:
        self._receiver = Receiver(writer, authenticator, limiter, max_request_body_bytes)

    def http_app(self) -> Starlette:
        """Serves `POST /v1/logs`, `/v1/traces` and `/v1/metrics`."""
        return http_app(self._receiver)

    def grpc_server(self) -> grpc.Server:
        """The caller binds and starts it."""
        return grpc_server(self._receiver)

    def close(self) -> None:
        self._receiver.pool.close()
