"""Finds the writers behind each configured name, and keeps a channel to each."""

import itertools
import logging
import socket
import threading
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

import grpc

from signaldb_writer.remote import protocol

_RESOLVE_SECONDS = 2
_AVOID_SECONDS = 2
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    # gRPC's default backs off to two minutes, long after a restarted writer is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]

_log = logging.getLogger(__name__)


class Peer:
    """One address of one writer."""

    def __init__(self, url: str, address: str, trusted: bytes | None) -> None:
        self.address = address
        parts = urlsplit(url)
        if parts.scheme == "grpcs":
            # The certificate is checked against the configured name, not the address that it led to.
            options = [*_OPTIONS, ("grpc.ssl_target_name_override", parts.hostname)]
            self._channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(trusted), options)
        else:
            self._channel = grpc.insecure_channel(address, _OPTIONS)
        self.submit: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(protocol.SUBMIT)
        self.wait: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(protocol.WAIT)
        self._failing = False
        self._avoid_until = 0.0

    @property
    def avoided(self) -> bool:
        return time.monotonic() < self._avoid_until

    def note_failure(self, code: grpc.StatusCode, reason: str | None) -> None:
        # A writer that hangs costs each caller a whole deadline, so it is left alone for longer.
        hung = code == grpc.StatusCode.DEADLINE_EXCEEDED
        self._avoid_until = time.monotonic() + _AVOID_SECONDS * (10 if hung else 1)
        if not self._failing:
            self._failing = True
            _log.warning("a writer is not answering", extra={"writer": self.address, "reason": reason})

    def note_success(self) -> None:
        if self._failing:
            self._failing, self._avoid_until = False, 0.0
            _log.info("a writer is answering again", extra={"writer": self.address})

    def close(self) -> None:
        self._channel.close()


class Peers:
    """The writers that this process knows of, which get its batches in turn."""

    def __init__(self, urls: Sequence[str], trusted: bytes | None) -> None:
        self._trusted = trusted
        self._by_url: dict[str, dict[str, Peer]] = {url: {} for url in urls}
        self._unresolved: set[str] = set()
        self._turn = itertools.count()
        self._closing = threading.Event()
        self._resolve()
        self._thread = threading.Thread(target=self._keep_resolving, name="signaldb-dns", daemon=True)
        self._thread.start()

    def all(self) -> list[Peer]:
        return [peer for peers in self._by_url.values() for peer in peers.values()]

    def in_turn(self) -> list[Peer]:
        """Every writer, starting one further on each time, with those that just failed last."""
        peers = self.all()
        well = [peer for peer in peers if not peer.avoided]
        first = next(self._turn) % max(len(well), 1)
        return [*well[first:], *well[:first], *(peer for peer in peers if peer not in well)]

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=1)
        for peer in self.all():
            peer.close()

    def _keep_resolving(self) -> None:
        while not self._closing.wait(_RESOLVE_SECONDS):
            self._resolve()

    def _resolve(self) -> None:
        for url, known in self._by_url.items():
            parts = urlsplit(url)
            try:
                found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)
            except OSError as error:
                # The writers that were known may well outlast a fault in DNS.
                if url not in self._unresolved:
                    _log.warning("cannot look up a writer's name", exc_info=error, extra={"url": url})
                self._unresolved.add(url)
                continue
            self._unresolved.discard(url)
            addresses = {host_port(str(entry[4][0]), int(entry[4][1])) for entry in found}
            self._by_url[url] = {a: known.get(a) or Peer(url, a, self._trusted) for a in sorted(addresses)}
            for address in known.keys() - addresses:
                known[address].close()


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
