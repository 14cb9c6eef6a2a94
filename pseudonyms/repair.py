"""Moves a TCP connection that has sent nothing yet to another host, with TCP_REPAIR.

The constants and layouts are those of <linux/tcp.h>. Both hosts need CAP_NET_ADMIN.
"""

import socket
import struct
from socket import IPPROTO_TCP as TCP

_REPAIR, _QUEUE, _QUEUE_SEQ, _OPTIONS, _TIMESTAMP, _WINDOW = 19, 20, 21, 22, 24, 29
_ON, _OFF_WITHOUT_PROBE = 1, -1
_RECEIVE_QUEUE, _SEND_QUEUE = 1, 2
_HAS_TIMESTAMPS, _HAS_SACK, _HAS_SCALE = 1, 2, 4  # tcpi_options
_OPTION_MSS, _OPTION_SCALE, _OPTION_SACK, _OPTION_TIMESTAMPS = 2, 3, 4, 8

MAX_UNREAD = 1 << 16

# The next numbers to send and to receive, the clock, the MSS, tcpi_options, the two scales, and
# struct tcp_repair_window. The unread bytes follow.
_STATE = struct.Struct("!iiiHBB5I")
_NATIVE_WINDOW, _OPTION = struct.Struct("5I"), struct.Struct("II")


def allowed() -> bool:
    with socket.socket() as probe:
        try:
            probe.setsockopt(TCP, _REPAIR, _ON)
        except OSError:
            return False
    return True


def freeze(connection: socket.socket) -> bytes:
    """Return the state. From now on, closing the socket tells its peer nothing."""
    get, put = connection.getsockopt, connection.setsockopt
    put(TCP, _REPAIR, _ON)
    put(TCP, _QUEUE, _SEND_QUEUE)
    sent = get(TCP, _QUEUE_SEQ)
    put(TCP, _QUEUE, _RECEIVE_QUEUE)
    for _ in range(4):  # a packet that had passed the forwarding rule may still arrive
        received = get(TCP, _QUEUE_SEQ)
        unread = connection.recv(MAX_UNREAD, socket.MSG_PEEK)
        window = _NATIVE_WINDOW.unpack(get(TCP, _WINDOW, _NATIVE_WINDOW.size))
        info = get(TCP, socket.TCP_INFO, 8)
        if get(TCP, _QUEUE_SEQ) == received and len(unread) < MAX_UNREAD and info[0] == 1:
            clock, mss = get(TCP, _TIMESTAMP), get(TCP, socket.TCP_MAXSEG)
            return _STATE.pack(sent, received, clock, mss, info[5], info[6], *window) + unread
    raise ConnectionAbortedError("the visitor has closed, or has sent too much")


def thaw(
    state: bytes, prefix: bytes, local: tuple[str, int], peer: tuple[str, int]
) -> socket.socket:
    """Return the connection. Its reader gets `prefix`, as if the peer had sent that first."""
    sent, received, clock, mss, has, scales, *window = _STATE.unpack_from(state)
    unread = prefix + state[_STATE.size :]
    options = _OPTION.pack(_OPTION_MSS, mss)
    if has & _HAS_SCALE:
        options += _OPTION.pack(_OPTION_SCALE, scales & 15 | scales >> 4 << 16)
    if has & _HAS_SACK:
        options += _OPTION.pack(_OPTION_SACK, 0)
    if has & _HAS_TIMESTAMPS:
        options += _OPTION.pack(_OPTION_TIMESTAMPS, 0)
    family = socket.AF_INET6 if ":" in local[0] else socket.AF_INET
    connection = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    put = connection.setsockopt
    try:
        put(TCP, _REPAIR, _ON)
        put(TCP, _QUEUE, _SEND_QUEUE)
        put(TCP, _QUEUE_SEQ, sent)
        put(TCP, _QUEUE, _RECEIVE_QUEUE)
        put(TCP, _QUEUE_SEQ, struct.pack("I", (received - len(unread)) % 2**32))
        # connect() fixes the size of segments, and without this would choose 536 bytes.
        put(TCP, socket.TCP_MAXSEG, max(88, min(mss, 32767)))
        connection.bind(local)
        connection.connect(peer)
        put(TCP, _OPTIONS, options)
        put(TCP, _TIMESTAMP, clock)
        connection.sendall(unread)
        put(TCP, _WINDOW, _NATIVE_WINDOW.pack(*window))
        put(TCP, _REPAIR, _OFF_WITHOUT_PROBE)
    except OSError:
        connection.close()
        raise
    return connection
