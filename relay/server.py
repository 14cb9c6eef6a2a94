"""A relay: takes one layer off each circuit, and passes it on or is its exit."""

import asyncio
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from ipaddress import ip_address, ip_network

from ..base.address import LOOPBACK
from ..base.log import say
from ..config.roster import Roster
from . import config, daemon, exit, tunnels, wire
from .config import RelayConfig
from .directory import Relay
from .streams import Kind, Reset, Stream, Streams
from .wire import Broken, Order, Plain, Wire

BUILD_WITHIN = 20  # seconds
MAX_STRANGERS, MAX_STRANGERS_EACH = 512, 64  # unshaped connections that have not yet said who calls
CIRCUIT_BITS = 8 << 13  # what a new circuit takes from its client's rate
PROXY_HEADER, PROXY_ADDRESSES = 16, 12  # bytes, in version 2 and for IPv4


class Refused(ConnectionRefusedError):
    """Its argument is the reason, as the metrics give it."""


@dataclass
class Account:
    """A client's use of this relay."""

    circuits: int = 0
    paid_at: float = 0

    async def spend(self, bits: int, rate: int) -> None:
        """It may be one second ahead of its rate."""
        now = time.monotonic()
        self.paid_at = max(self.paid_at, now) + bits / rate
        if self.paid_at > now + 1:
            await asyncio.sleep(self.paid_at - now - 1)


@dataclass(eq=False)
class Circuit:
    """All that a relay knows of one."""

    caller: str
    account: Account | None  # None if the caller is a relay
    next: str = "nowhere yet"
    sites: dict[Stream, str] = field(default_factory=dict)


async def read_caller(link: Wire) -> str:
    """The name that a tunnel's server gives, in a PROXY header."""
    header = await link.take(PROXY_HEADER)
    fields = (await link.take(int.from_bytes(header[-2:])))[PROXY_ADDRESSES:]
    if not header.startswith(b"\r\n\r\n\0\r\nQUIT\n\x21\x11") or not fields.startswith(b"\xe0"):
        raise Broken("this is not a tunnel's flow")
    return fields[3:].decode("ascii", "replace")


