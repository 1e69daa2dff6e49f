"""Wires the chosen roles into one process."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Self

import grpc
from starlette.types import ASGIApp

from signaldb_core.errors import Unavailable
from signaldb_ingest.rate_limiter import RateLimiter
from signaldb_ingest.writer import Writer
from signaldb_server.listeners import GrpcListener, HttpListener, check_certificates, take_port
from signaldb_server.monitoring import Fault, Monitored, timed
from signaldb_server.settings import Listener, OidcSettings, Settings
from signaldb_store import Authenticator, Store
from signaldb_writer.disk import lock_folder
from signaldb_writer.jobs.catalog import shared_jobs
from signaldb_writer.local import LocalWriter
from signaldb_writer.remote.cluster import Cluster
from signaldb_writer.remote.protocol import Membership
from signaldb_writer.remote.service import writer_service
from signaldb_writer.webhooks.addresses import AllowedHost
from signaldb_writer.webhooks.exchange import Poster
from signaldb_writer.webhooks.sender import WebhookSender

if TYPE_CHECKING:
    from signaldb_query.auth.sso_rules import SingleSignOn

_KEY_CHECK_SECONDS = 5

_log = logging.getLogger(__name__)


@contextmanager
def open_store(settings: Settings, *, uses_log: bool = False, migrate: bool = False) -> Iterator[Store]:
    """Open the store, and lock the data folder if the store is there or this process `uses_log`."""
    # A folder in use stops the start before the store is touched, and a wrong URL before one is made.
    lock_first = settings.database_url is None or (uses_log and settings.data_dir.exists())
    with ExitStack() as stack:
        if lock_first:
            stack.enter_context(lock_folder(settings.data_dir))
        store = Store.open(
            data_dir=settings.data_dir,
            database_url=settings.database_url,
            migrate=migrate,
            duckdb_memory_limit=f"{int(settings.duckdb_memory_bytes)}B",
        )
        stack.callback(store.close)
        if uses_log and not lock_first:
            stack.enter_context(lock_folder(settings.data_dir))
        yield store


def _authenticator(store: Store, stack: ExitStack) -> Authenticator:
    """One whose keys are checked again in the background, so that requests need not wait for that."""
    authenticator, closing = Authenticator(store.accounts), threading.Event()

    def check() -> None:
        try:
            authenticator.refresh()
        except Unavailable:
            pass
        except Exception as error:
            _log.warning("cannot check the keys in use", exc_info=error)

    def keep_fresh() -> None:
        while not closing.wait(_KEY_CHECK_SECONDS):
            # A check on a dead connection may never end, and must not keep the next from starting.
            attempt = threading.Thread(target=check, name="signaldb-key-check", daemon=True)
            attempt.start()
            attempt.join(_KEY_CHECK_SECONDS)

    thread = threading.Thread(target=keep_fresh, name="signaldb-keys", daemon=True)
    thread.start()
    stack.callback(thread.join, timeout=1)
    stack.callback(closing.set)
    return authenticator


def _single_sign_on(oidc: OidcSettings) -> "SingleSignOn | None":
    from signaldb_query.auth.sso_rules import SingleSignOn

    if not oidc.issuer:
        return None
    if not oidc.rules:
        _log.warning("single sign-on lets nobody in until oidc.rules says who")
    return SingleSignOn(**dict(oidc))


class Server:
    """Serves on background threads. It is ready on entry, and drains on exit."""

    store: Store
    writer: Writer
    first_key: str | None = None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.addresses: dict[Listener, str] = {}
        self._local: LocalWriter | None = None
        self._listeners: list[HttpListener | GrpcListener] = []
        self._stack, self._after_listeners = ExitStack(), ExitStack()

    @property
    def api_url(self) -> str:
        return self.addresses["api"]

    @property
    def otlp_http_url(self) -> str:
        return self.addresses["otlp_http"]

    @property
    def otlp_grpc_target(self) -> str:
        return self.addresses["otlp_grpc"]

    @property
    def failure(self) -> str | None:
        """What only a restart can cure."""
        return self._local.failure if self._local else None

    def __enter__(self) -> Self:
        settings = self.settings
        with ExitStack() as stack:
            check_certificates(settings.tls)
            sockets = {name: stack.enter_context(take_port(settings, name)) for name in settings.ports}
            self.store = stack.enter_context(open_store(settings, uses_log="writer" in settings.roles))
            # For the writer, or else for probes, so that readers cannot use up their connections.
            self._own_store = stack.enter_context(self.store.with_own_connections())
            membership = Membership(cluster_key=settings.cluster_key or "", store_id=self.store.uuid)
            self._start_writer(stack, membership)
            stack.enter_context(self._after_listeners)
            stack.callback(self._stop_listeners)
            for name, service in self._services(membership, _authenticator(self.store, stack)).items():
                listener: HttpListener | GrpcListener
                if isinstance(service, Monitored):
                    listener = HttpListener(service, sockets[name], settings, name)
                else:
                    listener = GrpcListener(service, sockets[name], settings, name)
                self._listeners.append(listener)
                self.addresses[name] = listener.address
            if "query" in settings.roles:
                # Last, because a start that failed afterwards would never show it.
                self.first_key = self.store.accounts.first_key()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start_writer(self, stack: ExitStack, membership: Membership) -> None:
        settings = self.settings
        if "writer" in settings.roles:
            store = self._own_store
            hooks = settings.webhooks
            poster = Poster(list(map(AllowedHost.parse, hooks.allowed_hosts)), ca_file=hooks.ca_file)
            sender = WebhookSender(store.outbox, poster, settings.public_url)
            stack.callback(sender.close)
            self.writer = self._local = LocalWriter(
                store,
                settings.data_dir,
                settings.writer,
                [*shared_jobs(store), *sender.jobs(sending=hooks.enabled)],
            )
            stack.callback(self._local.close, settings.drain_timeout.total_seconds())
        if settings.database_url:  # Other processes may write to it too.
            self.writer = cluster = Cluster(
                store=self.store,
                local=self._local,
                urls=settings.writer_urls,
                membership=membership,
                trusted=settings.tls.ca_file.read_bytes() if settings.tls.ca_file else None,
            )
            stack.callback(cluster.close)

    def _services(
        self, membership: Membership, authenticator: Authenticator
    ) -> dict[Listener, Monitored | grpc.Server]:
        # Each role imports its own code, so that a process starts without the others'.
        settings, limiter = self.settings, RateLimiter()
        services: dict[Listener, Monitored | grpc.Server] = {}
        if self._local and "writer" in settings.ports:
            services["writer"] = writer_service(self._local, membership)
        if "query" in settings.roles:
            from signaldb_query.app import create_app
            from signaldb_query.operations.context import Service
            from signaldb_server.live import HarnessLiveChecker
            from signaldb_web.routes import add_pages
            from signaldb_web.trace_links import TraceViewer

            service = Service(
                store=self.store,
                writer=self.writer,
                authenticator=authenticator,
                limiter=limiter,
                admin_key=settings.admin_key,
                public_url=settings.public_url,
                sends_webhooks=settings.webhooks.enabled,
                mcp_allowed_origins=settings.mcp_allowed_origins,
                is_one_of_many=bool(settings.writer_urls) or "acceptor" not in settings.roles,
                live=HarnessLiveChecker(settings.live_endpoints) if settings.live_endpoints else None,
            )
            app = create_app(service)
            viewer = TraceViewer(**dict(settings.trace_link)) if settings.trace_link.url else None
            add_pages(app, self._otlp_ports, _single_sign_on(settings.oidc), viewer)
            services["api"] = self._monitored(timed(app))
        elif "api" in settings.ports:
            services["api"] = self._monitored(None)
        if "acceptor" in settings.roles:
            from signaldb_acceptor.grpc_transport import grpc_server
            from signaldb_acceptor.http_transport import HttpApp
            from signaldb_acceptor.receiver import Receiver

            receiver = Receiver(self.writer, authenticator, limiter, settings.acceptor.max_request_body_bytes)
            services["otlp_http"] = self._monitored(HttpApp(receiver))
            services["otlp_grpc"] = grpc_server(receiver)
            self._after_listeners.callback(receiver.admission.pool.close)
        return services

    def _otlp_ports(self) -> dict[str, int]:
        """Those that this process listens on; without an acceptor, those of its settings."""
        ports = {"otlp_http": self.settings.otlp_http_port, "otlp_grpc": self.settings.otlp_grpc_port}
        return ports | {
            name: int(at.rpartition(":")[2]) for name, at in self.addresses.items() if name in ports
        }

    def _monitored(self, app: ASGIApp | None) -> Monitored:
        return Monitored(app, health=self._unhealthy, readiness=self._unready)

    def _unhealthy(self) -> Fault | None:
        return Fault("the writer has failed: see the log, and restart") if self.failure else None

    def _unready(self) -> Fault | None:
        if set(self.settings.roles) == {"query"}:
            try:
                self._own_store.ping()
            except Unavailable:
                return Fault("the store is not answering")
        if self.failure or not self._local:
            return self._unhealthy()
        trouble, refusal = self._local.trouble(), self._local.refusal
        if not (trouble or refusal):
            return None
        # Only a process that refuses its senders, and whose peers may not, is to leave its load balancer.
        # Acceptors pass over a full writer by themselves, and readers must still reach it.
        is_usable = not (refusal and self.settings.database_url and "acceptor" in self.settings.roles)
        return Fault(", and ".join(filter(None, (trouble, refusal))), is_usable)

    def _stop_listeners(self) -> None:
        for listener in self._listeners:
            listener.begin_stop()
        for listener in self._listeners:
            listener.wait_stopped()
