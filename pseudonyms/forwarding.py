"""Has the kernel of the gate's host forward a connection that is already open.

The connection's entry in conntrack is replaced by one that translates both ends. The visitor
goes on talking to the shared address, and the tenant's host talks to the gate's inner one, so
replies come back this way with no routing of their own. The kernel ends the entry when the
connection ends, and needs no process for either.
"""

import errno
import os
import random
import socket
import struct
import subprocess
from pathlib import Path

from . import repair

Endpoint = tuple[str, int]

MARK = 0x70616365
# An entry outlives its connection by two minutes. A block of ports from the agent's own gives
# each tenant a million pairs of ports, which is enough for 8,000 connections a second.
TENANT_PORTS = 16
_GATE_PORTS = range(1024, 65536)

# Until the tenant's host has spoken, it may have no socket, and would answer with a reset. The
# hop limit would tell how far away it is. The empty NAT chain turns translation on.
RULES = f"""
add table inet pacer_gate
flush table inet pacer_gate
table inet pacer_gate {{
    chain translate {{
        type nat hook prerouting priority -100
    }}
    chain forward {{
        type filter hook forward priority -1
        ct mark != {MARK} accept
        ct status & seen-reply == 0 drop
        ip ttl set 64
        ip6 hoplimit set 64
    }}
}}
"""

# From <linux/netfilter/nfnetlink_conntrack.h>.
_NETLINK_NETFILTER = 12
_NEW, _DELETE = 0x100, 0x102
_REQUEST, _ACK, _EXCLUSIVE, _CREATE = 0x1, 0x4, 0x200, 0x400
_ORIGINAL, _REPLY, _PROTOINFO, _NAT_SOURCE, _TIMEOUT, _MARK, _NAT_DESTINATION = 1, 2, 4, 6, 7, 8, 13
_ESTABLISHED, _BE_LIBERAL = 3, 8


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _nested(kind: int, *attributes: bytes) -> bytes:
    return _attribute(kind | 0x8000, b"".join(attributes))


def _tuple(kind: int, source: bytes, to: bytes, source_port: bytes, to_port: bytes) -> bytes:
    first = 1 if len(source) == 4 else 3
    protocol = _attribute(1, bytes([socket.IPPROTO_TCP]))
    return _nested(
        kind,
        _nested(1, _attribute(first, source), _attribute(first + 1, to)),
        _nested(2, protocol, _attribute(2, source_port), _attribute(3, to_port)),
    )


def _translation(kind: int, ip: bytes, port: bytes) -> bytes:
    return _nested(kind, _attribute(1 if len(ip) == 4 else 4, ip), _nested(3, _attribute(1, port)))


# Conntrack has not seen the window scales, so it must not judge the windows.
_LIBERAL = bytes([_BE_LIBERAL, _BE_LIBERAL])
_TCP = _attribute(1, bytes([_ESTABLISHED])), _attribute(4, _LIBERAL), _attribute(5, _LIBERAL)
_ENTRY = (
    _attribute(_TIMEOUT, (30).to_bytes(4))
    + _attribute(_MARK, MARK.to_bytes(4))
    + _nested(_PROTOINFO, _nested(1, *_TCP))
)


def _message(kind: int, flags: int, family: int, body: bytes) -> bytes:
    return struct.pack("IHHIIB3x", 20 + len(body), kind, _REQUEST | flags, kind, 0, family) + body


class Unable(Exception):
    """The message says what this host lacks."""


class Forwarder:
    """Installs the rules, and leaves them for the connections that outlive it."""

    def __init__(self, families: set[socket.AddressFamily]) -> None:
        if not repair.allowed():
            raise Unable("it lacks CAP_NET_ADMIN")
        for family in families:
            name = "ipv4/ip_forward" if family == socket.AF_INET else "ipv6/conf/all/forwarding"
            if not int(Path("/proc/sys/net", name).read_text()):
                raise Unable(f"net.{name.replace('/', '.')} is 0")
        try:
            nft = ["/usr/sbin/nft", "-f", "-"]
            subprocess.run(nft, input=RULES, text=True, capture_output=True, check=True)
            self._netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        except subprocess.CalledProcessError as error:
            raise Unable(f"nft says: {error.stderr.splitlines()[0]}") from None
        except OSError as error:
            raise Unable(f"it needs nftables ({error.strerror})") from None
        self._turn = random.randrange(len(_GATE_PORTS) * TENANT_PORTS)

    def _ask(self, messages: bytes) -> int:
        """Return the errno of the new entry. It is no error that there was no old one."""
        self._netlink.send(messages)
        while True:
            reply = self._netlink.recv(4096, socket.MSG_DONTWAIT)  # send() has done the work
            sequence, error = struct.unpack_from("8xI4xi", reply)
            if sequence == _NEW:
                return -int(error)

    def forward(
        self, family: int, visitor: Endpoint, shared: Endpoint, inner: str, agent: Endpoint
    ) -> tuple[int, int]:
        """Return the ports that the tenant's host will see: the gate's, and its own."""
        theirs, ours = socket.inet_pton(family, visitor[0]), socket.inet_pton(family, shared[0])
        their_port, our_port = visitor[1].to_bytes(2), shared[1].to_bytes(2)
        original = _tuple(_ORIGINAL, theirs, ours, their_port, our_port)
        entry = original + _tuple(_REPLY, ours, theirs, our_port, their_port) + _ENTRY
        error = errno.EEXIST
        # The ports may be taken, or a packet may make a new entry between the two messages.
        for _ in range(8):
            block, index = divmod(self._turn, len(_GATE_PORTS))
            ports = _GATE_PORTS[index], agent[1] + block % TENANT_PORTS
            source = _translation(
                _NAT_SOURCE, socket.inet_pton(family, inner), ports[0].to_bytes(2)
            )
            to = _translation(
                _NAT_DESTINATION, socket.inet_pton(family, agent[0]), ports[1].to_bytes(2)
            )
            error = self._ask(
                _message(_DELETE, 0, family, original)
                + _message(_NEW, _CREATE | _EXCLUSIVE | _ACK, family, entry + source + to)
            )
            if not error:
                self._turn += 1
                return ports
            self._turn = random.randrange(len(_GATE_PORTS) * TENANT_PORTS)
        raise OSError(error, os.strerror(error))
