"""A circuit's bytes: a socket, and layers of encryption that stack on it.

A layer is a Noise session: the handshake library's two messages, then transport messages. These
come in pairs, a length and a body, so that no changed length can leave a reader waiting.
"""

import asyncio
import ctypes
import socket
import struct
from collections.abc import Coroutine
from ctypes import byref
from enum import IntEnum
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..abi import handshake
from ..config.keys import Identity

VERSION = 1
CIRCUIT, LINK = b"pacer relay 1 circuit", b"pacer relay 1 link"  # prologues
PREAMBLE = struct.Struct("!BB")  # on each link: the version, and which hop it leads to, from 1
ORDER = struct.Struct("!B32s")  # first in each hop's layer: an Order, and the next relay's key
TAG = 16
MAX_RECORD = 4608  # each hop waits for a whole one
REKEY_EVERY = 1 << 20  # messages
CHUNK = 1 << 16


class Order(IntEnum):
    EXIT = 1
    SHAPED = 2  # go on through a tunnel
    UNSHAPED = 3


class Broken(ConnectionError):
    """Bytes were changed, or the peer does not follow the protocol."""


async def together(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run all to their ends, or until one raises. None is left running."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def reset_on_close(connection: socket.socket, reset: bool = True) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


def prepare(connection: socket.socket) -> socket.socket:
    """From now on it closes with a reset, even if this process is killed."""
    connection.setblocking(False)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    reset_on_close(connection)
    return connection


async def read(connection: socket.socket) -> bytes:
    await asyncio.sleep(0)  # a socket that is always ready would keep the loop to itself
    return await asyncio.get_running_loop().sock_recv(connection, CHUNK)


class Wire:
    """Bytes both ways, for one reader and one writer. It ends only by raising OSError."""

    _early = b""

    async def _fetch(self) -> bytes:
        raise NotImplementedError

    async def send(self, data: bytes) -> None:
        raise NotImplementedError

    async def receive(self) -> bytes:
        data, self._early = self._early, b""
        return data or await self._fetch()

    async def take(self, count: int) -> bytes:
        while len(self._early) < count:
            self._early += await self._fetch()
        data, self._early = self._early[:count], self._early[count:]
        return data


class Plain(Wire):
    def __init__(self, connection: socket.socket) -> None:
        self._socket = prepare(connection)

    async def _fetch(self) -> bytes:
        if data := await read(self._socket):
            return data
        raise ConnectionResetError

    async def send(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, data)


class _Cipher:
    """Noise's CipherState for AESGCM, with its Rekey()."""

    def __init__(self, key: bytes) -> None:
        self._aead, self._count = AESGCM(key), 0

    def _nonce(self) -> bytes:
        if self._count and not self._count % REKEY_EVERY:
            self._aead = AESGCM(self._aead.encrypt(bytes(4) + b"\xff" * 8, bytes(32), None)[:32])
        self._count += 1
        return (self._count - 1).to_bytes(12)

    def seal(self, data: bytes) -> bytes:
        nonce = self._nonce()
        return self._aead.encrypt(nonce, data, None)

    def open(self, data: bytes) -> bytes:
        nonce = self._nonce()
        try:
            return self._aead.decrypt(nonce, data, None)
        except InvalidTag:
            raise Broken("a record was changed") from None


class Layer(Wire):
    def __init__(self, below: Wire, ours: bytes, theirs: bytes, peer: bytes) -> None:
        self.peer = peer  # its public key. A caller has proved it only once bytes have come.
        self._below, self._out, self._in = below, _Cipher(ours), _Cipher(theirs)
        self._sealed, self._length = b"", 0

    async def send(self, data: bytes) -> None:
        messages = []
        for start in range(0, len(data), MAX_RECORD):
            body = data[start : start + MAX_RECORD]
            messages += [self._out.seal(len(body).to_bytes(2)), self._out.seal(body)]
        await self._below.send(b"".join(messages))

    async def _fetch(self) -> bytes:
        bodies: list[bytes] = []
        while not bodies:
            sealed, at = self._sealed + await self._below.receive(), 0
            while (end := at + (self._length or 2) + TAG) <= len(sealed):
                message, at = self._in.open(sealed[at:end]), end
                if self._length:
                    bodies.append(message)
                    self._length = 0
                else:
                    self._length = int.from_bytes(message)
                    if not 0 < self._length <= MAX_RECORD:
                        raise Broken("a record's length is out of range")
            self._sealed = sealed[at:]
        return b"".join(bodies)


async def call(below: Wire, prologue: bytes, key: bytes, identity: Identity | None = None) -> Layer:
    """Shake hands with the holder of `key`. With no identity, ours is drawn for this one use."""
    library, noise, keys = handshake.library(), handshake.Noise(), handshake.Keys()
    ours, first = (identity or Identity.new()).native, (ctypes.c_char * handshake.FIRST_OVERHEAD)()
    try:
        if not library.hs_noise_write_first(
            byref(noise), byref(ours), key, prologue, b"", 0, first
        ):
            raise Broken("the relay's key is unusable")
        await below.send(first.raw)
        second = await below.take(handshake.SECOND_OVERHEAD)
        if not library.hs_noise_read_second(byref(noise), None, second, 0, first, byref(keys)):
            raise Broken("the answer is not from the holder of the relay's key")
    finally:
        library.hs_noise_end(byref(noise))
    return Layer(below, bytes(keys.initiator), bytes(keys.responder), key)


async def answer(below: Wire, prologue: bytes, identity: Identity) -> Layer:
    library, noise, keys = handshake.library(), handshake.Noise(), handshake.Keys()
    first = await below.take(handshake.FIRST_OVERHEAD)
    ours, second = identity.native, (ctypes.c_char * handshake.SECOND_OVERHEAD)()
    try:
        done = library.hs_noise_read_first(byref(noise), byref(ours), prologue, first, 0, second)
        peer = bytes(noise.peer)
        if not (
            done and library.hs_noise_write_second(byref(noise), None, b"", 0, second, byref(keys))
        ):
            raise Broken("a handshake is not for our key")
    finally:
        library.hs_noise_end(byref(noise))
    await below.send(second.raw)
    return Layer(below, bytes(keys.responder), bytes(keys.initiator), peer)
