"""An HTTP CONNECT and SOCKS5 listener, so that a browser keeps a site's name and certificate.

It reaches only the names that the tunnel's server publishes. It resolves nothing, and what it
refuses goes nowhere else.
"""

import asyncio
import re
import socket
import struct
import threading
from contextlib import suppress
from enum import Enum
from ipaddress import ip_address

from ..base.address import LOOPBACK, Address, cannot_listen, join, parse_name
from ..base.errors import PacerError
from ..base.log import Throttle, say
from ..config import DIRECTORY_SERVICE
from . import directory
from .tenant import Tenant

MAX_REQUEST = 16384  # bytes
REQUEST_WITHIN = NAMES_WITHIN = 10  # seconds
CHUNK = 1 << 18


class Verdict(Enum):
    """Each has an HTTP status, a SOCKS5 reply code, and words for the user."""

    OPEN = "200 Connection established", 0, ""
    UNPUBLISHED = "403 Forbidden", 2, "The tunnel's server does not publish this name."
    UNSUPPORTED = "405 Method Not Allowed", 7, "Use https:// or SOCKS5: this takes only CONNECT."
    MALFORMED = "400 Bad Request", 1, "This is not a request that the proxy can read."
    DOWN = "503 Service Unavailable", 3, "The tunnel is down; `pacer status` says why."


