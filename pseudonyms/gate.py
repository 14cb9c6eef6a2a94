"""Reads a visitor's ClientHello, and passes the connection to the tenant that it names.

The gate has no key of any TLS connection, and keeps nothing for a name unless it was revoked.
"""

import asyncio
import socket
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import uvloop
from prometheus_client import CollectorRegistry, Counter, Gauge

from ..base.address import join
from ..base.log import Throttle, say
from ..runtime import proxy, service
from . import config, forwarding, hello, link, loop, names, repair
from .feed import Feed, Reply

HELLO_WITHIN = 10  # seconds
MAX_WAITING = 1024  # connections with an unfinished hello, and again those that wait for an agent
_MAX_UNSENT = 1 << 20  # bytes, to one agent
_OUTCOMES = ("handed_off", "proxied", "refused", "junk", "slow", "failed")


@dataclass
class Route:
    """The way to one tenant's agent."""

    address: tuple[str, int]
    key: bytes
    transport: asyncio.Transport | None = field(default=None, compare=False)
    opening: asyncio.Lock = field(default_factory=asyncio.Lock, compare=False)

    def __post_init__(self) -> None:
        self.family = socket.AF_INET6 if ":" in self.address[0] else socket.AF_INET

    def is_open(self) -> bool:
        return self.transport is not None and not self.transport.is_closing()

    async def open(self) -> None:
        async with asyncio.timeout(link.WITHIN), self.opening:
            if self.is_open():
                return
            with ExitStack() as stack:
                connection = stack.enter_context(socket.socket(self.family))
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 10_000)
                self.channel = await link.call(connection, self.address, self.key)
                self.inner: str = connection.getsockname()[0]
                stack.pop_all()
            running = asyncio.get_running_loop()
            self.transport, _ = await running.create_connection(asyncio.Protocol, sock=connection)
            self.send(link.OPEN)

    def send(self, message: bytes) -> None:
        assert self.transport
        self.transport.write(self.channel.seal(message))
        if self.transport.get_write_buffer_size() > _MAX_UNSENT:
            self.transport.abort()


