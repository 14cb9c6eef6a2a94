"""The client: a SOCKS5 and HTTP CONNECT proxy, and the circuits behind it."""

import asyncio
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import Enum
from itertools import pairwise
from weakref import WeakValueDictionary

from ..base.address import split
from ..base.errors import InputError
from ..base.log import say
from ..runtime import proxy
from . import config, daemon, paths, tunnels, wire
from .config import ClientConfig
from .directory import Relay
from .streams import MAX_STREAMS, Fault, Reset, Stream, Streams
from .wire import Broken, Order

# Seconds.
HOP_WITHIN = 10  # to add a hop
CIRCUIT_WITHIN = 40  # to find a request a circuit
OPEN_WITHIN = 60  # for the exit's answer
FIRST_WITHIN = 5  # for a first relay's tunnel to come up, before the next is called
SHUN_FOR = 60  # a relay that could not be reached
FRESH_FOR = 600  # a circuit takes its site's new streams
LINGER = 60  # and then stays, idle, for the last bytes to leave it

MAX_CIRCUITS = 96  # past this, idle ones are closed
SHARED_BY = MAX_STREAMS * 3 // 4  # the exit may still count streams that have ended here


class Refusal(Enum):
    """As proxy.Verdict. A Fault of the same name is the exit's word for it."""

    FORBIDDEN = "403 Forbidden", 2, "No exit that can be reached allows this site and port."
    UNRESOLVED = "502 Bad Gateway", 4, "The exit can't resolve the site's name."
    UNREACHABLE = "502 Bad Gateway", 5, "The exit can't connect to the site."
    BUSY = "503 Service Unavailable", 1, "The exit is busy."
    CUT = "503 Service Unavailable", 3, "There is no circuit; `pacer status` says why."


@dataclass(eq=False)
class Circuit:
    path: list[Relay]
    streams: Streams
    task: "asyncio.Task[None]" = field(init=False)
    site: str | None = None  # None while it is a spare
    since: float = field(default_factory=time.monotonic)  # it was built, and then given to its site
    used_at: float = 0

    def is_fresh(self) -> bool:
        return self.streams.alive and time.monotonic() < self.since + FRESH_FOR

    def retire(self) -> None:
        """It takes no new stream, and those that it has go on."""
        self.since -= FRESH_FOR