class Stream:
    """A socket whose first bytes are read piecemeal. Those left over stay in `early`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self.early = connection, b""

    async def receive(self) -> bytes:
        data, self.early = self.early, b""
        return data or await asyncio.get_running_loop().sock_recv(self.socket, CHUNK)

    async def send(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self.socket, data)

    async def need(self, count: int) -> None:
        while len(self.early) < count:
            if not (data := await asyncio.get_running_loop().sock_recv(self.socket, CHUNK)):
                raise ConnectionAbortedError
            self.early += data

    async def take(self, count: int) -> bytes:
        await self.need(count)
        data, self.early = self.early[:count], self.early[count:]
        return data

    async def take_until(self, end: bytes, limit: int) -> bytes:
        while not (found := re.search(end, self.early)):
            if len(self.early) > limit:
                raise ValueError("too long")
            await self.need(len(self.early) + 1)
        return await self.take(found.end())

    def close_with_reset(self, reset: bool) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


async def _read_connect(client: Stream) -> str | Verdict:
    words = (await client.take_until(rb"\n\r?\n", MAX_REQUEST)).split(None, 2)
    if len(words) < 3 or not words[2].startswith(b"HTTP/1."):
        return Verdict.MALFORMED
    return parse_name(words[1].decode()) if words[0] == b"CONNECT" else Verdict.UNSUPPORTED


async def _read_socks(client: Stream) -> str | Verdict:
    """RFC 1928, with no authentication."""
    _, count = await client.take(2)
    if 0 not in await client.take(count):
        await client.send(b"\x05\xff")
        raise ConnectionAbortedError
    await client.send(b"\x05\x00")
    _, command, _, kind = await client.take(4)
    if kind == 3:
        host = (await client.take(ord(await client.take(1)))).decode()
    elif kind in (1, 4):
        host = str(ip_address(await client.take(4 * kind)))
    else:
        return Verdict.MALFORMED
    port = int.from_bytes(await client.take(2))
    return parse_name(join(host, port)) if command == 1 else Verdict.UNSUPPORTED


async def read_request(client: Stream) -> tuple[str | Verdict, bool]:
    """The HOST:PORT that is asked for, and whether by SOCKS5."""
    async with asyncio.timeout(REQUEST_WITHIN):
        await client.need(1)
        socks = client.early[0] == 5
        try:
            return await (_read_socks if socks else _read_connect)(client), socks
        except ValueError:
            return Verdict.MALFORMED, socks


def reply(verdict: Enum, socks: bool) -> bytes:
    status, code, text = verdict.value
    if socks:
        return bytes([5, code, 0, 1]) + bytes(6)
    if verdict is Verdict.OPEN:
        return f"HTTP/1.1 {status}\r\n\r\n".encode()
    headers = f"Content-Type: text/plain\r\nContent-Length: {len(text) + 1}\r\nConnection: close"
    return f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}\n".encode()


async def splice(one: Stream, other: Stream) -> None:
    """Copy both ways. Unless both streams end well, both sockets close with a reset."""

    async def copy(source: Stream, sink: Stream) -> None:
        while data := await source.receive():
            await sink.send(data)
            await asyncio.sleep(0)  # neither call yields while its socket is ready
        sink.socket.shutdown(socket.SHUT_WR)

    for stream in (one, other):
        stream.close_with_reset(True)
    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(copy(one, other))
            group.create_task(copy(other, one))
        for stream in (one, other):
            stream.close_with_reset(False)


class Proxy:
    """Has a thread of its own, so that a poll or a reload never holds up a flow."""

    def __init__(self, address: Address) -> None:
        try:
            self._listener = socket.create_server(
                address.sockaddr, family=address.family, backlog=1024
            )
        except OSError as error:
            raise cannot_listen(address, error.errno, error.strerror) from None
        self._listener.setblocking(False)
        self.asked, self.address = address, address._replace(port=self._listener.getsockname()[1])
        self.names: dict[str, int] | None = None
        self._entrances: dict[int, Address] = {}  # GPace's listener for each service
        self._throttle = Throttle()
        self._loop = asyncio.new_event_loop()
        self._listed, self._stop = asyncio.Event(), asyncio.Event()
        self._thread: threading.Thread | None = None

    def start(self, tenant: Tenant, tunnel: int) -> None:
        if not self._thread:
            self._tenant, self._tunnel = tenant, tunnel
            self._thread = threading.Thread(
                target=self._loop.run_until_complete, args=[self._run()], daemon=True
            )
            self._thread.start()

    def close(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()
        self._loop.close()
        self._listener.close()
        with suppress(PacerError):
            for address in self._entrances.values():
                self._tenant.close_listener(address)

    async def _run(self) -> None:
        self._tasks = {asyncio.create_task(job) for job in (self._follow_names(), self._accept())}
        await self._stop.wait()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _entrance(self, service: int) -> Address:
        if service not in self._entrances:
            self._entrances[service] = self._tenant.open_listener(self._tunnel, service, LOOPBACK)
        return self._entrances[service]

    async def _follow_names(self) -> None:
        pause = 0.25
        while True:
            try:
                with socket.socket() as connection:
                    stream, entrance = Stream(connection), self._entrance(DIRECTORY_SERVICE)
                    await self._loop.sock_connect(connection, entrance.sockaddr)
                    while True:
                        self._learn(await stream.take_until(b"\n", directory.MAX_LINE))
                        pause = 0.25
            except (ValueError, PacerError) as error:
                if self._throttle.allows("names"):
                    say(f"warning: can't get the server's names: {error}")
            except OSError:
                pass  # the tunnel was lost, which the monitor reports
            # Another server may number its services otherwise.
            self.names = None
            self._listed.clear()
            await asyncio.sleep(pause)
            pause = min(2 * pause, 4)

    def _learn(self, line: bytes) -> None:
        names = directory.decode(line)
        for service in names.values():
            self._entrance(service)
        if not names and self._throttle.allows("none"):
            say("warning: the server publishes no names, so the proxy refuses all; see --publish")
        self.names = names
        self._listed.set()

    async def _accept(self) -> None:
        while True:
            try:
                connection, _ = await self._loop.sock_accept(self._listener)
            except OSError:
                await asyncio.sleep(0.1)  # out of descriptors, until a connection ends
                continue
            task = asyncio.create_task(self._serve(connection))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            client = Stream(connection)
            name, socks = await read_request(client)
            route = name if isinstance(name, Verdict) else await self._route(name)
            if isinstance(route, Verdict):
                await client.send(reply(route, socks))
                return
            with socket.socket() as flow:
                server = Stream(flow)
                await self._loop.sock_connect(flow, route.sockaddr)
                await client.send(reply(Verdict.OPEN, socks))
                await splice(client, server)

    async def _route(self, name: str) -> Address | Verdict:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._listed.wait(), NAMES_WITHIN)
        if self.names is None:
            return Verdict.DOWN
        for published in (name, f"*.{name.partition('.')[2]}"):
            if published in self.names:
                return self._entrances[self.names[published]]
        if self._throttle.allows("refused"):
            say(f"the proxy refused {name}, which the server does not publish")
        return Verdict.UNPUBLISHED
