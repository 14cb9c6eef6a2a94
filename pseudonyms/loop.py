"""What the event loops of the gate and the agent share."""

import asyncio
import resource
import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from ..base.address import Address, cannot_listen
from . import hello, repair

_tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly


def spawn(job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.get_running_loop().create_task(job)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


class Lobby:
    """Connections that have not yet shown what they want. When it is full, the oldest goes."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._waiting: dict[asyncio.Task[None], None] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def admit(self, job: Coroutine[Any, Any, None]) -> None:
        if len(self._waiting) >= self._room:
            oldest = next(iter(self._waiting))
            del self._waiting[oldest]
            # By then it has begun, and so will close its socket.
            asyncio.get_running_loop().call_soon(oldest.cancel)
        task = spawn(job)
        self._waiting[task] = None
        task.add_done_callback(lambda _: self._waiting.pop(task, None))


def listen(address: Address, shared: bool = False) -> socket.socket:
    """Also raises the limit on open files as far as it goes."""
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    try:
        listener = socket.create_server(
            address.sockaddr, family=address.family, backlog=4096, reuse_port=shared
        )
    except OSError as error:
        raise cannot_listen(address, error.errno, error.strerror) from None
    listener.setblocking(False)
    return listener


def accept(listener: socket.socket, welcome: Callable[[socket.socket, Any], None]) -> None:
    """Call `welcome` with each new connection and its peer."""
    loop, number, family = asyncio.get_running_loop(), listener.fileno(), int(listener.family)

    def ready() -> None:
        try:
            fd, peer = listener._accept()  # type: ignore[attr-defined]
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError:  # out of descriptors, until a connection ends
            loop.remove_reader(number)
            loop.call_later(0.1, loop.add_reader, number, ready)
            return
        connection = socket.socket(family, socket.SOCK_STREAM, 0, fd)
        connection.setblocking(False)
        welcome(connection, peer)

    loop.add_reader(number, ready)


def refuse(connection: socket.socket) -> None:
    """The one answer to a name that leads nowhere, whatever the reason and whoever gives it."""
    with connection, suppress(OSError):
        connection.send(hello.UNRECOGNIZED_NAME)
        connection.recv(repair.MAX_UNREAD)  # or closing would reset, and might overtake the alert


async def stopped() -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
