"""The client whose traffic is recorded. It is closed-loop, as real ones are."""

import contextlib
import http.client
import os
import signal
import socket
import ssl
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pacer.base.errors import PacerError

from .urls import Url, Visit


@dataclass(frozen=True)
class HttpClient:
    """HTTP/1.1. Each visit opens its own connections, and keeps them for its later URLs."""

    connect_to: tuple[str, int] | None = None
    tls: ssl.SSLContext | None = None
    timeout: float = 30
    # As a browser asks. Classes hold compressed pages, which would overflow them if sent plain.
    encoding: str = "gzip"

    def address(self, url: Url) -> tuple[str, int]:
        return self.connect_to or (url.host, url.port)

    def _connect(self, url: Url) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(url.host, url.port)
        connection.default_port = 443 if url.secure else 80
        connection.sock = socket.create_connection(self.address(url), self.timeout)
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if url.secure:
            tls = self.tls or ssl.create_default_context()
            connection.sock = tls.wrap_socket(connection.sock, server_hostname=url.host)
        return connection

    @contextlib.contextmanager
    def visit(self) -> Iterator[Callable[[Url], int]]:
        """Yield a function that fetches a URL, and returns the bytes of its body."""
        connections: dict[tuple[bool, str, int], http.client.HTTPConnection] = {}

        def fetch(url: Url) -> int:
            origin = url.secure, url.host, url.port
            try:
                # http.client would reconnect by itself, straight to the host and without TLS.
                if origin not in connections or connections[origin].sock is None:
                    connections[origin] = self._connect(url)
                return _get(connections[origin], url, self.encoding)
            except (OSError, http.client.HTTPException) as error:
                host, port = self.address(url)
                raise PacerError(f"{url.text}: no answer from {host}:{port}: {error}") from None

        try:
            yield fetch
        finally:
            for connection in connections.values():
                connection.close()

    def __call__(self, visit: Visit) -> int:
        with self.visit() as fetch:
            return sum(map(fetch, visit))


def _get(connection: http.client.HTTPConnection, url: Url, encoding: str) -> int:
    connection.request("GET", url.target, headers={"Accept-Encoding": encoding})
    reply = connection.getresponse()
    # Error pages look alike, and would pass any audit.
    if reply.status >= 300:
        raise PacerError(
            f"{url.text}: the server answered {reply.status}; list only URLs that answer with"
            " their content"
        )
    received = sum(map(len, iter(lambda: reply.read(1 << 20), b"")))
    if reply.length:
        raise http.client.IncompleteRead(b"", reply.length)
    return received


@dataclass(frozen=True)
class CommandClient:
    """The user's own client, such as a browser. No shell sees the URL."""

    words: list[str]
    timeout: float = 30

    def __call__(self, visit: Visit) -> int:
        for url in visit:
            words = [word.replace("{url}", url.text) for word in self.words]
            quiet = subprocess.DEVNULL
            try:
                child = subprocess.Popen(words, stdin=quiet, stdout=quiet, start_new_session=True)
            except OSError as error:
                raise PacerError(f"--command: can't run {words[0]}: {error.strerror}") from None
            try:
                status = child.wait(self.timeout)
            except subprocess.TimeoutExpired:
                raise PacerError(f"{url.text}: --command ran too long; raise --timeout") from None
            finally:
                # What a browser leaves running would talk during the next label's turn.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            if status:
                raise PacerError(f"{url.text}: --command ended with status {status}")
        return 0