class Server(daemon.Daemon):
    def __init__(self, settings: RelayConfig) -> None:
        self._roster = Roster(settings.clients.keys).read()
        super().__init__(settings.common)
        self.config = settings
        self._circuits: set[Circuit] = set()
        self._accounts: dict[str, Account] = {}
        self._strangers: list[str] = []
        self._unshaped: dict[asyncio.Task[None], tuple[bytes, str]] = {}  # by key and network
        self._doors = {
            service: self.listen(LOOPBACK, partial(self._from_tunnel, service))
            for service in ((tunnels.FOR_CLIENTS, tunnels.FOR_RELAYS) if settings.tunnel_at else ())
        }
        if settings.unshaped_at:
            at = self.listen(settings.unshaped_at, self._from_unshaped)
            say(f"listening for unshaped links at {at} (TCP)")

    def _neighbours(self) -> tuple[list[Relay], list[Relay]]:
        """Those whose tunnels lead here, and those that ours lead to."""
        relays = self.state.directory.relays
        if not (me := relays.get(self.config.me.key)) or not self.config.tunnel_at:
            return [], []
        return (
            [each for each in relays.values() if each.link_to(me) == Order.SHAPED],
            [each for each in relays.values() if me.link_to(each) == Order.SHAPED],
        )

    async def tick(self) -> dict[str, str]:
        if self._roster.has_changed():
            await asyncio.to_thread(self._roster.read, say)
        for task, caller in self._unshaped.items():
            if not self._identify(*caller):
                task.cancel()
        now = time.monotonic()
        self._accounts = {n: a for n, a in self._accounts.items() if a.circuits or a.paid_at > now}
        if not self.config.tunnel_at:
            return {}
        return tunnels.of_relay(self.config, *self._neighbours(), self._doors)

    def _identify(self, key: bytes, network: str) -> tuple[str, bool] | None:
        """An unshaped caller's name, and whether it is a client."""
        if relay := self.state.directory.relays.get(key):
            return relay.name, False
        if (member := self._roster.members.get(key)) and not member.has_expired():
            return member.name, True
        return (network, True) if self.config.clients.anyone else None

    @contextmanager
    def _counting(self) -> Iterator[None]:
        try:
            yield
        except Broken:
            self.count("broken_total")
        except Refused as refused:
            self.count("refused_total", str(refused))
            if self.throttle.allows(str(refused)):
                say(f"refused a circuit: {refused}")

    async def _from_tunnel(self, service: int, connection: socket.socket) -> None:
        link = Plain(connection)
        with self._counting():
            async with asyncio.timeout(BUILD_WITHIN):
                caller, preamble = await read_caller(link), await link.take(wire.PREAMBLE.size)
            await self.serve(link, preamble, caller, service == tunnels.FOR_CLIENTS)

    async def _from_unshaped(self, connection: socket.socket) -> None:
        plain, ip = Plain(connection), ip_address(connection.getpeername()[0])
        network = str(ip if ip.version == 4 else ip_network((ip.packed, 64), strict=False))
        daemon.watch(connection)
        with self._counting(), ExitStack() as stack:
            waiting = self._strangers
            if len(waiting) >= MAX_STRANGERS or waiting.count(network) >= MAX_STRANGERS_EACH:
                raise Refused("too_many_handshakes")
            waiting.append(network)
            try:
                async with asyncio.timeout(BUILD_WITHIN):
                    link = await wire.answer(plain, wire.LINK, self.config.identity)
                    preamble = await link.take(wire.PREAMBLE.size)
            finally:
                waiting.remove(network)
            if not (caller := self._identify(link.peer, network)):
                raise Refused("unknown_caller")
            if task := asyncio.current_task():
                self._unshaped[task] = link.peer, network
                stack.callback(self._unshaped.pop, task)
            await self.serve(link, preamble, *caller)

    @contextmanager
    def _admitted(self, caller: str, is_client: bool) -> Iterator[Circuit]:
        account = self._accounts.setdefault(caller, Account()) if is_client else Account()
        if is_client and account.circuits >= self.config.clients.max_circuits:
            raise Refused("clients.max_circuits")
        if len(self._circuits) >= self.config.max_circuits:
            raise Refused("max_circuits")
        if self.state.directory.has_expired():
            raise Refused("directory_expired")
        circuit = Circuit(caller, account if is_client else None)
        self._circuits.add(circuit)
        account.circuits += 1
        self.count("circuits")
        try:
            yield circuit
        finally:
            self._circuits.remove(circuit)
            account.circuits -= 1
            self.count("circuits", step=-1)

    async def serve(self, link: Wire, preamble: bytes, caller: str, is_client: bool) -> None:
        """Run one circuit. Raises OSError when it ends."""
        version, hop = wire.PREAMBLE.unpack(preamble)
        if version != wire.VERSION or not hop or (hop == 1) != is_client:
            raise Broken("a preamble is wrong")
        with self._admitted(caller, is_client) as circuit, ExitStack() as stack:
            async with asyncio.timeout(BUILD_WITHIN):
                await self._charge(circuit, CIRCUIT_BITS)
                layer = await wire.answer(link, wire.CIRCUIT, self.config.identity)
                order, key = wire.ORDER.unpack(await layer.take(wire.ORDER.size))
                if order != Order.EXIT:
                    relay = self._next(circuit, order, key, hop)
                    try:
                        onward = await self.dial(stack, relay, Order(order), hop + 1)
                    except OSError:
                        raise Refused("link_down") from None
                    circuit.next = relay.name
                elif is_client or not self.config.me.exit:
                    raise Refused("not_an_exit")  # as the first hop too, it would know both ends
            self.count("circuits_total")
            if order == Order.EXIT:
                await self._be_exit(circuit, layer)
            else:
                await wire.together(
                    self._copy(circuit, layer, onward), self._copy(circuit, onward, layer)
                )

    def _next(self, circuit: Circuit, order: int, key: bytes, hop: int) -> Relay:
        relays = self.state.directory.relays
        me, relay = relays.get(self.config.me.key), relays.get(key)
        if hop >= self.config.max_hops:
            raise Refused("max_hops")
        if not (me and relay) or me.link_to(relay) != order:
            raise Refused("no_such_link")
        if not circuit.account and relay.name == circuit.caller:
            raise Refused("no_such_link")
        return relay

    async def _charge(self, circuit: Circuit, bits: int) -> None:
        if circuit.account:
            await circuit.account.spend(bits, self.config.clients.max_rate)

    async def _copy(self, circuit: Circuit, source: Wire, sink: Wire) -> None:
        while data := await source.receive():
            await sink.send(data)
            await self._charge(circuit, 8 * len(data))

    async def _be_exit(self, circuit: Circuit, layer: Wire) -> None:
        lookups = asyncio.Semaphore(exit.LOOKUPS_EACH)

        async def carry(stream: Stream, body: bytes) -> None:
            self.count("streams_total")
            with suppress(OSError):
                async with stream.running():
                    try:
                        target = exit.parse_target(body)
                        connection = await exit.connect(target, self.config.me.exit, lookups)
                    except Reset as reset:
                        self.count("streams_refused_total", str(reset))
                        raise
                    circuit.sites[stream] = target
                    with connection:
                        await stream.send(Kind.OPENED)
                        await stream.carry(connection)
            circuit.sites.pop(stream, None)

        def accept(stream: Stream, body: bytes) -> None:
            self.spawn(carry(stream, body))

        circuit.next = "no site"
        await Streams(layer, accept).run()

    def reload(self) -> None:
        old, new = self.config, config.load_relay(self.common.path)
        roster = Roster(new.clients.keys).read()
        self.adopt(
            new.common,
            tunnel=new.tunnel_at == old.tunnel_at,
            unshaped=new.unshaped_at == old.unshaped_at,
        )
        self.config, self._roster = new, roster

    def describe(self) -> Iterator[str]:
        me, (callers, called) = self.config.me, self._neighbours()
        rules = ", ".join(map(str, me.exit)) or "nothing"
        yield f"relay {me.name}, of {me.operator}; exit to {rules}"
        if me.tunnel:
            yield f"tunnels at {me.tunnel}: from {len(callers)} relays, and to {len(called)}"
        if me.unshaped:
            yield f"unshaped links at {me.unshaped}, which show their traffic"
        for each in list(self._circuits) if self.config.show_circuits else ():
            onward = ", ".join(sorted(set(each.sites.values()))) or each.next
            yield f"circuit from {'client' if each.account else 'relay'} {each.caller} to {onward}"

    def problems(self) -> Iterator[str]:
        if self.state.directory.relays.get(self.config.me.key) != self.config.me:
            yield "the directory does not list this relay as it is; see `pacer relay describe`"
        for relay in self._neighbours()[1]:
            if relay.name not in self.tunnels.entrances:
                yield f"the link to {relay.name} is down"
