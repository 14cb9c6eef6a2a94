"""What a gate and an agent say to each other, over TCP.

The agent greets with a version, whether it can take hand-offs, and a nonce. Then only the gate
speaks, in frames under AES-GCM with a key made from the tenant's and the greeting. So no other
tenant can ask an agent whether a name is its own, and no frame can be replayed.

The first frame is PROXY, after which the visitor's own bytes follow on the same connection, or
OPEN, after which any number of HAND_OFF frames do.
"""

import asyncio
import secrets
import socket
import struct

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from . import names, repair

OPEN, PROXY, HAND_OFF = b"O", b"P", b"H"
# HAND_OFF, the label, the gate's port, the tenant's port, and the length of the PROXY protocol
# header. That header follows, and then the state of the connection.
HEAD = struct.Struct(f"!c{names.LABEL_LENGTH}sHHB")
MAX_FRAME = repair.MAX_UNREAD + 1024
WITHIN = 10  # seconds to connect and greet

_VERSION = b"pacer-link-1"
_GREETING_LENGTH = len(_VERSION) + 1 + 16


def key_for(tenant_key: bytes) -> bytes:
    """Gates get only this, so none can ask the store for a tenant's private keys."""
    return names.derive(tenant_key, "link")


def proxy_header(family: int, visitor: tuple[str, int], shared: tuple[str, int]) -> bytes:
    """Tells HAProxy the visitor's address."""
    kind = "TCP4" if family == socket.AF_INET else "TCP6"
    return f"PROXY {kind} {visitor[0]} {shared[0]} {visitor[1]} {shared[1]}\r\n".encode()


async def receive(connection: socket.socket, count: int) -> bytes:
    """Exactly so many bytes, since the rest may be HAProxy's to read."""
    data = b""
    while len(data) < count:
        if not (more := await asyncio.get_running_loop().sock_recv(connection, count - len(data))):
            raise ConnectionAbortedError(0, "the other end has closed")
        data += more
    return data


class Channel:
    def __init__(self, key: bytes, greeting: bytes) -> None:
        self.takes_hand_offs = bool(greeting[len(_VERSION)])
        self._cipher = AESGCM(names.derive(key, greeting.hex()))
        self._count = 0

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12)

    def seal(self, message: bytes) -> bytes:
        """The frame: four bytes of length, and what open() takes."""
        sealed = self._cipher.encrypt(self._nonce(), message, None)
        return len(sealed).to_bytes(4) + sealed

    def open(self, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(self._nonce(), sealed, None)
        except InvalidTag:
            raise ConnectionAbortedError(0, "it does not have this tenant's key") from None


async def call(connection: socket.socket, to: tuple[str, int], key: bytes) -> Channel:
    """The gate's side."""
    connection.setblocking(False)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    async with asyncio.timeout(WITHIN):
        await asyncio.get_running_loop().sock_connect(connection, to)
        greeting = await receive(connection, _GREETING_LENGTH)
    if not greeting.startswith(_VERSION):
        raise ConnectionAbortedError(0, "it is not an agent of this version")
    return Channel(key, greeting)


async def answer(connection: socket.socket, key: bytes, hand_offs: bool) -> tuple[Channel, bytes]:
    """The agent's side. Also returns the first message."""
    greeting = _VERSION + bytes([hand_offs]) + secrets.token_bytes(16)
    channel = Channel(key, greeting)
    async with asyncio.timeout(WITHIN):
        await asyncio.get_running_loop().sock_sendall(connection, greeting)
        if (length := int.from_bytes(await receive(connection, 4))) > 256:
            raise ConnectionAbortedError(0, "it is not a gate")
        return channel, channel.open(await receive(connection, length))
