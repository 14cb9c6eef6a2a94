"""Sends commands to GPace, which passes on to HyPace those that are not its own."""

import ctypes
import errno
import os
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TypeVar

from .. import abi
from ..abi import counters
from ..base.errors import PacerError

Body = TypeVar("Body", bound=ctypes.Structure)

_REASONS = {
    abi.Result.BAD_VERSION: "it speaks another version of the ABI; install matching versions",
    abi.Result.BAD_COMMAND: "it does not know the command; install matching versions",
    abi.Result.BAD_VALUE: "a value is out of its range",
    abi.Result.TOO_MANY: "that is more than its limits allow",
    abi.Result.TOO_LARGE: "a part does not fit its memory; raise the `memory` setting",
    abi.Result.KEY_IN_USE: "another tunnel has that key",
    abi.Result.OVERSUBSCRIBED: "the provider's reservation does not allow it",
}


class Gone(PacerError):
    def __init__(self) -> None:
        super().__init__("the engine has stopped, and open connections were reset")


class Refused(PacerError):
    def __init__(self, command: abi.Command) -> None:
        self.result: int = command.result
        self.errno: int = command.host_errno
        self.body = bytes(command.body)
        self.reason = _REASONS.get(command.result) or os.strerror(self.errno)
        super().__init__(f"the engine refused {abi.Op(command.op).name}: {self.reason}")


def _command(op: abi.Op, body: bytes) -> bytes:
    command = abi.Command(abi.ABI_VERSION, op)
    ctypes.memmove(command.body, body, len(body))
    return bytes(command)


def _body_of(op: abi.Op, answer: bytes) -> bytes:
    if len(answer) != abi.COMMAND_BYTES:
        raise Gone
    command = abi.Command.from_buffer_copy(answer)
    if command.host_errno == errno.EPIPE and op != abi.Op.ATTACH:
        raise Gone
    if command.result != abi.Result.OK:
        raise Refused(command)
    return bytes(command.body)


class Control(ABC):
    """One tenant's hold on GPace. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @abstractmethod
    def exchange(self, command: bytes, fd: int | None) -> bytes:
        """Return the answer to a command, whose body may name the descriptor `fd`."""

    @abstractmethod
    def fileno(self) -> int:
        """A descriptor that polls as POLLHUP once the engine has gone."""

    @abstractmethod
    def close(self) -> None:
        """Reset the flows and leave the engine, which tells the peers."""

    def exchange_all(self, commands: Sequence[bytes]) -> list[bytes]:
        return [self.exchange(command, None) for command in commands]

    def run(self, op: abi.Op, body: bytes = b"", fd: int | None = None) -> bytes:
        with self._lock:
            return _body_of(op, self.exchange(_command(op, body), fd))

    def run_all(self, op: abi.Op, bodies: Iterable[bytes]) -> list[bytes]:
        """HyPace answers once an epoch, so these go many at a time. A refusal stops none."""
        commands = [_command(op, body) for body in bodies]
        with self._lock:
            return [_body_of(op, answer) for answer in self.exchange_all(commands)]

    def call(self, op: abi.Op, body: Body, fd: int | None = None) -> Body:
        """Return the body with its answer filled in."""
        return type(body).from_buffer_copy(self.run(op, bytes(body), fd))

    def attach(self, request: abi.GuestAttach, link: socket.socket) -> None:
        """To the hypaced at the other end of `link`, which the caller may then close."""
        request.link, request.fd = abi.Link.HYPACED, link.fileno()
        self.call(abi.Op.ATTACH, request, link.fileno())

    def host(self) -> abi.HostStatus:
        return self.call(abi.Op.HOST, abi.HostStatus())

    def guest(self) -> abi.GuestStatus:
        return self.call(abi.Op.STATUS, abi.GuestStatus())

    def tunnel(self, index: int) -> abi.TunnelStatus:
        return self.call(abi.Op.TUNNEL, abi.TunnelStatus(tunnel=index))

    def counters(self) -> dict[str, int]:
        engine = self.call(abi.Op.COUNTERS, abi.Counters())
        rooms = (
            (counters.PUBLIC, engine.open_room),
            (counters.SECRET, engine.secret_room),
            (counters.GUEST, self.guest().counters_room),
        )
        return {c.name: room[n] for declared, room in rooms for n, c in enumerate(declared)}