class Client(daemon.Daemon):
    def __init__(self, settings: ClientConfig) -> None:
        super().__init__(settings.common)
        self.config = settings
        self._circuits: list[Circuit] = []
        self._shunned: dict[bytes, float] = {}  # until when, by key
        self._turns = WeakValueDictionary[str, asyncio.Lock]()  # by site
        self._stocking: asyncio.Task[None] | None = None
        self._latest: str | None = None  # target, which spares are built to suit
        self._plan()
        if not self._firsts:
            raise InputError(f"{self.common.path}: {self._no_path()}")
        self._address = self.listen(settings.proxy, self._serve)
        say(f"listening at {self._address} as an HTTP CONNECT and SOCKS5 proxy")

    def _no_path(self) -> str:
        return (
            f"the directory has no path of {self.config.hops} relays of different operators, from "
            "one that takes clients to an exit; check `hops`, `first` and `unshaped`"
        )

    def _plan(self) -> None:
        """Take up a new directory or configuration, and leave the circuits that it rules out."""
        self._planned = found, settings = self.state.directory, self.config
        self._firsts = paths.firsts(settings, found.relays.values(), self.state.firsts)
        if new := [each.key for each in self._firsts if each.key not in self.state.firsts]:
            self.state.firsts += new
            self.state.save()
        for each in self._circuits:
            if any(relay.key not in found.relays for relay in each.path):
                each.task.cancel()
            elif not self._suits(each.path):
                each.retire()

    def _suits(self, path: list[Relay]) -> bool:
        listed = all(self.state.directory.relays.get(each.key) == each for each in path)
        shaped = self.config.unshaped or all(each.tunnel for each in path)
        return listed and shaped and len(path) == self.config.hops and path[0] in self._firsts

    def _is_shunned(self, relay: Relay) -> bool:
        return self._shunned.get(relay.key, 0) > time.monotonic()

    def _first_relays(self) -> list[Relay]:
        """Those that have failed, and last the one to use."""
        for count, relay in enumerate(self._firsts, 1):
            if self.down_for(relay) < FIRST_WITHIN if relay.tunnel else not self._is_shunned(relay):
                return self._firsts[:count]
        return sorted(
            self._firsts, key=lambda each: (not each.tunnel, -self._shunned.get(each.key, 0))
        )

    async def tick(self) -> dict[str, str]:
        if self._planned != (self.state.directory, self.config):
            self._plan()
        now, firsts = time.monotonic(), self._first_relays()
        for each in self._circuits:
            if each.streams.open:
                each.used_at = now
        idle = [each for each in self._circuits if not each.streams.open]
        for each in idle:
            astray = not each.site and each.path[0] not in firsts[-1:]
            if astray or (not each.is_fresh() and now > each.used_at + LINGER):
                each.task.cancel()
        self._stock()
        wanted = dict.fromkeys([*firsts, *(each.path[0] for each in self._circuits)])
        named = {each.name: each for each in reversed(wanted) if each.tunnel}
        return tunnels.of_client(self.common, sorted(named.values(), key=lambda each: each.name))

    def _spares(self) -> list[Circuit]:
        return [each for each in self._circuits if not each.site and each.is_fresh()]

    def _stock(self) -> None:
        async def build_one() -> None:
            with suppress(OSError):
                await self._build(self._latest)

        async def build_all() -> None:
            lacking = self.config.spares - len(self._spares())
            await asyncio.gather(*(build_one() for _ in range(lacking)))

        if not self._stocking or self._stocking.done():
            self._stocking = self.spawn(build_all())

    def _choose(self, target: str | None) -> list[Relay]:
        firsts, found = self._first_relays(), self.state.directory
        if not firsts or found.has_expired():
            raise Reset(Fault.CUT)
        everyone = list(found.relays.values())
        exits = paths.exits_for(everyone, target)
        for relays in ([each for each in everyone if not self._is_shunned(each)], everyone):
            if path := paths.choose(self.config, firsts[-1], relays, {*exits} & {*relays}):
                return path
        raise Reset(Fault.FORBIDDEN)

    async def _build(self, target: str | None, site: str | None = None) -> Circuit:
        """One try. Raises Reset if another would do no better."""
        path = self._choose(target)
        relay = path[0]
        if relay.tunnel and relay.name not in self.tunnels.entrances:
            raise ConnectionRefusedError
        idle = [each for each in self._circuits if each.site and not each.streams.open]
        if idle and len(self._circuits) >= MAX_CIRCUITS:
            min(idle, key=lambda each: each.used_at).task.cancel()
        with ExitStack() as stack:
            try:
                async with asyncio.timeout(HOP_WITHIN):
                    kind = Order.SHAPED if relay.tunnel else Order.UNSHAPED
                    layer = await self.dial(stack, relay, kind, 1)
                    layer = await wire.call(layer, wire.CIRCUIT, relay.key)
                for previous, relay in pairwise(path):
                    async with asyncio.timeout(HOP_WITHIN):
                        await layer.send(wire.ORDER.pack(previous.link_to(relay), relay.key))
                        layer = await wire.call(layer, wire.CIRCUIT, relay.key)
                await layer.send(wire.ORDER.pack(Order.EXIT, b""))
            except OSError:
                self._shunned[relay.key] = time.monotonic() + SHUN_FOR
                self.count("refused_total", relay.name)
                if self.throttle.allows(relay.key):
                    say(f"a circuit did not reach {relay.name}: it is down, or a relay refused")
                raise
            sockets = stack.pop_all()
        circuit = Circuit(path, Streams(layer), site)
        circuit.task = self.spawn(self._run(circuit))
        circuit.task.add_done_callback(lambda _: self._end(circuit, sockets))
        for relay in path:
            self._shunned.pop(relay.key, None)
        self._circuits.append(circuit)
        self.count("circuits")
        self.count("circuits_total")
        return circuit

    async def _run(self, circuit: Circuit) -> None:
        try:
            await circuit.streams.run()
        except Broken as error:
            self.count("broken_total")
            say(f"warning: ended a circuit through {_names(circuit.path)}: {error}")
        except OSError:
            pass
        # One of its relays may have died, and the news may not have reached the spares yet.
        for each in self._spares() if circuit.site else ():
            if {*each.path} & {*circuit.path}:
                each.retire()

    def _end(self, circuit: Circuit, sockets: ExitStack) -> None:
        sockets.close()
        self._circuits.remove(circuit)
        self.count("circuits", step=-1)

    def _find(self, target: str, site: str) -> Circuit | None:
        if self.state.directory.has_expired():
            raise Reset(Fault.CUT)
        exits = paths.exits_for(self.state.directory.relays.values(), target)
        ours = [each for each in self._circuits if each.site == site and each.is_fresh()]
        for each in ours + self._spares():
            if each.path[-1] in exits and len(each.streams.open) < SHARED_BY:
                if not each.site:
                    each.site, each.since = site, time.monotonic()
                return each
        return None

    async def _circuit_for(self, target: str) -> Circuit:
        site = split(target)[0]
        try:
            async with (
                asyncio.timeout(CIRCUIT_WITHIN),
                self._turns.setdefault(site, asyncio.Lock()),
            ):
                while not (circuit := self._find(target, site)):
                    try:
                        await self._build(target, site)
                    except Reset:
                        raise
                    except OSError:
                        await asyncio.sleep(0.25)
        except TimeoutError:
            raise Reset(Fault.CUT) from None
        self._latest, circuit.used_at = target, time.monotonic()
        self._stock()
        return circuit

    async def _serve(self, connection: socket.socket) -> None:
        local = proxy.Stream(connection)
        target, socks = await proxy.read_request(local)
        if isinstance(target, proxy.Verdict):
            return await local.send(proxy.reply(target, socks))
        self.count("streams_total")
        answered = False
        try:
            circuit = await self._circuit_for(target)
            stream = circuit.streams.begin(target)
            async with stream.running():
                # Not waiting for the exit saves a round trip, but its refusal becomes a reset.
                if self.config.confirm:
                    await self._opened(circuit, stream)
                answered = True
                wire.reset_on_close(connection)
                await local.send(proxy.reply(proxy.Verdict.OPEN, socks))
                await wire.together(
                    stream.carry(connection, local.early), self._opened(circuit, stream)
                )
        except Reset as reset:
            refusal = Refusal[reset.fault.name]
            if not answered or reset.fault != Fault.CUT:
                self.count("streams_refused_total", str(reset))
                if self.throttle.allows(refusal):
                    say(f"a request failed. {refusal.value[2]}")  # the log names no site
            if not answered:
                await local.send(proxy.reply(refusal, socks))

    async def _opened(self, circuit: Circuit, stream: Stream) -> None:
        try:
            async with asyncio.timeout(OPEN_WITHIN):
                await stream.opened()
        except TimeoutError:
            circuit.retire()
            raise Reset(Fault.UNREACHABLE) from None

    def reload(self) -> None:
        new = config.load_client(self.common.path)
        self.adopt(new.common, proxy=new.proxy == self.config.proxy)
        self.config = new

    def describe(self) -> Iterator[str]:
        yield f"proxy at {self._address}; first relays, in order: {_names(self._firsts)}"
        for each in list(self._circuits):
            use = f"{len(each.streams.open)} streams to {each.site}" if each.site else "spare"
            unshaped = "" if all(relay.tunnel for relay in each.path) else " (unshaped links)"
            yield f"circuit through {_names(each.path)}{unshaped}: {use}"

    def problems(self) -> Iterator[str]:
        if not self._firsts:
            yield self._no_path()
        elif not self._circuits:
            down = [each for each in self._firsts if each.name in self.tunnels.down_since]
            yield "there is no circuit" + (f"; no tunnel is up to {_names(down)}" if down else "")


def _names(relays: list[Relay]) -> str:
    return ", ".join(relay.name for relay in relays)
