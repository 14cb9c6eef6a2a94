"""An emulated wide-area path between two network namespaces, for any IP traffic.

    with emulated_path(rtt=0.060, rate=100e6, loss=0.005) as path:
        subprocess.Popen([*path.server.prefix, "nginx", ...])  # at path.server.address
        path.client.dial(443, path.server.address)
        path.down.max_size = 1280  # settings may change at any time

It needs no netem, and no root where users may make namespaces and open /dev/net/tun.
"""

import ctypes
import mmap
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ..base.native import NATIVE
from .checkout import Unavailable
from .namespaces import Namespace, two_namespaces

CLIENT_IPV6, SERVER_IPV6 = "2001:db8::1", "2001:db8::2"
_LEAST_QUEUE = 0.01
# Packets wait here while the forwarder has no CPU, and must not be lost.
_DEVICE_QUEUE = 30_000


class Direction(ctypes.Structure):
    """Settings, for which 0 is off, and then counters. Sizes are of whole IP packets."""

    __slots__ = ()  # so that a misspelt setting is an error
    _fields_ = [
        ("delay", ctypes.c_double),  # seconds, one way
        ("rate", ctypes.c_double),  # bits a second
        ("queue", ctypes.c_double),  # a packet that would wait longer for the link is dropped
        ("loss", ctypes.c_double),  # the share of packets that is dropped at random
        ("jitter", ctypes.c_double),  # up to this much more delay, which keeps packets in order
        ("reorder", ctypes.c_double),  # the share of packets that others overtake,
        ("reorder_delay", ctypes.c_double),  # because they come this much later
        ("max_size", ctypes.c_uint64),  # larger packets vanish, with no ICMP error
        ("blocked_port", ctypes.c_uint64),  # as do UDP and TCP packets from or to this port
        ("offered", ctypes.c_uint64),
        ("offered_bytes", ctypes.c_uint64),
        ("delivered", ctypes.c_uint64),
        ("delivered_bytes", ctypes.c_uint64),
        ("lost", ctypes.c_uint64),  # to `loss`
        ("overflowed", ctypes.c_uint64),  # to `queue`
        ("filtered", ctypes.c_uint64),  # to `max_size` and `blocked_port`
    ]


@dataclass
class EmulatedPath:
    """In each namespace the device is `wire`. `up` leads from the client to the server."""

    client: Namespace
    server: Namespace
    up: Direction
    down: Direction

    def set(self, **settings: float) -> None:
        """Change both directions."""
        for direction in (self.up, self.down):
            for name, value in settings.items():
                setattr(direction, name, value)


@contextmanager
def emulated_path(
    rtt: float = 0, *, mtu: int = 1500, seed: int = 1, **settings: float
) -> Iterator[EmulatedPath]:
    """`settings` are Direction's, and hold each way. The stock queue is one round trip long."""
    with two_namespaces() as (client, server), ExitStack() as stack:
        file = os.memfd_create("path")
        stack.callback(os.close, file)
        os.ftruncate(file, 2 * ctypes.sizeof(Direction))
        up, down = (Direction * 2).from_buffer(mmap.mmap(file, 0))
        path = EmulatedPath(client, server, up, down)
        path.set(**{"delay": rtt / 2, "queue": max(rtt, _LEAST_QUEUE), **settings})

        command = [*client.prefix, str(NATIVE / "path-forwarder"), str(file), str(seed)]
        forwarder = stack.enter_context(
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[file]
            )
        )
        if not (forwarder.stdout and forwarder.stdout.readline()):
            raise Unavailable("this user may not make TUN devices")
        client.run(f"ip link set far netns {server.pid}")
        server.run("ip link set far name wire")
        for side, ipv6 in ((client, CLIENT_IPV6), (server, SERVER_IPV6)):
            # Without a link-local address the kernel sends nothing of its own accord.
            side.run(f"ip link set wire addrgenmode none mtu {mtu} txqueuelen {_DEVICE_QUEUE}")
            side.run(f"ip address add {side.address}/24 dev wire")
            if mtu >= 1280 and os.path.exists("/proc/net/if_inet6"):
                side.run(f"ip address add {ipv6}/64 dev wire nodad")
            side.run("ip link set wire up")
        yield path
