"""Runs the portable client, as `make client` leaves it, against a server that invites it."""

import json
import platform
import re
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from ..base.errors import PacerError
from ..config import keys
from . import servers, tunnel
from .checkout import REPOSITORY
from .namespaces import Namespace

T = TypeVar("T")

BUILT = REPOSITORY / "build/client"
NATIVE = [str(BUILT / f"pacer-client-linux-{platform.machine().replace('aarch64', 'arm64')}")]
PATIENCE = 60  # seconds
_CALM = 'epoch = "4ms"\nguard = "400us"\nguard_cap = "800us"'


def write_server(
    folder: Path, body: str, host: str = "127.0.0.1", ports: Sequence[int] = (), calm: bool = True
) -> Path:
    """A configuration that takes UDP and TCP at `ports`. `body` has its shape and services."""
    udp, tcp = ports or servers.free_ports(2)
    (folder / "clients").mkdir(exist_ok=True)
    (folder / "server.key").touch(0o600)
    (folder / "server.key").write_text(keys.generate(keys.PRIVATE))
    (folder / "pacer.toml").write_text(f"""
        listen = "{host}:{udp}"
        listen_tcp = "{host}:{tcp}"
        identity = "server.key"
        [engine]
        {_CALM * calm}
        [allow.readers]
        keys = "clients"
        {body}
    """)
    return folder / "pacer.toml"


def invite(config: Path, name: str, *flags: str) -> Path:
    done = tunnel.pacer("invite", name, *flags, cwd=config.parent)
    if done.returncode:
        raise PacerError(done.stderr)
    return config.parent / name / f"{name}.pacer"


class Client:
    """`words` are its command line, less --folder and --port. It stops with its `with` block."""

    def __init__(
        self,
        folder: Path,
        *words: object,
        program: Sequence[str] = NATIVE,
        namespace: Namespace | None = None,
        stdin: bytes = b"",
    ) -> None:
        self._namespace, self._log = namespace, folder.with_suffix(".log")
        command = [*program, *words, "--folder", folder, "--port", 0]
        with self._log.open("wb") as file:
            self.process = subprocess.Popen(
                [*(namespace.prefix if namespace else ()), *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
            )
        assert self.process.stdin
        with self.process.stdin as pasted:
            pasted.write(stdin)

    def __enter__(self) -> Self:
        try:
            self.port = int(self.wait_for_log(r"running at http://127.0.0.1:(\d+)")[1])
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.stop()
        if kind:
            print(f"--- pacer-client\n{self.log()}")

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait(self, condition: Callable[[], T | None], what: str) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise PacerError(f"the client did not {what}. It said:\n{self.log()}")
            time.sleep(0.05)
        return result

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        return self.wait(lambda: re.search(pattern, self.log()), f"say {pattern!r}")

    def dial(self) -> socket.socket:
        connection: socket.socket = (self._namespace or servers).dial(self.port)
        return connection

    def ask(self, request: bytes) -> bytes:
        with self.dial() as connection:
            connection.sendall(request)
            return bytes(servers.read_all(connection))

    def page(self, path: str) -> str:
        answer = self.ask(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        return answer.partition(b"\r\n\r\n")[2].decode()

    def status(self) -> dict[str, Any]:
        return dict(json.loads(self.page("/status.json")))

    def wait_for(self, state: str) -> dict[str, Any]:
        return self.wait(lambda: now if (now := self.status())["state"] == state else None, state)

    def connect(self, name: str) -> socket.socket:
        connection = self.dial()
        connection.sendall(f"CONNECT {name} HTTP/1.1\r\n\r\n".encode())
        welcome = b"HTTP/1.1 200 Connection established\r\n\r\n"
        if (answer := servers.read_exactly(connection, len(welcome))) != welcome:
            with connection:
                raise PacerError((answer + servers.read_all(connection)).decode())
        return connection

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process.pid)


def cpu_seconds(pid: int) -> float:
    """Of all of a process's threads."""
    files = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9
