"""What a relay and a client both do: follow the directory, keep links, listen, and report."""

import asyncio
import resource
import signal
import socket
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from ..base.address import Address, cannot_listen
from ..base.errors import InputError, PacerError
from ..base.log import Throttle, say
from ..base.prometheus import Sample, Sampled
from ..config import roster
from ..runtime import service
from . import wire
from .config import Common
from .directory import Relay
from .state import State
from .tunnels import Tunnels
from .wire import Order, Plain, Wire

Job = Coroutine[Any, Any, None]

TICK, FIRST_TICKS = 1.0, [0.2] * 25  # seconds
READ_EVERY, FETCH_EVERY = 5, 600  # seconds, for a directory in a file and at a URL
SILENCE = 30  # seconds, after which an unshaped link is given up
_HELP = {
    "circuits": "Circuits that are open",
    "circuits_total": "Circuits that were built",
    "broken_total": "Circuits that ended for a changed byte, or a breach of the protocol",
    "refused_total": "Circuits that were refused, or could not be built",
    "streams_total": "Streams that were asked for",
    "streams_refused_total": "Streams that did not reach their site",
}


def watch(connection: socket.socket) -> None:
    """Notice a dead neighbour, as a tunnel does."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
        connection.setsockopt(socket.IPPROTO_TCP, option, SILENCE // 3)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * SILENCE)


class Daemon:
    """The last four methods are its subclass's. Those that report run in another thread."""

    def __init__(self, common: Common) -> None:
        self.common, self.state = common, State(common)
        self.tunnels = Tunnels(self.state.folder / "links")
        self.throttle, self.stack = Throttle(), ExitStack()
        self.counts = Counter({(name, ""): 0 for name in _HELP if "refused" not in name})
        self._listeners: dict[socket.socket, Callable[[socket.socket], Job]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def count(self, name: str, reason: str = "", step: int = 1) -> None:
        self.counts[name, reason] += step

    def spawn(self, job: Job) -> "asyncio.Task[None]":
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def listen(self, address: Address, serve: Callable[[socket.socket], Job]) -> Address:
        try:
            listener = socket.create_server(address.sockaddr, family=address.family, backlog=1024)
        except OSError as error:
            raise cannot_listen(address, error.errno, error.strerror) from None
        self.stack.enter_context(listener).setblocking(False)
        self._listeners[listener] = serve
        return address._replace(port=listener.getsockname()[1])

    async def dial(self, stack: ExitStack, relay: Relay, kind: Order, hop: int) -> Wire:
        """A new flow to a neighbour, on that kind of link or none. `stack` closes it."""
        shaped = kind == Order.SHAPED
        if not (address := self.tunnels.entrances.get(relay.name) if shaped else relay.unshaped):
            raise ConnectionRefusedError("the link is down")
        connection = stack.enter_context(socket.socket(address.family))
        link: Wire = Plain(connection)
        await asyncio.get_running_loop().sock_connect(connection, address.sockaddr)
        if not shaped:
            watch(connection)
            link = await wire.call(link, wire.LINK, relay.key, self.common.identity)
        await link.send(wire.PREAMBLE.pack(wire.VERSION, hop))
        return link

    async def _accept(self, listener: socket.socket) -> None:
        async def serve(connection: socket.socket) -> None:
            with connection, suppress(OSError):
                await self._listeners[listener](connection)

        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.1)  # out of descriptors, until a connection ends
            else:
                self.spawn(serve(connection))
                await asyncio.sleep(0)

    async def _keep_links(self) -> None:
        pauses = iter(FIRST_TICKS)
        while True:
            await asyncio.to_thread(self.tunnels.keep, await self.tick())
            await asyncio.sleep(next(pauses, TICK))

    async def _follow_directory(self) -> None:
        while True:
            in_file = isinstance(self.common.directory, Path)
            await asyncio.sleep(
                READ_EVERY if in_file else FETCH_EVERY / (1 + 9 * bool(self.state.trouble))
            )
            try:
                await asyncio.to_thread(self.state.refresh, self.common)
            except PacerError as error:
                if self.throttle.allows("directory"):
                    say(f"warning: {error}")

    async def _main(self) -> None:
        jobs = [self._keep_links(), self._follow_directory(), *map(self._accept, self._listeners)]
        work = asyncio.create_task(wire.together(*jobs))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        with suppress(asyncio.CancelledError):
            await work

    def run(self, command: str) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        reporting = service.reporting(
            command,
            Sampled(self._samples),
            metrics=self.common.metrics,
            describe=self._describe,
            problems=self._problems,
            reload=self._reload,
        )
        with self.stack, closing(self.tunnels), reporting:
            asyncio.run(self._main())

    def _samples(self) -> Iterator[Sample]:
        for (name, reason), value in list(self.counts.items()):
            labels = {"reason": reason} if reason else {}
            yield Sample(f"pacer_relay_{name}", _HELP[name], labels, value)

    def _describe(self) -> Iterator[str]:
        found = self.state.directory
        until = roster.format_date(found.expires)
        yield f"directory {found.serial}: {len(found.relays)} relays, until {until}"
        yield from self.describe()

    def _problems(self) -> Iterator[str]:
        if self.state.directory.has_expired():
            yield "the directory has expired, so there are no new circuits; get the current one"
        if self.state.trouble:
            yield self.state.trouble
        yield from self.problems()

    def _reload(self) -> str:
        self.reload()
        return f"relays: {len(self.state.directory.relays)}"

    def adopt(self, common: Common, **fixed: bool) -> None:
        """For reload(). `fixed` says which of the subclass's own settings have stayed the same."""
        for name in ("identity", "state", "metrics", "engine"):
            fixed[name] = getattr(common, name) == getattr(self.common, name)
        if changed := [name for name, same in fixed.items() if not same]:
            raise InputError(
                f"{common.path}: `{changed[0]}` can't change while it runs; restart it"
            )
        self.state.refresh(common)
        self.common = common

    def down_for(self, relay: Relay) -> float:
        """Seconds for which its tunnel has not been up."""
        now = time.monotonic()
        return now - self.tunnels.down_since.get(relay.name, now)

    async def tick(self) -> dict[str, str]:
        """Do what is due each second, and return the files of the tunnels that are wanted."""
        raise NotImplementedError

    def reload(self) -> None:
        raise NotImplementedError

    def describe(self) -> Iterator[str]:
        raise NotImplementedError

    def problems(self) -> Iterator[str]:
        raise NotImplementedError
