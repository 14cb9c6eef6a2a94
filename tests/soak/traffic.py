"""Requests and replies in which every byte is checked, and so is the way that a stream ends.

A client says goodbye before its FIN, and a server answers before its own. So a FIN anywhere else
is a cut stream that was passed off as whole, and shows as EOFError.
"""

import socket
import struct
import time
from contextlib import suppress

import pacer
from pacer.lab.servers import dial, read_exactly
from pacer.lab.traffic import noise

REQUEST = struct.Struct("<QII")  # a seed, then the sizes of the request and of its reply
GOODBYE = REQUEST.pack(0, 0, 0)
PATIENCE = 120  # seconds; a stream that stands still for so long is stuck
CLASS = 7


class WrongBytes(Exception):
    pass


def _reset_on_close(connection, reset):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


def _prepare(connection):
    """Whichever way we leave before the goodbye, the other end must see a reset."""
    connection.settimeout(PATIENCE)
    _reset_on_close(connection, True)


def _expect(connection, data):
    if read_exactly(connection, len(data)) != data:
        raise WrongBytes(f"among {len(data)}")


def _expect_fin(connection):
    if connection.recv(1):
        raise WrongBytes("after the goodbye")


def answer(connection):
    _prepare(connection)
    while (header := read_exactly(connection, REQUEST.size)) != GOODBYE:
        seed, size, reply_size = REQUEST.unpack(header)
        _expect(connection, noise(size, seed))
        if seed % 2:
            with suppress(OSError):  # gpaced may be slow, or gone
                pacer.indicate(connection, CLASS)
        connection.sendall(noise(reply_size, seed + 1))
    _expect_fin(connection)
    connection.sendall(GOODBYE)
    _reset_on_close(connection, False)


def visit(port, choices):
    """Make one connection, and yield the bytes checked in each exchange. Some walk out."""
    with dial(port) as connection:
        _prepare(connection)
        for _ in range(choices.choice([0, 1, 1, 2, 3, 12])):
            seed = choices.getrandbits(62) + 1
            size, reply_size = (int(2 ** choices.uniform(0, top)) for top in (16, 19))
            connection.sendall(REQUEST.pack(seed, size, reply_size) + noise(size, seed))
            if choices.random() < 0.04:
                return
            _expect(connection, noise(reply_size, seed + 1))
            yield size + reply_size
            time.sleep(choices.choice([0, 0, 0, 0.3]))
        connection.sendall(GOODBYE)
        with suppress(OSError):  # the reset that made it fail is still there to be read
            connection.shutdown(socket.SHUT_WR)
        _expect(connection, GOODBYE)
        _expect_fin(connection)
