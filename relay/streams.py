"""Many streams in a circuit's innermost layer, between the client and the exit.

Each stream has a window from end to end. So the circuit's reader never waits for an application,
a slow stream holds up no other, and what lies queued at the relays between is bounded too.
"""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from enum import IntEnum

from . import wire
from .wire import Broken, Wire

HEADER = struct.Struct("!BIH")  # a Kind, the stream's number, and the length of the body
PADDING = 512  # frames are multiples of this, so a relay can't count a name's letters
MAX_BODY = 4096 - HEADER.size
WINDOW_DOWN, WINDOW_UP = 1 << 20, 1 << 18  # the client holds the one, and the exit the other
MAX_STREAMS = 64
MAX_OUTBOX = 1 << 16
LAST_WORDS = 0.5  # seconds in which what came before a reset may still be delivered


class Kind(IntEnum):
    OPEN = 1  # HOST:PORT
    OPENED = 2
    DATA = 3
    END = 4
    RESET = 5  # a Fault
    CREDIT = 6  # bytes, in 32 bits


class Fault(IntEnum):
    CUT = 1
    FORBIDDEN = 2
    UNRESOLVED = 3
    UNREACHABLE = 4
    BUSY = 5


class Reset(ConnectionResetError):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.name.lower())
        self.fault = fault


def frame(kind: Kind, number: int, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, number, len(body)) + body + bytes(-(HEADER.size + len(body)) % PADDING)


class Stream:
    def __init__(self, streams: "Streams", number: int) -> None:
        self._streams, self._number = streams, number
        self._credit, self._room = streams.window_out, streams.window_in
        self._inbox = bytearray()
        self._opened = self._ended = False
        self._fault: Fault | None = None
        self._changed = asyncio.Event()
        self._deadline: asyncio.Timeout | None = None

    def take(self, kind: int, body: bytes) -> None:
        if kind == Kind.DATA and not self._ended and len(body) <= self._room:
            self._room -= len(body)
            self._inbox += body
        elif (
            kind == Kind.CREDIT and self._credit + int.from_bytes(body) <= self._streams.window_out
        ):
            self._credit += int.from_bytes(body)
        elif kind == Kind.OPENED:
            self._opened = True
        elif kind == Kind.END:
            self._ended = True
        elif kind == Kind.RESET:
            self.cut(next((each for each in Fault if body == bytes([each])), Fault.CUT))
        else:
            raise Broken("a frame is unknown, or past its stream's window")
        self._changed.set()

    def cut(self, fault: Fault) -> None:
        if self._deadline and not self._fault:
            self._deadline.reschedule(asyncio.get_running_loop().time() + LAST_WORDS)
        self._fault = self._fault or fault
        self._changed.set()

    async def _until(self, ready: Callable[[], object]) -> None:
        while not ready():
            if self._fault:
                raise Reset(self._fault)
            self._changed.clear()
            await self._changed.wait()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """All use of a stream is in this block. Its failure resets the stream, and the reverse."""
        try:
            async with asyncio.timeout(LAST_WORDS if self._fault else None) as self._deadline:
                yield
        except BaseException as error:
            if not self._fault:
                fault = error.fault if isinstance(error, Reset) else Fault.CUT
                self._streams.post(Kind.RESET, self._number, bytes([fault]))
            raise
        finally:
            del self._streams.open[self._number]

    async def send(self, kind: Kind, body: bytes = b"") -> None:
        await self._streams.room()
        self._streams.post(kind, self._number, body)

    async def opened(self) -> None:
        await self._until(lambda: self._opened)

    async def carry(self, connection: socket.socket, early: bytes = b"") -> None:
        """Copy both ways. Unless both directions end well, the socket will close with a reset."""
        wire.prepare(connection)
        await wire.together(self._send_from(connection, early), self._deliver_to(connection))
        wire.reset_on_close(connection, False)

    async def _send_from(self, connection: socket.socket, data: bytes) -> None:
        while data := data or await wire.read(connection):
            await self._until(lambda: self._credit >= MAX_BODY)
            body, data = data[:MAX_BODY], data[MAX_BODY:]
            self._credit -= len(body)
            await self.send(Kind.DATA, body)
        await self.send(Kind.END)

    async def _deliver_to(self, connection: socket.socket) -> None:
        owed = 0
        while True:
            await self._until(lambda: self._inbox or self._ended)
            if not self._inbox:
                return connection.shutdown(socket.SHUT_WR)
            data, self._inbox = self._inbox, bytearray()
            await asyncio.get_running_loop().sock_sendall(connection, data)
            if (owed := owed + len(data)) >= self._streams.window_in // 8:
                self._room += owed
                await self.send(Kind.CREDIT, owed.to_bytes(4))
                owed = 0


class Streams:
    """One end of a circuit. The exit's has `accept`, which must run each stream that it gets."""

    def __init__(self, layer: Wire, accept: Callable[[Stream, bytes], None] | None = None) -> None:
        self.open: dict[int, Stream] = {}
        self.alive = True
        self.window_in, self.window_out = (WINDOW_DOWN, WINDOW_UP)[:: -1 if accept else 1]
        self._layer, self._accept, self._newest = layer, accept, 0
        self._outbox = bytearray()
        self._posted, self._drained = asyncio.Event(), asyncio.Event()

    def post(self, kind: Kind, number: int, body: bytes = b"") -> None:
        self._outbox += frame(kind, number, body)
        self._posted.set()

    async def room(self) -> None:
        """Each waiter adds one frame when the outbox drains, so streams take turns."""
        if len(self._outbox) >= MAX_OUTBOX:
            self._drained.clear()
            await self._drained.wait()

    def begin(self, target: str) -> Stream:
        if not self.alive:
            raise Reset(Fault.CUT)
        self._newest += 1
        self.post(Kind.OPEN, self._newest, target.encode())
        stream = self.open[self._newest] = Stream(self, self._newest)
        return stream

    async def run(self) -> None:
        """Until the circuit fails."""
        try:
            await wire.together(self._read(), self._write())
        finally:
            self.alive = False
            for stream in self.open.values():
                stream.cut(Fault.CUT)

    async def _write(self) -> None:
        while await self._posted.wait():
            data, self._outbox = bytes(self._outbox), bytearray()
            self._posted.clear()
            self._drained.set()
            await self._layer.send(data)

    async def _read(self) -> None:
        while True:
            kind, number, length = HEADER.unpack(await self._layer.take(HEADER.size))
            if length > MAX_BODY:
                raise Broken("a frame is too long")
            body = (await self._layer.take(length + -(HEADER.size + length) % PADDING))[:length]
            if kind == Kind.OPEN and self._accept and number > self._newest:
                await self.room()  # or a client that reads nothing could pile up refusals
                self._newest = number
                if len(self.open) < MAX_STREAMS:
                    stream = self.open[number] = Stream(self, number)
                    self._accept(stream, body)
                else:
                    self.post(Kind.RESET, number, bytes([Fault.BUSY]))
            elif kind == Kind.OPEN or number > self._newest:
                raise Broken("a stream's number is out of order")
            elif number in self.open:
                self.open[number].take(kind, body)
