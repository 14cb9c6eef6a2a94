"""Cover's rate on the wire, which must not show how busy its host is."""

import os
import socket
import struct
import time
from bisect import bisect_left
from contextlib import ExitStack, suppress

from pacer.lab.namespaces import linked_namespaces
from pacer.lab.relay import SO_TIMESTAMPNS
from pacer.lab.tunnel import Tunnel

from .peers import running
from .results import Sample

MBIT, CELL, HEADERS = 20, 1440, 28
WINDOW = 2  # seconds
# The socket module lacks these.
ETH_P_IP, SO_RCVBUFFORCE, SOL_PACKET, PACKET_STATISTICS = 0x0800, 33, 263, 6
NO_PRIVILEGES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


def arrivals(side, seconds):
    """When full cells reached a namespace, by the kernel's clock: a slow reader blurs nothing."""
    times = []
    with side.socket(socket.SOCK_DGRAM, socket.AF_PACKET) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        for option in (socket.SO_RCVBUF, SO_RCVBUFFORCE):
            with suppress(PermissionError):
                tap.setsockopt(socket.SOL_SOCKET, option, 32 << 20)
        tap.bind(("wire", ETH_P_IP))
        tap.settimeout(30)
        while not times or times[-1] - times[0] < seconds:
            packet, notes, _, _ = tap.recvmsg(1 << 16, 64)
            whole, nanoseconds = struct.unpack("ll", notes[0][2])
            times += [whole + nanoseconds / 1e9] * ((len(packet) - HEADERS) // CELL)
        _, dropped = struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
    assert not dropped, "the capture lost packets; raise net.core.rmem_max"
    return sorted(times)


def extremes(times):
    """The least and the most cells in any window, as shares of what was asked."""
    starts = [start + edge for start in times if start + WINDOW < times[-1] for edge in (0, 1e-6)]
    counts = [bisect_left(times, start + WINDOW) - bisect_left(times, start) for start in starts]
    asked = MBIT * 1e6 * WINDOW / (8 * CELL)
    return min(counts) / asked, max(counts) / asked


def trial(args, busy):
    prefix = () if os.geteuid() else NO_PRIVILEGES
    with ExitStack() as stack:
        sides = stack.enter_context(linked_namespaces())
        where = {"between": sides, "prefixes": (prefix, prefix)}
        stack.enter_context(Tunnel(args.folder, 9, "--cover", f"{MBIT}mbit", **where))
        for _ in range(busy):
            stack.enter_context(
                running("timeout", args.seconds + 60, "sh", "-c", "while :; do :; done")
            )
        time.sleep(1)
        return extremes(arrivals(sides[0], max(args.seconds, 2 * WINDOW)))


def idle_and_busy(results, args):
    for busy, name in ((0, "idle"), (2, "beside two busy processes")):
        least, most = zip(*(trial(args, busy) for _ in range(args.rounds)), strict=True)
        error = Sample([max(1 - low, high - 1) for low, high in zip(least, most, strict=True)])
        results.add(
            f"Cover of {MBIT} Mbit/s over any {WINDOW} s, with no privileges, {name}",
            f"{MBIT * min(least):.2f} to {MBIT * max(most):.2f} Mbit/s; off by up to {error:.2%}",
            "within 1%",
            max(error.values) <= 0.01,
        )
