"""Tells each client which names its server publishes, and the service behind each.

The engine carries only numbers, so the names travel in a flow of their own, to the last service.
The server writes a line of JSON when that flow opens, and another when a reload changes the names.
The flow stays open, so that a lookup never reaches the wire.
"""

import json
import selectors
import socket
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address

from ..base.address import LOOPBACK, Address
from ..config import DIRECTORY_SERVICE, Client, Service

FORMAT = 1
MAX_LINE = 1 << 17
_FIRST_SOURCE = IPv4Address("127.255.0.1")


def source_of(tunnel: int) -> Address:
    """GPace connects from here, which tells the directory whose flow it is."""
    return Address(_FIRST_SOURCE + tunnel)


def encode(names: Mapping[str, int]) -> bytes:
    return json.dumps({"format": FORMAT, "names": names}).encode() + b"\n"


def decode(line: bytes) -> dict[str, int]:
    """Raises ValueError. The server is not trusted to send sense."""
    try:
        listing = json.loads(line)
        names = dict(listing["names"].items())
        if listing["format"] == FORMAT and all(
            type(service) is int and 0 <= service < DIRECTORY_SERVICE for service in names.values()
        ):
            return names
    except (AttributeError, LookupError, RecursionError, TypeError):
        pass
    raise ValueError("not a list of names that this version can read")


class Directory:
    """The server's side. It runs in the supervisor's loop, and never blocks."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self._selector = selector
        self._listener = socket.create_server(LOOPBACK.sockaddr, backlog=1024)
        self._listener.setblocking(False)
        self._clients: Mapping[int, Client] = {}
        self._services: Mapping[int, Service] = {}
        self._sent: dict[str, bytes | None] = {}  # these two by source
        self._readers: dict[str, socket.socket] = {}
        self.address = LOOPBACK._replace(port=self._listener.getsockname()[1])
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def publish(self, clients: Mapping[int, Client], services: Mapping[int, Service]) -> None:
        """`clients` may change afterwards, as they come and go."""
        self._clients, self._services = clients, services
        for source in list(self._readers):
            if self._line(source) != self._sent[source]:
                self._send(source)

    def _line(self, source: str) -> bytes | None:
        client = self._clients.get(int(IPv4Address(source)) - int(_FIRST_SOURCE))
        if not client:
            return None
        return encode({name: n for n in client.services for name in self._services[n].names})

    def _accept(self) -> None:
        try:
            reader, (source, _) = self._listener.accept()
        except OSError:
            return
        reader.setblocking(False)
        self._drop(source)
        self._readers[source] = reader
        # A client has nothing to say, so whatever can be read is the end.
        self._selector.register(reader, selectors.EVENT_READ, lambda: self._ended(source, reader))
        self._send(source)

    def _send(self, source: str) -> None:
        line = self._sent[source] = self._line(source)
        with suppress(OSError):
            if line and self._readers[source].send(line) == len(line):
                return
        self._drop(source)

    def _ended(self, source: str, reader: socket.socket) -> None:
        if self._readers.get(source) is reader:
            self._drop(source)

    def _drop(self, source: str) -> None:
        if reader := self._readers.pop(source, None):
            del self._sent[source]
            self._selector.unregister(reader)
            reader.close()

    def close(self) -> None:
        for source in list(self._readers):
            self._drop(source)
        self._selector.unregister(self._listener)
        self._listener.close()
