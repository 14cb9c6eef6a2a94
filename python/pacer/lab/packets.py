"""Ethernet frames for tests and benchmarks. dpkt fills in their lengths and checksums."""

from ipaddress import ip_address
from typing import Any

import dpkt


def ip(source: str, destination: str, protocol: int, payload: Any, **fields: Any) -> Any:
    ends = {"src": ip_address(source).packed, "dst": ip_address(destination).packed}
    if ":" in source:
        stock = {"nxt": protocol, "p": protocol, "plen": len(payload), "hlim": 60}
        return dpkt.ip6.IP6(**ends | stock | fields, data=payload)
    return dpkt.ip.IP(**ends | {"p": protocol, "ttl": 60} | fields, data=payload)


def frame(source: str, destination: str, protocol: int, payload: Any, **fields: Any) -> bytes:
    kind = b"\x86\xdd" if ":" in source else b"\x08\x00"
    return bytes(12) + kind + bytes(ip(source, destination, protocol, payload, **fields))


def udp(source: tuple[str, int], to: tuple[str, int], data: bytes = b"", **fields: Any) -> bytes:
    datagram = dpkt.udp.UDP(sport=source[1], dport=to[1], ulen=8 + len(data), data=data)
    return frame(source[0], to[0], 17, datagram, **fields)


def parse(data: bytes) -> Any:
    """A frame's IP packet."""
    return dpkt.ethernet.Ethernet(data).data


def ends(data: bytes) -> tuple[tuple[str, int], tuple[str, int]]:
    """A UDP frame's source and destination."""
    packet = parse(data)
    source, to = str(ip_address(packet.src)), str(ip_address(packet.dst))
    return (source, packet.data.sport), (to, packet.data.dport)


def reply(to: bytes, data: bytes = b"reply", **fields: Any) -> bytes:
    asker, asked = ends(to)
    return udp(asked, asker, data, **fields)
