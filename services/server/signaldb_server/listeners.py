"""Ports: taken before anything else is touched, then served on background threads."""

import errno
import socket
import ssl
import threading
import time

import grpc
import uvicorn
from starlette.types import ASGIApp

from signaldb_core.errors import CannotStart
from signaldb_server.connections import BoundedProtocol
from signaldb_server.settings import Listener, Settings, TlsSettings
from signaldb_writer.remote.peers import host_port

_FLAGS: dict[Listener, str] = {
    "api": "--port",
    "otlp_http": "--otlp-http-port",
    "otlp_grpc": "--otlp-grpc-port",
    "writer": "--writer-port",
}
# Longer than a load balancer's usual minute, so that it never reuses a connection that we are closing.
_KEEP_ALIVE_SECONDS = 75


def take_port(settings: Settings, listener: Listener) -> socket.socket:
    host, port, flag = settings.host, settings.ports[listener], _FLAGS[listener]
    try:
        return socket.create_server(
            (host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            dualstack_ipv6=host == "::",
        )
    except (OSError, ValueError, TypeError) as error:
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            advice = f"port {port} is taken: stop the program that has it, or choose another {flag}"
        elif code == errno.EACCES:
            advice = f"this user may not listen on port {port}: choose a {flag} above 1023"
        else:
            advice = f"cannot listen on {host!r}: give --host an address of this machine, such as 0.0.0.0"
        raise CannotStart(advice) from None


def check_certificates(tls: TlsSettings) -> None:
    try:
        if tls.cert_file:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError:
        raise CannotStart(
            f"cannot serve TLS with {tls.cert_file} and {tls.key_file}: "
            "give a readable PEM certificate and its own key, without a passphrase"
        ) from None
    try:
        if tls.ca_file:
            ssl.create_default_context(cafile=tls.ca_file)
    except OSError:
        raise CannotStart(f"cannot trust {tls.ca_file}: give tls.ca_file readable PEM certificates") from None


def _reachable_at(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return host_port("localhost" if host in ("0.0.0.0", "::") else host, port)


class HttpListener:
    """Serves an HTTP app on a bound socket, from a thread of its own. It is ready once made."""

    def __init__(self, app: ASGIApp, bound: socket.socket, settings: Settings, listener: Listener) -> None:
        secure = settings.tls.covers(listener)
        self.address = f"{'https' if secure else 'http'}://{_reachable_at(bound)}"
        self._server = uvicorn.Server(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,  # A query string holds users' text.
                server_header=False,
                http=BoundedProtocol,
                ws="none",
                lifespan="on",
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=max(int(settings.drain_timeout.total_seconds() / 2), 1),
                ssl_certfile=settings.tls.cert_file if secure else None,
                ssl_keyfile=settings.tls.key_file if secure else None,
            )
        )
        # Its own copy of the socket, which it closes when it stops.
        self._thread = threading.Thread(
            target=self._server.run, args=([bound.dup()],), name=f"signaldb-{listener}", daemon=True
        )
        self._thread.start()
        bound.close()
        while not self._server.started:
            if not self._thread.is_alive():
                raise CannotStart(f"the listener for {_FLAGS[listener]} did not start: see the log above")
            time.sleep(0.005)

    def begin_stop(self) -> None:
        self._server.should_exit = True

    def wait_stopped(self) -> None:
        self._thread.join()


class GrpcListener:
    """Starts a gRPC server on the port that a socket has been holding."""

    def __init__(
        self, server: grpc.Server, bound: socket.socket, settings: Settings, listener: Listener
    ) -> None:
        self.address = _reachable_at(bound)
        self._server, self._grace = server, settings.drain_timeout.total_seconds() / 2
        target, tls = host_port(*bound.getsockname()[:2]), settings.tls
        bound.close()  # gRPC cannot adopt a socket, so the port was only being held for it.
        try:
            if tls.covers(listener) and tls.key_file and tls.cert_file:
                pair = (tls.key_file.read_bytes(), tls.cert_file.read_bytes())
                server.add_secure_port(target, grpc.ssl_server_credentials([pair]))
            else:
                server.add_insecure_port(target)
        except RuntimeError:
            raise CannotStart(f"cannot listen on {target}: choose another {_FLAGS[listener]}") from None
        server.start()

    def begin_stop(self) -> None:
        self._server.stop(self._grace)

    def wait_stopped(self) -> None:
        self._server.stop(self._grace).wait()
