"""The IP packets in a capture's frames.

dpkt dissects the headers. That costs tens of microseconds, so frames are first grouped by the
header bytes that can change the result, and one of each group is dissected.
"""

import struct
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

import dpkt
import numpy as np
from numpy.typing import NDArray

from pacer.base.errors import InputError

from ..trace import Ints
from .pcap import Frames

TCP, UDP = 6, 17
RAW_IP = 101
# Link type: the length of its header, and where that holds an EtherType.
LINKS: dict[int, tuple[int, int | None]] = {
    0: (4, None),  # BSD loopback
    1: (14, 12),  # Ethernet
    12: (0, None),  # raw IP, as some systems number it
    14: (0, None),
    RAW_IP: (0, None),
    108: (4, None),  # OpenBSD loopback
    113: (16, 14),  # Linux cooked
    228: (0, None),  # IPv4
    229: (0, None),  # IPv6
    276: (20, 0),  # Linux cooked, version 2
}
VLAN_TYPES = (0x8100, 0x88A8, 0x9100)
IP_TYPES = (0x0800, 0x86DD)
HEAD = 96  # bytes of IP and transport headers that are looked at


@dataclass(frozen=True)
class Header:
    """What the packets of a group have in common."""

    source: IPv4Address | IPv6Address
    destination: IPv4Address | IPv6Address
    protocol: int
    source_port: int | None
    destination_port: int | None
    size: int  # of the IP and transport headers
    syn: bool
    ack: bool


@dataclass(frozen=True)
class Packets:
    """An entry in each array for each IP packet."""

    frame: Ints
    start: Ints  # of the IP header in the file
    size: Ints  # of the IP packet
    group: Ints  # index into `headers`
    headers: list[Header]

    def select(self, chosen: NDArray[np.bool_]) -> "Packets":
        columns = self.frame, self.start, self.size, self.group
        frame, start, size, group = (column[chosen] for column in columns)
        return Packets(frame, start, size, group, self.headers)


def _word(rows: Ints, column: int) -> Ints:
    return rows[:, column].astype(np.int64) << 8 | rows[:, column + 1]


def _ip_offsets(frames: Frames, name: str) -> Ints:
    """Where the IP header starts in each frame, or -1."""
    offsets = np.zeros(len(frames.start), np.int64)
    types = np.full(len(offsets), IP_TYPES[0])
    for link in np.unique(frames.link).tolist():
        if link not in LINKS:
            raise InputError(
                f"{name}: unknown link type {link}; capture on an Ethernet, loopback or raw IP"
                " interface, or with `tcpdump -i any`"
            )
        chosen = frames.link == link
        offsets[chosen], type_at = LINKS[link]
        if type_at is not None:
            types[chosen] = _word(frames.bytes_at(np.full_like(offsets, type_at), 2), 0)[chosen]
    for _ in range(4):
        tagged = (types[:, None] == VLAN_TYPES).any(axis=1)
        if not tagged.any():
            break
        types[tagged] = _word(frames.bytes_at(offsets + 2, 2), 0)[tagged]
        offsets[tagged] += 4
    return np.where((types[:, None] == IP_TYPES).any(axis=1), offsets, -1)


def _masks() -> Ints:
    """The bits that matter in: an unusual header, then UDP and TCP in plain IPv4 and IPv6."""
    masks = np.zeros((5, HEAD), np.uint8)
    masks[0] = 0xFF
    masks[1:3, [0, 6, 7, 9, *range(12, 24)]] = 0xFF
    masks[3:5, [6, *range(8, 44)]] = 0xFF
    masks[3:5, 0] = 0xF0
    masks[2, 32:34] = masks[4, 52:54] = 0xF0, dpkt.tcp.TH_SYN | dpkt.tcp.TH_ACK
    return masks


MASKS = _masks()


def _dissect(head: bytes) -> Header | None:
    six = head[0] >> 4 == 6
    # A length of zero makes dpkt read all that it is given, as it does for offloaded frames.
    length_at = 4 if six else 2
    head = head[:length_at] + bytes(2) + head[length_at + 2 :] + bytes(64)
    try:
        ip = (dpkt.ip6.IP6 if six else dpkt.ip.IP)(head)
    except (dpkt.Error, struct.error, AttributeError, IndexError):
        return None
    inner = ip.data
    size = 40 + sum(extra.length for extra in ip.all_extension_headers) if six else ip.hl * 4
    ports, flags = (None, None), 0
    if isinstance(inner, dpkt.tcp.TCP):
        ports, flags, size = (inner.sport, inner.dport), inner.flags, size + inner.off * 4
    elif isinstance(inner, dpkt.udp.UDP):
        ports, size = (inner.sport, inner.dport), size + 8
    syn, ack = bool(flags & dpkt.tcp.TH_SYN), bool(flags & dpkt.tcp.TH_ACK)
    protocol = getattr(ip, "p", 0)
    return Header(ip_address(ip.src), ip_address(ip.dst), protocol, *ports, size, syn, ack)


def read_packets(frames: Frames, name: str) -> Packets:
    offsets = _ip_offsets(frames, name)
    heads = frames.bytes_at(np.maximum(offsets, 0), HEAD)
    version = heads[:, 0] >> 4
    frame = np.flatnonzero((offsets >= 0) & ((version == 4) | (version == 6)))
    heads, offsets, six = heads[frame], offsets[frame], version[frame] == 6

    stated = np.where(six, _word(heads, 4), _word(heads, 2))
    size = np.where(stated == 0, frames.length[frame] - offsets, stated + 40 * six)
    protocol = np.where(six, heads[:, 6], heads[:, 9])
    plain = (six | (heads[:, 0] == 0x45)) & ((protocol == TCP) | (protocol == UDP))
    heads &= MASKS[plain * (1 + 2 * six + (protocol == TCP))]

    numbers: dict[bytes, int] = {}
    keys = heads.view(f"V{HEAD}").ravel().tolist()
    group = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    headers = [_dissect(key) for key in numbers]
    sound = np.array([header is not None for header in headers], bool)
    keep = sound[group] & (size > 0)
    return Packets(
        frame[keep],
        (frames.start[frame] + offsets)[keep],
        size[keep],
        (np.cumsum(sound) - 1)[group[keep]],
        [header for header in headers if header is not None],
    )
