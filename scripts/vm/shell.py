"""Runs commands in a guest, one at a time. The other end is the loop in `init`."""

import base64
import re
import shlex
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

# Emulation on a busy machine is many times slower than on an idle one.
PATIENCE = 240.0


class CommandError(RuntimeError):
    pass


class Result(NamedTuple):
    status: int
    output: str


class Shell:
    def __init__(self, channel: socket.socket, console: Callable[[], str]) -> None:
        self.console = console
        self._channel = channel
        self._received = b""
        self._commands = 0

    def _answer(self, tag: str, what: str, timeout: float) -> Result:
        pattern = re.compile(rb"@%b (\d+) (\S*)\r*\n" % tag.encode())
        deadline = time.monotonic() + timeout
        while not (match := pattern.search(self._received)):
            self._channel.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                if not (data := self._channel.recv(1 << 20)):
                    raise ConnectionError("the machine stopped")
            except OSError as error:
                unread = self._received.decode(errors="replace")
                raise CommandError(f"{what}: {error}\n{self.console()[-6000:]}{unread}") from None
            self._received += data
        self._received = self._received[match.end() :]
        return Result(int(match[1]), base64.b64decode(match[2]).decode(errors="replace"))

    def wait_for_boot(self) -> None:
        self._answer("ready", "boot", PATIENCE)

    def attempt(self, command: str, timeout: float = PATIENCE) -> Result:
        """Run a shell command as root. The output is stdout and stderr together."""
        self._commands += 1
        line = command.replace("\\", "\\\\").replace("\n", "\\n")
        self._channel.settimeout(timeout)
        self._channel.sendall(f"{self._commands} {line}\n".encode())
        return self._answer(str(self._commands), command, timeout)

    def run(self, command: str, timeout: float = PATIENCE) -> str:
        """Run a shell command that must succeed, and return its output."""
        status, output = self.attempt(command, timeout)
        if status:
            raise CommandError(f"{command}: exit status {status}\n{output}")
        return output

    def start(self, command: str, log: str) -> int:
        """Start a program in the background, with its output in `log`. Returns its process id."""
        return int(self.run(f"{command} >{shlex.quote(log)} 2>&1 & echo $!"))

    def wait_until(self, condition: str, timeout: float = PATIENCE) -> str:
        """Repeat a shell command until it succeeds, and return its output."""
        deadline = time.monotonic() + timeout
        while True:
            began = time.monotonic()
            status, output = self.attempt(condition)
            if not status:
                return output
            if began > deadline:
                raise CommandError(f"{condition}: still fails after {timeout} s\n{output}")
            # Asking must not take the guest's CPU from what it is being asked about.
            time.sleep(0.2 + 3 * (time.monotonic() - began))

    def write(self, path: str, text: str) -> None:
        """For small files. Large ones belong in the image."""
        self.run(f"printf %s {shlex.quote(text)} >{shlex.quote(path)}")
