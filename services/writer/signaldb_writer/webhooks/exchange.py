"""One POST to an address that a tenant chose, within one deadline.

It connects to the very address that it has checked, follows no redirect, and heeds no proxy variable.
"""

import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPConnection, HTTPException
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from signaldb_writer.webhooks.addresses import Address, AllowedHost, is_public

TIMEOUT_SECONDS = 10.0
_MAX_ANSWER_BYTES = 256
_MAX_ADDRESSES = 4


@dataclass(frozen=True, slots=True)
class Network:
    """The only two calls that reach other machines."""

    resolve: Callable[[str], Sequence[str]]
    connect: Callable[[Address, int, float], socket.socket]  # To a port, within so many seconds.


def _resolve(name: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


def _connect(address: Address, port: int, seconds: float) -> socket.socket:
    return socket.create_connection((str(address), port), seconds)


SYSTEM = Network(_resolve, _connect)


@dataclass(frozen=True, slots=True, kw_only=True)
class ReceiverAnswer:
    """A receiver's status, and the start of its body."""

    status: int
    body: bytes = b""
    retry_after_seconds: int | None = None


class NoAnswer(Exception):
    """Its message is shown to the tenant, so it holds no address, and nothing that the other side said."""


class AddressRefused(NoAnswer):
    """No connection was tried."""


class Poster:
    """Safe to share between threads."""

    def __init__(
        self,
        allowed: Sequence[AllowedHost] = (),
        *,
        ca_file: Path | None = None,
        network: Network | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._allowed, self._ca_file = allowed, ca_file
        self._network, self._timeout = network or SYSTEM, timeout

    def post(self, url: str, headers: Mapping[str, str], body: bytes) -> ReceiverAnswer:
        """Raises `NoAnswer`."""
        parts, deadline = urlsplit(url), time.monotonic() + self._timeout
        name, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        addresses = self._checked_addresses(name, port, deadline)
        try:
            with self._connected(addresses, port, deadline) as plain, plain.dup() as handle:
                # A socket's own timeout starts anew with each byte that a slow receiver sends.
                alarm = threading.Timer(deadline - time.monotonic(), _cut, [handle])
                alarm.daemon = True
                alarm.start()
                try:
                    with closing(HTTPConnection(name, port)) as http:
                        http.auto_open, http.sock = 0, plain  # It must never connect by itself.
                        plain.settimeout(self._timeout)
                        if parts.scheme == "https":
                            http.sock = self._tls.wrap_socket(plain, server_hostname=name.removesuffix("."))
                        http.request("POST", target, body, {**headers, "Host": parts.netloc})
                        return _answer(http)
                finally:
                    alarm.cancel()
                    alarm.join()  # Before its handle is closed, and the number given to another socket.
        except (OSError, HTTPException) as error:
            raise NoAnswer(self._cause(error, deadline)) from None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self._ca_file:
            context.load_verify_locations(self._ca_file)
        return context

    def _checked_addresses(self, name: str, port: int, deadline: float) -> list[Address]:
        try:
            addresses = [ip_address(name)]
        except ValueError:
            addresses = self._look_up(name, deadline)
        for address in addresses:
            if not (is_public(address) or any(each.covers(name, port, address) for each in self._allowed)):
                raise AddressRefused(
                    "the host is not on a public address: the server's operator can allow it"
                    " in webhooks.allowed_hosts"
                )
        return addresses

    def _look_up(self, name: str, deadline: float) -> list[Address]:
        """On a thread of its own, since a lookup takes no timeout."""
        found = Future[Sequence[str]]()

        def look() -> None:
            try:
                found.set_result(self._network.resolve(name))
            except (OSError, UnicodeError):
                found.set_result([])

        threading.Thread(target=look, name="signaldb-webhook-lookup", daemon=True).start()
        try:
            addresses = found.result(deadline - time.monotonic())
        except TimeoutError:
            raise NoAnswer(f"the host's name was not resolved within {self._timeout:g} seconds") from None
        if not addresses:
            raise NoAnswer("the host's name does not resolve")
        return [ip_address(each) for each in dict.fromkeys(addresses)]

    def _connected(self, addresses: list[Address], port: int, deadline: float) -> socket.socket:
        """The families take turns, and each address gets a share of the time, in case one is a dead end."""
        families = ([each for each in addresses if each.version == version] for version in (4, 6))
        turn = {address: at for family in families for at, address in enumerate(family)}
        *earlier, last = sorted(addresses, key=turn.__getitem__)[:_MAX_ADDRESSES]
        for address in earlier:
            with suppress(OSError):
                return self._network.connect(address, port, _left(deadline) / 3)
        return self._network.connect(last, port, _left(deadline))

    def _cause(self, error: Exception, deadline: float) -> str:
        if isinstance(error, TimeoutError) or time.monotonic() >= deadline:
            return f"no answer within {self._timeout:g} seconds"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its TLS certificate was refused: {error.verify_message}"
        if isinstance(error, ssl.SSLError):
            return "the TLS connection failed"
        if isinstance(error, OSError):
            return f"the connection failed: {(error.strerror or 'closed without an answer').lower()}"
        return "its answer is not HTTP, or has too many headers"


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _cut(handle: socket.socket) -> None:
    with suppress(OSError):
        handle.shutdown(socket.SHUT_RDWR)


def _answer(http: HTTPConnection) -> ReceiverAnswer:
    with http.getresponse() as response:
        body, wait = b"", response.getheader("Retry-After", "").strip()
        # A chunk's size is the receiver's to choose, and a negative one would be read without a limit.
        if response.status >= 400 and not response.chunked:
            with suppress(OSError, HTTPException):
                body = response.read1(_MAX_ANSWER_BYTES)
        seconds = int(wait) if re.fullmatch("[0-9]{1,9}", wait) else None
        return ReceiverAnswer(status=response.status, body=body, retry_after_seconds=seconds)
