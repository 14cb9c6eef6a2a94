"""The client whose traffic is recorded. It is closed-loop, as real ones are."""

import contextlib
import http.client
import os
import signal
import socket
import ssl
import subprocess
from dataclasses import dataclass

from pacer.errors import PacerError

from .urls import Url, Visit


@dataclass(frozen=True)
class HttpClient:
    """HTTP/1.1. Each visit opens its own connections, and keeps them for its later URLs."""

    connect_to: tuple[str, int] | None = None
    tls: ssl.SSLContext | None = None
    timeout: float = 30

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

    def __call__(self, visit: Visit) -> int:
        """Return the bytes of the bodies."""
        connections: dict[tuple[bool, str, int], http.client.HTTPConnection] = {}
        received = 0
        try:
            for url in visit:
                origin = url.secure, url.host, url.port
                # http.client would reconnect by itself, straight to the host and without TLS.
                if origin not in connections or connections[origin].sock is None:
                    connections[origin] = self._connect(url)
                connections[origin].request("GET", url.target)
                reply = connections[origin].getresponse()
                # Error pages look alike, and would pass any audit.
                if reply.status >= 300:
                    raise PacerError(
                        f"{url.text}: the server answered {reply.status}; list only URLs that"
                        " answer with their content"
                    )
                while block := reply.read(1 << 20):
                    received += len(block)
                if reply.length:
                    raise http.client.IncompleteRead(b"", reply.length)
        except (OSError, http.client.HTTPException) as error:
            host, port = self.address(url)
            raise PacerError(f"{url.text}: fetching from {host}:{port} failed: {error!r}") from None
        finally:
            for connection in connections.values():
                connection.close()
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
