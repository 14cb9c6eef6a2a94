"""At the tenant: takes connections from gates, and gives them to HAProxy with their name's keys.

A name's keys are fetched when it is first used, and are never written to a file.
"""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import uvloop
from prometheus_client import CollectorRegistry, Counter, Gauge

from ..base.errors import PacerError
from ..base.log import Throttle, say
from ..runtime import service
from . import config, haproxy, link, loop, repair
from .feed import Feed, Reply

T = TypeVar("T")

MAX_WAITING = 1024  # connections that wait for their name's keys, and again gates that greet
_SETTLE = 2  # seconds for a replaced HAProxy to take the connections that it was given
_OUTCOMES = ("served", "refused", "failed")


class Agent:
    def __init__(self, settings: config.Agent, feed: Feed) -> None:
        self.takes_hand_offs = repair.allowed()
        self._settings, self._feed = settings, feed
        # The issue that HAProxy has for each label, or "" if the store knows none.
        self._issues: dict[str, str] = {}
        self._haproxies: list[haproxy.HAProxy] = []  # the current one is last
        # HAProxy takes one change at a time, and lives as long as the thread that started it.
        self._changing, self._thread = asyncio.Lock(), ThreadPoolExecutor(1)
        self._fetches: dict[str, asyncio.Task[None]] = {}
        self._greeting, self._cold = loop.Lobby(MAX_WAITING), loop.Lobby(MAX_WAITING)
        self._throttle = Throttle()
        self._is_stale = True
        self.registry = registry = CollectorRegistry()
        text = "Connections from gates, by what became of them"
        outcomes = Counter("pacer_pseudonyms_connections", text, ["outcome"], registry=registry)
        self._count = {outcome: outcomes.labels(outcome).inc for outcome in _OUTCOMES}
        self._fetched = Counter("pacer_pseudonyms_fetches", "Names fetched", registry=registry)
        loaded = Gauge("pacer_pseudonyms_loaded", "Names that HAProxy has", registry=registry)
        loaded.set_function(lambda: sum(map(bool, list(self._issues.values()))))

    def warn(self, message: str) -> None:
        if self._throttle.allows(message[:20]):
            say(f"warning: {message}")

    async def _in_thread(self, job: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)

    async def _replace_haproxy(self) -> None:
        self._is_stale = True
        while len(self._haproxies) > 1:
            await self._in_thread(self._haproxies.pop(0).close)
        fresh = await self._in_thread(haproxy.HAProxy, self._settings, self.site)
        for old in self._haproxies:
            asyncio.get_running_loop().call_later(_SETTLE, old.drain)
        self._haproxies.append(fresh)
        self._issues, self._is_stale = {}, False

    async def learn(self, reply: Reply) -> None:
        async with self._changing:
            if "settings" in reply:
                self.site: Reply = reply["settings"]
                self._is_stale = True
            elif self._haproxies[-1].process.poll() is not None:
                self.warn("HAProxy has exited; starting another")
                self._is_stale = True
            if self._is_stale:
                await self._replace_haproxy()
            for label, issue in reply["changes"].items():
                if self._issues.get(label, issue) != issue and (old := self._issues.pop(label)):
                    self._is_stale = True  # if this fails, the next reply starts afresh
                    await self._in_thread(self._haproxies[-1].withdraw, old)
                    self._is_stale = False

    async def _fetch(self, label: str) -> None:
        try:
            found = await asyncio.to_thread(self._feed.get, f"/names/{label}")
            self._fetched.inc()
            async with self._changing:
                used = max(self._haproxies[-1].loaded, len(self._issues) // 10)
                if used >= self._settings.names_loaded:
                    await self._replace_haproxy()
                if found:
                    name = f"{label}.{self.site['domain']}"
                    parts = name, found["issue"], found["server"], found["client"]
                    await self._in_thread(self._haproxies[-1].add, *parts)
                self._issues[label] = found.get("issue", "")
        except PacerError as error:
            self.warn(str(error))
        finally:
            del self._fetches[label]

    def take(self, connection: socket.socket, label: str) -> None:
        if label in self._issues:
            self._give(connection, label)
        else:
            self._cold.admit(self._take_cold(connection, label))

    async def _take_cold(self, connection: socket.socket, label: str) -> None:
        if label not in self._fetches and len(self._fetches) < MAX_WAITING:
            self._fetches[label] = loop.spawn(self._fetch(label))
        with suppress(asyncio.CancelledError, KeyError):
            await asyncio.shield(self._fetches[label])
        self._give(connection, label)

    def _give(self, connection: socket.socket, label: str) -> None:
        outcome = "refused" if label in self._issues else "failed"
        try:
            if self._issues.get(label):
                self._haproxies[-1].give(connection)
                connection.close()
                self._count["served"]()
                return
        except OSError as error:
            self.warn(f"HAProxy takes no more connections: {error.strerror}")
            outcome = "failed"
        self._count[outcome]()
        loop.refuse(connection)

    def restore(self, message: bytes, own: str, gate: str) -> None:
        _, label, gate_port, own_port, length = link.HEAD.unpack_from(message)
        end = link.HEAD.size + length
        header, state = message[link.HEAD.size : end], message[end:]
        try:
            connection = repair.thaw(state, header, (own, own_port), (gate, gate_port))
        except OSError as error:
            self.warn(f"can't restore a connection: {error.strerror}")
            self._count["failed"]()
        else:
            self.take(connection, label.decode())

    def welcome(self, connection: socket.socket, peer: Any) -> None:
        self._greeting.admit(self._greet(connection, peer[0]))

    async def _greet(self, connection: socket.socket, gate: str) -> None:
        try:
            key = link.key_for(self._settings.caller.key)
            channel, first = await link.answer(connection, key, self.takes_hand_offs)
            if first.startswith(link.PROXY):
                self.take(connection, first[1:].decode())
                return
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            reader = _HandOffs(self, channel, connection.getsockname()[0], gate)
            await asyncio.get_running_loop().connect_accepted_socket(lambda: reader, connection)
        except (OSError, asyncio.CancelledError) as error:
            self.warn(
                f"turned away a caller, {gate}: {getattr(error, 'strerror', 0) or 'too slow'}"
            )
            connection.close()

    def close(self) -> None:
        for each in self._haproxies:
            each.close()


class _HandOffs(asyncio.Protocol):
    """Reads frames from one gate."""

    def __init__(self, agent: Agent, channel: link.Channel, own: str, gate: str) -> None:
        self._agent, self._channel, self._ends, self._unread = agent, channel, (own, gate), b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        data, at = self._unread + data, 0
        try:
            while len(data) >= at + 4:
                if (length := int.from_bytes(data[at : at + 4])) > link.MAX_FRAME:
                    raise ConnectionAbortedError
                if len(data) < at + 4 + length:
                    break
                self._agent.restore(self._channel.open(data[at + 4 : at + 4 + length]), *self._ends)
                at += 4 + length
        except OSError:
            self._transport.close()
        self._unread = data[at:]


async def _serve(settings: config.Agent) -> None:
    haproxy.program()
    feed = Feed(settings.caller, "agent")
    agent, running = Agent(settings, feed), asyncio.get_running_loop()

    def learn(reply: Reply) -> None:
        asyncio.run_coroutine_threadsafe(agent.learn(reply), running).result()

    def describe() -> list[str]:
        mode = "taking hand-offs" if agent.takes_hand_offs else "proxied, as it lacks CAP_NET_ADMIN"
        return [f"agent for {agent.site['names'][0]} at {settings.listen}, {mode}"]

    with ExitStack() as stack:
        listener = stack.enter_context(loop.listen(settings.listen))
        stack.callback(agent.close)
        await agent.learn(feed.poll())
        loop.accept(listener, agent.welcome)
        stack.enter_context(
            service.reporting(
                "pseudonyms agent",
                agent.registry,
                metrics=settings.metrics,
                describe=describe,
                problems=lambda: filter(None, [feed.problem]),
            )
        )
        stack.enter_context(feed.following(learn))
        say(describe()[0])
        await loop.stopped()


def run(settings: config.Agent) -> None:
    uvloop.run(_serve(settings))
