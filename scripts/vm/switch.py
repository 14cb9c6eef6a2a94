"""An Ethernet switch between QEMU's NICs and a network namespace, where Linux is their peer."""

import select
import socket
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, Self

from pacer.lab.namespaces import linked_namespaces

ETH_P_ALL, TYPE_AT = 3, 12


class Passed(NamedTuple):
    time: float
    port: int
    from_qemu: bool
    frame: bytes  # with no tag


class Switch(ExitStack):
    """Port n is QEMU's netdev `port<n>`. It passes only frames of the nth VLAN, where 0 is none.

    Every port is joined to `wire` in the namespace `outside`, and not to the others.
    """

    def __init__(self, vlans: Sequence[int]) -> None:
        super().__init__()
        self.passed: list[Passed] = []
        self._tags = [struct.pack("!HH", 0x8100, vlan) if vlan else b"" for vlan in vlans]
        pairs = [socket.socketpair(type=socket.SOCK_DGRAM) for _ in vlans]
        self._ports = [self.enter_context(ours) for ours, _ in pairs]
        self.plugs = [theirs for _, theirs in pairs]
        self._stopping = False

    def __enter__(self) -> Self:
        self.outside, ours = self.enter_context(linked_namespaces())
        self.outside.run("ip link set wire gso_max_segs 1")
        ours.run("ip address flush dev wire")
        self._wire = self.enter_context(ours.socket(socket.SOCK_RAW, socket.AF_PACKET))
        self._wire.bind(("wire", ETH_P_ALL))
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, self, "_stopping", True)
        return self

    def arguments(self) -> list[str]:
        devices = [
            f"dgram,id=port{n},local.type=fd,local.str={plug.fileno()}"
            for n, plug in enumerate(self.plugs)
        ]
        return [word for device in devices for word in ("-netdev", device)]

    def _run(self) -> None:
        while not self._stopping:
            for source in select.select([self._wire, *self._ports], [], [], 0.1)[0]:
                frame = source.recv(1 << 16)
                if source is self._wire:
                    self._send_in(frame)
                else:
                    self._send_out(self._ports.index(source), frame)

    def _send_in(self, frame: bytes) -> None:
        for number, (port, tag) in enumerate(zip(self._ports, self._tags, strict=True)):
            with suppress(OSError):  # QEMU is not reading, or has gone
                port.send(frame[:TYPE_AT] + tag + frame[TYPE_AT:], socket.MSG_DONTWAIT)
            self.passed.append(Passed(time.time(), number, False, frame))

    def _send_out(self, number: int, frame: bytes) -> None:
        tag = self._tags[number]
        if frame.startswith(tag, TYPE_AT):
            frame = frame[:TYPE_AT] + frame[TYPE_AT + len(tag) :]
            self.passed.append(Passed(time.time(), number, True, frame))
            self._wire.send(frame)
