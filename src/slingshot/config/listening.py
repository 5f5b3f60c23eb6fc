"""What the key `listen` means to the kernel, and how a socket unit spells it. Internal."""

import socket

from slingshot.config.settings import Address


def resolve(address: Address) -> tuple[socket.AddressFamily, Address]:
    """The host as a number. No host means every interface, IPv6 included. Raises OSError."""
    if address.host:
        family, *_, target = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        return family, Address(str(target[0]), address.port)
    if socket.has_dualstack_ipv6():
        return socket.AF_INET6, Address("::", address.port)
    return socket.AF_INET, Address("0.0.0.0", address.port)


def listen_stream(address: Address) -> str:
    """The value of ListenStream=, which takes no host name. Raises OSError."""
    return str(resolve(address)[1] if address.host else address.port)
