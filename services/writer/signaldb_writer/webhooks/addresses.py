"""Which addresses a tenant's webhook may reach: public ones, and those that the operator allows."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from typing import Self

from signaldb_core.models.webhooks import is_host

Address = IPv4Address | IPv6Address

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# What `is_global` lets through in some releases of Python.
_ALSO_CLOSED = [
    ip_network(each)
    for each in (
        "168.63.129.16/32",  # Azure's host agent.
        "192.0.0.0/24",
        "192.88.99.0/24",  # 6to4 relays.
        "2001::/23",  # Teredo and other protocols.
        "2002::/16",  # 6to4.
        "3fff::/20",
    )
]


def is_public(address: Address) -> bool:
    address = _unmapped(address)
    if isinstance(address, IPv6Address):
        if address in _NAT64:  # A cluster with only IPv6 reaches all of IPv4 this way.
            address = IPv4Address(address.packed[-4:])
        elif address not in _GLOBAL_UNICAST:
            return False
    return (
        address.is_global and not address.is_multicast and not any(address in each for each in _ALSO_CLOSED)
    )


def _unmapped(address: Address) -> Address:
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


@dataclass(frozen=True, slots=True)
class AllowedHost:
    """One entry of `webhooks.allowed_hosts`: a name, `*.` and a domain, or a network; on one port or all."""

    host: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        host, port = text.strip().lower(), None
        if found := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", host):
            host, port = found[1] or found[2], int(found[3])
        if port is None or 0 < port < 65536:
            with suppress(ValueError):
                return cls(ip_network(host), port)
            if is_host(host.removeprefix("*.")):
                return cls(host.removesuffix("."), port)
        raise ValueError("write each like hooks.internal, hooks.internal:8080, *.corp.example or 10.1.0.0/16")

    def covers(self, name: str, port: int, address: Address) -> bool:
        """`address` is one that `name`, the host in the URL, has resolved to."""
        if self.port not in (None, port):
            return False
        if not isinstance(self.host, str):
            return _unmapped(address) in self.host
        name = name.removesuffix(".")
        return name.endswith(self.host[1:]) if self.host.startswith("*.") else name == self.host
