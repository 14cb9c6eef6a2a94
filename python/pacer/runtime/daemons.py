"""Runs gpaced and hypaced as children, each on one end of a socket, and talks to gpaced."""

import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .. import abi
from ..base.errors import PacerError
from ..base.native import NATIVE
from .control import Control, Gone

ANSWER_WITHIN = 60  # seconds
EXIT_WITHIN = 3
COMMANDS_AHEAD = 32


@contextmanager
def running(name: str, flag: str, arguments: list[str]) -> Iterator[socket.socket]:
    """Run a daemon on one end of a socket. It exits when the other closes, so it is no orphan."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            try:
                # In its own group, a signal to ours leaves the order of stopping to us.
                process = subprocess.Popen(
                    [NATIVE / name, flag, str(theirs.fileno()), *arguments],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    process_group=0,
                )
            except OSError as error:
                raise PacerError(
                    f"can't run {NATIVE / name}: {error.strerror}; reinstall"
                ) from None
        try:
            yield ours
        finally:
            ours.close()
            try:
                process.wait(EXIT_WITHIN)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise PacerError(f"the engine gave no answer in {ANSWER_WITHIN} s") from None
    except OSError:
        raise Gone from None


class DaemonControl(Control):
    """Talks to gpaced."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._socket = connection
        connection.settimeout(ANSWER_WITHIN)

    def exchange(self, command: bytes, fd: int | None) -> bytes:
        with _talking():
            if fd is None:
                self._socket.send(command)
            else:
                socket.send_fds(self._socket, [command], [fd])
            return self._socket.recv(abi.COMMAND_BYTES)

    def exchange_all(self, commands: Sequence[bytes]) -> list[bytes]:
        answers: list[bytes] = []
        with _talking():
            for start in range(0, len(commands), COMMANDS_AHEAD):
                some = commands[start : start + COMMANDS_AHEAD]
                for command in some:
                    self._socket.send(command)
                answers += [self._socket.recv(abi.COMMAND_BYTES) for _ in some]
        return answers

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()
