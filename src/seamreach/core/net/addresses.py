"""Keeps a client on the public internet, by judging each address just before a socket connects to it."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from seamreach.core.net.transport import NetworkError

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Some Python versions call these global. The last is a cloud's service address on each of its machines.
_ALSO_INTERNAL = (IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))


class GuardError(NetworkError):
    """The client's `AddressGuard` refused every address of the host."""


class AddressGuard:
    """Permits public addresses, and those in `allowed`."""

    def __init__(self, allowed: Iterable[IPv4Network | IPv6Network] = ()) -> None:
        self._allowed = tuple(allowed)

    def permits(self, text: str) -> bool:
        try:
            address = _destination(ip_address(text))
        except ValueError:
            return False
        return _is_public(address) or any(address in network for network in self._allowed)


def _destination(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Where packets end up: some IPv6 addresses only wrap an IPv4 one."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        return address.is_global and address in _GLOBAL_UNICAST
    return address.is_global and not address.is_multicast and not any(address in block for block in _ALSO_INTERNAL)
