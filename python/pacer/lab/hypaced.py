"""hypaced on its own, and tenants that speak its link directly. They have no flows, only cover."""

import ctypes
import fcntl
import os
import random
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from pathlib import Path

from .. import abi
from ..abi import counters
from ..base.address import Address, parse_local
from ..base.native import NATIVE
from ..runtime.daemons import DaemonControl
from .faults import FaultyRelay
from .relay import SO_TIMESTAMPNS

KEY = bytes(range(32))
UDP_SEGMENT = 103
REGION_BYTES = 1 << 20  # more than the limits below need


class Attach(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_uint32) for name in ("version", "result", "host_errno", "core")),
        ("limits", abi.Limits),
        *((name + "_left", ctypes.c_uint64) for name in ("memory", "flows", "cells_per_epoch")),
        *((name, ctypes.c_uint64) for name in ("memory", "epoch_ns")),
        ("reserved", ctypes.c_uint64 * 4),
    ]


def limits(**changes):
    stock = {"version": abi.ABI_VERSION, "cell": abi.CELL_STOCK, "cells_per_epoch": 64}
    stock |= {"tunnels": 4, "flows": 8, "tx_blocks": 64, "rx_blocks": 64, "in_flight": 1024}
    return abi.Limits(**stock | changes)


def region(size=REGION_BYTES, seals=fcntl.F_SEAL_SHRINK):
    file = os.fdopen(os.memfd_create("region", os.MFD_ALLOW_SEALING), "r+b")
    file.truncate(size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


class Tenant(DaemonControl):
    """`answer` is hypaced's to the attach message."""

    def __init__(self, path, wanted, file, **fields):
        self.link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.link.connect(str(path))
        super().__init__(self.link)
        request = Attach(**{"version": 1, "limits": wanted} | fields)
        socket.send_fds(self.link, [bytes(request)], [file.fileno()])
        data, fds, _, _ = socket.recv_fds(self.link, 1024, 1)
        self.answer = Attach.from_buffer_copy(data)
        self.bell = socket.socket(fileno=fds[0]) if fds else None
        self.region = file

    def close(self):
        for each in (self.link, self.bell, self.region):
            if each:
                each.close()

    def detach(self):
        """Returns when hypaced has freed all that it held."""
        self.link.shutdown(socket.SHUT_WR)
        assert self.link.recv(1) == b""

    def bind(self, text="127.0.0.1:0", endpoint=0):
        bound = self.call(abi.Op.BIND, abi.Bind(endpoint, parse_local(text).pack()))
        return bound.address.port

    def serve(self, text="127.0.0.1:0", spacing_ns=1_000_000, burst_us=0):
        """Offer cover to the holder of KEY, and return the port."""
        shape = abi.Shape(abi.Mode.COVER, grid_us=10_000, burst_us=burst_us)
        shape.down_ns = shape.up_ns = spacing_ns
        self.run(abi.Op.BEGIN)
        self.call(abi.Op.SHAPE, shape)
        self.run(abi.Op.COMMIT)
        self.call(abi.Op.PEER, abi.Peer(0, abi.Role.SERVER, tuple(KEY)))
        return self.bind(text)

    def connect(self, server, local="127.0.0.1:0"):
        self.bind(local)
        address = parse_local(f"127.0.0.1:{server}" if isinstance(server, int) else server)
        self.call(abi.Op.PEER, abi.Peer(0, abi.Role.CLIENT, tuple(KEY), server=address.pack()))

    def count(self, name):
        index = [counter.name for counter in counters.PUBLIC].index(name)
        return self.call(abi.Op.COUNTERS, abi.Counters()).open_room[index]

    def receive(self, cells=20):
        """Wait until that many more full cells have come."""
        goal = self.count("cells_received") + cells
        eventually(lambda: self.count("cells_received") >= goal)

    @property
    def peer(self):
        return Address.unpack(self.tunnel(0).peer)


class Hypaced(ExitStack):
    def __init__(self, folder, *flags, name="hypaced", program=NATIVE / "hypaced", prefix=()):
        super().__init__()
        self.path, self._log = folder / f"{name}.sock", folder / f"{name}.log"
        words = [program, "--socket", self.path, "--ready-fd", 1, *flags]
        with self._log.open("wb") as log:
            command = [*prefix, *map(str, words)]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        self.enter_context(self.process)
        self.callback(self.process.kill)
        assert self.process.stdout.read(), self.log()

    def log(self):
        return self._log.read_text()

    def memory(self):
        return private_memory(self.process.pid)

    def attach(self, wanted=None, file=None, **fields):
        tenant = Tenant(self.path, wanted or limits(), file or region(), **fields)
        self.callback(tenant.close)
        return tenant


def private_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


@contextmanager
def flood(host, port, pause=0.0, seconds=60):
    """Send trains of junk from many ports of a loopback address. Yields [packets so far]."""
    assert ip_address(host).is_loopback
    stop, sent, deadline = threading.Event(), [0], time.monotonic() + seconds
    train = random.Random(4).randbytes(44 * abi.CELL_STOCK)

    def send():
        while not stop.wait(pause) and time.monotonic() < deadline:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.socket(family, socket.SOCK_DGRAM) as udp:
                udp.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, abi.CELL_STOCK)
                for _ in range(4):
                    udp.sendto(train, (host, port))
                    sent[0] += 44

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()


class Tap(FaultyRelay):
    """Also keeps the packets' bytes."""

    def __init__(self, server_port):
        super().__init__(server_port)
        self.payloads = []

    def _forward(self, udp):
        self.payloads.append((udp is self._front, udp.recv(65535, socket.MSG_PEEK)))
        super()._forward(udp)


def observer():
    """A UDP socket whose packets the kernel stamps."""
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    udp.settimeout(60)
    udp.bind(("127.0.0.1", 0))
    return udp


def compile_c(output, *words):
    subprocess.run(["cc", "-D_GNU_SOURCE", "-o", output, *words], check=True)
    return output
