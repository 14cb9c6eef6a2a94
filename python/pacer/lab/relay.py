"""Relays on loopback that record what an observer of the wire would see."""

import select
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self

SO_TIMESTAMPNS = 35  # the socket module lacks it
_TIMESPEC = struct.Struct("ll")


class Packet(NamedTuple):
    time: float  # seconds on the wall clock, by the kernel: a slow relay does not blur it
    upward: bool  # from the client
    size: int


def open_socket() -> socket.socket:
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    udp.setblocking(False)
    udp.bind(("127.0.0.1", 0))
    return udp


class Relay:
    """Stands between one client, which calls `port`, and a server."""

    def __init__(self, server_port: int) -> None:
        self.server = "127.0.0.1", server_port
        self.packets: list[Packet] = []
        self._front, self._back = open_socket(), open_socket()
        self.port: int = self._front.getsockname()[1]
        self._client: tuple[str, int] | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._thread.join()
        self._front.close()
        self._back.close()

    def between(self, start: float, end: float) -> list[Packet]:
        return sorted(packet for packet in self.packets[:] if start <= packet.time < end)

    def passes(self, packet: Packet) -> bool:
        return True

    def _run(self) -> None:
        while not self._stopping:
            for udp in select.select([self._front, self._back], [], [], 0.1)[0]:
                with suppress(OSError):
                    for _ in range(64):
                        self._forward(udp)

    def _forward(self, udp: socket.socket) -> None:
        data, notes, _, sender = udp.recvmsg(65535, socket.CMSG_SPACE(_TIMESPEC.size))
        seconds, nanoseconds = _TIMESPEC.unpack(notes[0][2])
        packet = Packet(seconds + nanoseconds / 1e9, udp is self._front, len(data))
        self.packets.append(packet)
        if packet.upward:
            self._client = sender
            if self.passes(packet):
                self._back.sendto(data, self.server)
        elif self._client and self.passes(packet):
            self._front.sendto(data, self._client)


@contextmanager
def tapped(server_port: int, packets: list[Packet]) -> Iterator[int]:
    """Pass one TCP connection to a server, and record each piece of it. Yields the port to call."""

    def copy(listener: socket.socket) -> None:
        with (
            suppress(OSError),
            listener.accept()[0] as client,
            socket.create_connection(("127.0.0.1", server_port)) as server,
        ):
            for side in (client, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                packets.append(Packet(time.time(), source is client, len(data)))
                (server if source is client else client).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=copy, args=[listener], daemon=True).start()
        yield listener.getsockname()[1]
