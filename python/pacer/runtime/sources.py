"""The loopback address that each client's connections come from, so servers can tell them apart."""

import hashlib
from collections.abc import Container, Iterable, Mapping
from ipaddress import IPv4Network

from ..base.address import Address
from ..config import Client

NETWORK = IPv4Network("127.128.0.0/10")
ANYONE = IPv4Network("127.254.0.0/16")
BY_TCP = IPv4Network("127.64.0.0/10")  # where the engine sees clients that come through a bridge


def assign(clients: Iterable[Client], held: Mapping[str, Address]) -> dict[str, Address]:
    """By name. An address follows from its client's name, so it outlasts a restart.

    Should two names give the same one, the client that holds it keeps it, else the first by name.
    """
    clients = sorted(clients, key=lambda client: (client.name not in held, client.name))
    sources = {client.name: client.source for client in clients if client.source}
    taken = set(sources.values())
    for name in (client.name for client in clients if not client.source):
        sources[name] = pick(name, held.get(name), taken)
        taken.add(sources[name])
    return sources


def pick(name: str, held: Address | None, taken: Container[Address]) -> Address:
    number, source = int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]), held
    while not source or source.ip not in NETWORK or source in taken:
        source, number = Address(NETWORK[number % NETWORK.num_addresses]), number + 1
    return source


def of_anyone(tunnel: int) -> Address:
    """Apart from the others, since anyone could try keys until one gave a listed client's."""
    return Address(ANYONE[1 + tunnel])
