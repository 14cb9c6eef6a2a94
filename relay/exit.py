"""The last hop: resolves each stream's name, checks the rules, and connects."""

import asyncio
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..base.address import Address, parse_name, resolve, split
from . import policy, wire
from .policy import Rule
from .streams import Fault, Reset

CONNECT_WITHIN = 8  # seconds, for each address
MAX_ADDRESSES = 3
LOOKUPS_EACH = 2  # at once in a circuit, so that one circuit's slow names hold up no other's

_resolvers = ThreadPoolExecutor(64, "resolver")


def _is_own(address: Address) -> bool:
    """Asks the routing table, and sends nothing."""
    with suppress(OSError), socket.socket(address.family, socket.SOCK_DGRAM) as probe:
        probe.connect(address.sockaddr)
        return bool(probe.getsockname()[0] == probe.getpeername()[0])
    return False


def parse_target(body: bytes) -> str:
    try:
        return parse_name(body.decode("ascii"))
    except ValueError:
        raise Reset(Fault.UNRESOLVED) from None


async def connect(target: str, rules: Sequence[Rule], lookups: asyncio.Semaphore) -> socket.socket:
    """It connects to the very address that it checked, so DNS can't change its answer between."""
    loop, (host, port) = asyncio.get_running_loop(), split(target)
    if not policy.promise(rules, target):
        raise Reset(Fault.FORBIDDEN)
    await lookups.acquire()
    lookup = loop.run_in_executor(_resolvers, resolve, target)
    lookup.add_done_callback(lambda _: lookups.release())
    try:
        found = await asyncio.shield(lookup)  # a reset does not free the thread
    except ValueError:
        raise Reset(Fault.UNRESOLVED) from None
    allowed = [
        each
        for each in found
        if policy.allows(rules, host, port, each.ip)
        and policy.allows(rules, host, port, each.ip, _is_own(each))
    ]
    for address in allowed[:MAX_ADDRESSES]:
        with suppress(OSError), wire.prepare(socket.socket(address.family)) as connection:
            async with asyncio.timeout(CONNECT_WITHIN):
                await loop.sock_connect(connection, address.sockaddr)
            return socket.socket(fileno=connection.detach())
    raise Reset(Fault.UNREACHABLE if allowed else Fault.FORBIDDEN)