class Gate:
    def __init__(self, forwarder: forwarding.Forwarder | None) -> None:
        self._forwarder = forwarder
        self._routes: dict[int, Route] = {}
        self._revoked: set[str] = set()
        self._reading, self._calling = loop.Lobby(MAX_WAITING), loop.Lobby(MAX_WAITING)
        self._throttle = Throttle()
        self.registry = registry = CollectorRegistry()
        text = "Visitors' connections, by what became of them"
        outcomes = Counter("pacer_pseudonyms_connections", text, ["outcome"], registry=registry)
        self._count = {outcome: outcomes.labels(outcome).inc for outcome in _OUTCOMES}
        for name, text, read in (
            ("waiting", "Connections with an unfinished hello", lambda: len(self._reading)),
            ("revoked", "Revoked names", lambda: len(self._revoked)),
            ("tenants", "Tenants", lambda: len(self._routes)),
        ):
            Gauge(f"pacer_pseudonyms_{name}", text, registry=registry).set_function(read)

    def learn(self, reply: Reply) -> None:
        if settings := reply.get("settings"):
            self.domain: str = settings["domain"]
            self._keyring = names.Keyring(map(bytes.fromhex, settings["keys"]))
            before, self._routes = self._routes, {}
            for number, ip, port, key in settings["tenants"]:
                route = Route((ip, port), bytes.fromhex(key))
                self._routes[number] = before.pop(number) if before.get(number) == route else route
            for route in before.values():
                if route.transport:
                    route.transport.close()
        if reply["whole"]:
            self._revoked.clear()
        self._revoked.update(reply["changes"])

    def welcome(self, connection: socket.socket, visitor: Any) -> None:
        if needed := self._look(connection, visitor, 0):
            self._reading.admit(self._wait_for_hello(connection, visitor, needed))

    def _look(self, connection: socket.socket, visitor: Any, expected: int) -> int:
        """Deal with the connection, or return how many bytes that takes. They stay unread."""
        data = b""
        try:
            with suppress(BlockingIOError):
                data = connection.recv(hello.MAX_BYTES + 5, socket.MSG_PEEK)
            if len(data) < expected:
                raise ValueError("closed early")
            name = hello.server_name(data)
        except hello.Short as short:
            return short.needed
        except (OSError, ValueError):
            self._count["junk"]()
            connection.close()
            return 0
        if expected:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        label = names.label_of(name, self.domain)
        number = self._keyring.tenant(label) if label and label not in self._revoked else None
        if not label or number is None or not (route := self._routes.get(number)):
            self._count["refused"]()
            loop.refuse(connection)
        elif not (route.is_open() and self._hand_off(connection, visitor, label, route)):
            self._calling.admit(self._call_agent(connection, visitor, label, route))
        return 0

    async def _wait_for_hello(self, connection: socket.socket, visitor: Any, needed: int) -> None:
        running, readable = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with asyncio.timeout(HELLO_WITHIN):
                while needed:
                    # The kernel wakes us once for each record, in however many pieces it comes.
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, needed)
                    readable.clear()
                    running.add_reader(connection.fileno(), readable.set)
                    try:
                        await readable.wait()
                    finally:
                        running.remove_reader(connection.fileno())
                    needed = self._look(connection, visitor, needed)
        except (OSError, asyncio.CancelledError):
            self._count["slow"]()
            connection.close()

    def _hand_off(self, connection: socket.socket, visitor: Any, label: str, route: Route) -> bool:
        """Return False if the connection must be proxied."""
        shared = connection.getsockname()
        if not (
            self._forwarder
            and route.channel.takes_hand_offs
            and (":" in visitor[0]) == (":" in route.inner)
            # Only packets that come from another host, and go to another, are forwarded.
            and route.inner != route.address[0]
            and visitor[0] != shared[0]
            and not visitor[0].startswith("127.")
            and not route.inner.startswith("127.")
        ):
            self._warn(route, "proxying: see 'Hand-offs' in the manual", bool(self._forwarder))
            return False
        try:
            ports = self._forwarder.forward(
                route.family, visitor, shared, route.inner, route.address
            )
        except OSError as error:
            self._warn(route, f"proxying, since conntrack says: {error.strerror}")
            return False
        try:
            state = repair.freeze(connection)
        except OSError:
            self._count["failed"]()
        else:
            header = link.proxy_header(route.family, visitor, shared)
            head = link.HEAD.pack(link.HAND_OFF, label.encode(), *ports, len(header))
            route.send(head + header + state)
            self._count["handed_off"]()
        connection.close()
        return True

    async def _call_agent(
        self, connection: socket.socket, visitor: Any, label: str, route: Route
    ) -> None:
        try:
            with ExitStack() as stack:
                if self._forwarder:
                    await route.open()
                    if self._hand_off(connection, visitor, label, route):
                        return
                agent = stack.enter_context(socket.socket(route.family))
                channel = await link.call(agent, route.address, route.key)
                header = link.proxy_header(connection.family, visitor, connection.getsockname())
                agent.send(channel.seal(link.PROXY + label.encode()) + header)
                stack.pop_all()
        except (OSError, asyncio.CancelledError) as error:
            self._warn(route, f"can't be reached: {getattr(error, 'strerror', None) or 'too slow'}")
            self._count["failed"]()
            loop.refuse(connection)
        else:
            self._count["proxied"]()
            loop.spawn(_relay(connection, agent))

    def _warn(self, route: Route, message: str, wanted: bool = True) -> None:
        if wanted and self._throttle.allows((route.address, message)):
            say(f"warning: the agent at {join(*route.address)}: {message}")


async def _relay(visitor: socket.socket, agent: socket.socket) -> None:
    with visitor, agent, suppress(OSError):
        await proxy.splice(proxy.Stream(visitor), proxy.Stream(agent))


def _forwarder(settings: config.Gate) -> tuple[forwarding.Forwarder | None, str]:
    try:
        if not settings.hand_off:
            raise forwarding.Unable("hand_off is false")
        forwarder = forwarding.Forwarder({address.family for address in settings.listen})
    except forwarding.Unable as reason:
        return None, f"proxying every connection, because {reason}"
    return forwarder, "handing connections off"


async def _serve(settings: config.Gate) -> None:
    feed = Feed(settings.caller, "gate")
    first = feed.poll()
    forwarder, mode = _forwarder(settings)
    gate = Gate(forwarder)
    gate.learn(first)
    running = asyncio.get_running_loop()
    with ExitStack() as stack:
        for address in settings.listen:
            listener = stack.enter_context(loop.listen(address, shared=True))
            # The kernel holds a connection until its first bytes, at almost no cost.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, HELLO_WITHIN)
            loop.accept(listener, gate.welcome)
        summary = f"gate for {gate.domain} at {', '.join(map(str, settings.listen))}, {mode}"
        stack.enter_context(
            service.reporting(
                "pseudonyms gate",
                gate.registry,
                metrics=settings.metrics,
                describe=lambda: [summary],
                problems=lambda: filter(None, [feed.problem]),
            )
        )
        stack.enter_context(feed.following(lambda it: running.call_soon_threadsafe(gate.learn, it)))
        say(summary)
        await loop.stopped()


def run(settings: config.Gate) -> None:
    uvloop.run(_serve(settings))
