"""A capture as a trace: find the client, and split offloaded trains into what the wire carried."""

import io
import struct
from collections import Counter
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Self

import dpkt
import numpy as np

from ..omissions import EmptyTrace, LeftOut
from ..trace import DOWN, UP, Ints, Trace
from . import copies
from .packets import RAW_IP, TCP, UDP, Header, Packets, read_packets
from .pcap import NANO, Frames, read_frames

Address = IPv4Address | IPv6Address
UDP_HEADERS = 28  # with IPv4's
MAX_TRAIN = 1 << 20


@dataclass(frozen=True)
class End:
    """One end of the traffic, as far as the user named it."""

    address: Address | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls(ip_address(text.strip("[]")))
        except ValueError:
            host, _, port = text.rpartition(":")
        try:
            if not 0 < int(port) < 65536:
                raise ValueError(port)
            return cls(ip_address(host.strip("[]")) if host else None, int(port))
        except ValueError:
            raise ValueError(f"{text!r} is not ADDRESS, ADDRESS:PORT or :PORT") from None

    def matches(self, address: Address, port: int | None) -> bool:
        return self.address in (None, address) and self.port in (None, port)


@dataclass(frozen=True)
class CaptureOptions:
    client: End | tuple[End, ...] | None = None
    server: End | tuple[End, ...] | None = None  # for when the client's address or port varies
    mtu: int = 1500
    cell_size: int | None = None  # of UDP payloads in a train, where the capture doesn't show it


def _opener(header: Header) -> tuple[int, int]:
    """How sure we are which end opened the conversation, and this packet's direction if so."""
    if header.syn:
        return 2, DOWN if header.ack else UP
    # Services have well-known or registered ports, and clients ephemeral ones.
    source, destination = (
        ((port or 0) >= 1024) + ((port or 0) >= 32768)
        for port in (header.source_port, header.destination_port)
    )
    if source != destination:
        return 1, UP if source > destination else DOWN
    return 0, UP


def _by_conversation(headers: list[Header]) -> list[int]:
    """The direction of each group, if whoever opened its conversation is the client."""
    ends = [((h.source, h.source_port), (h.destination, h.destination_port)) for h in headers]
    openers: dict[object, tuple[int, object]] = {}
    for header, pair in zip(headers, ends, strict=True):
        sureness, direction = _opener(header)
        if sureness > openers.get(frozenset(pair), (-1,))[0]:
            openers[frozenset(pair)] = sureness, pair[direction == DOWN]
    return [UP if openers[frozenset(pair)][1] == pair[0] else DOWN for pair in ends]


def _clients(packets: Packets, guesses: list[int]) -> tuple[End, ...]:
    """The address that opened the conversations with the most packets, and its other family's."""
    votes: Counter[Address] = Counter()
    callers = set()
    counts = np.bincount(packets.group, minlength=len(guesses)).tolist()
    for header, guess, count in zip(packets.headers, guesses, counts, strict=True):
        opener = header.source if guess == UP else header.destination
        votes[opener] += count
        # Hosts that only announce themselves, as by neighbour discovery or mDNS, are no clients.
        if header.source_port and not (header.destination.is_multicast or opener.is_unspecified):
            callers.add(opener)
    first, *rest = (address for address, _ in votes.most_common())
    twins = [address for address in rest if address.version != first.version and address in callers]
    return tuple(map(End, [first, *twins[:1]]))


def _directions(packets: Packets, options: CaptureOptions) -> Ints:
    """Up, down, or 0 for a packet that is not the client's."""
    guesses = _by_conversation(packets.headers)
    named, sign = (options.server, DOWN) if options.server else (options.client, UP)
    ends = (named,) if isinstance(named, End) else named or _clients(packets, guesses)
    directions = []
    for header, guess in zip(packets.headers, guesses, strict=True):
        sends = any(end.matches(header.source, header.source_port) for end in ends)
        receives = any(end.matches(header.destination, header.destination_port) for end in ends)
        directions.append(guess if sends and receives else sign * (sends - receives))
    return np.array(directions)[packets.group]


def _esp_cell_size(data: bytes, start: int, end: int) -> int:
    """In a train of ESP cells, the SPI comes again with the next sequence number. Else 0."""
    first = int.from_bytes(data[start : start + 8], "big")
    if not 1 << 32 <= first < (1 << 64) - 1:
        return 0
    return max(data.find((first + 1).to_bytes(8, "big"), start + 32, end) - start, 0)


def _split_trains(frames: Frames, packets: Packets, options: CaptureOptions) -> tuple[Ints, Ints]:
    """The sizes on the wire, and for each the index of the packet that it came from."""
    overhead = np.array([header.size for header in packets.headers])[packets.group]
    protocol = np.array([header.protocol for header in packets.headers])[packets.group]
    payload = np.clip(packets.size - overhead, 0, MAX_TRAIN)
    udp = protocol == UDP
    step = np.maximum(np.where(udp | (protocol == TCP), options.mtu - overhead, payload), 1)
    if options.cell_size:
        step[udp] = options.cell_size
    elif udp.any():
        start = packets.start + overhead
        end = np.minimum((frames.start + frames.captured)[packets.frame], start + payload)
        seen = np.flatnonzero(udp & (end - start >= 40))
        found = np.zeros_like(step)
        spans = zip(start[seen].tolist(), end[seen].tolist(), strict=True)
        found[seen] = [_esp_cell_size(frames.data, *span) for span in spans]
        # With a short snap length, the largest datagram that came alone is the best witness.
        cell = int(np.where(payload <= step, payload, found)[udp].max())
        if cell >= 512:
            step[udp & (payload > step)] = cell
        step = np.where(found > 0, found, step)
    pieces = np.maximum(-(-payload // step), 1)
    origin = np.repeat(np.arange(len(pieces)), pieces)
    sizes = (step + overhead)[origin]
    last = np.cumsum(pieces) - 1
    sizes[last] = np.minimum(packets.size, MAX_TRAIN) - (pieces - 1) * step
    return sizes, origin


def read(data: bytes, name: str, options: CaptureOptions, left_out: LeftOut | None = None) -> Trace:
    left_out = left_out or LeftOut()
    frames = read_frames(data, name)
    packets = read_packets(frames, name)
    if not len(packets.frame):
        raise EmptyTrace(f"{name}: the capture holds no IP packets; check the capture filter")
    left_out.add("frames that are not IP", name, len(frames.start) - len(packets.frame))
    copied = copies.find(frames, packets)
    left_out.add("copies of packets on other interfaces", name, int(copied.sum()))
    packets = packets.select(~copied)

    sizes, origin = _split_trains(frames, packets, options)
    directions = _directions(packets, options)[origin]
    nanoseconds, ours = frames.nanoseconds[packets.frame][origin], directions != 0
    if not ours.any():
        raise EmptyTrace(f"{name}: no packet has that address; check --client or --server")
    seconds = (nanoseconds - nanoseconds[ours].min()) / NANO
    if not ours.all():
        left_out.add("packets of other hosts", name, int((~ours).sum()))
        guesses = np.array(_by_conversation(packets.headers))[packets.group][origin]
        left_out.packets[name] = Trace.of(seconds[~ours], (sizes * guesses)[~ours])
    return Trace.of(seconds[ours], (sizes * directions)[ours])


def write(trace: Trace) -> bytes:
    """A pcap file of UDP headers between two documentation addresses, with the true lengths."""
    client, server = (ip_address(host).packed for host in ("192.0.2.1", "192.0.2.2"))
    heads = {}
    for size in np.unique(trace.sizes).tolist():
        length = max(abs(size), UDP_HEADERS)
        ends, ports = (client, server)[:: np.sign(size)], (49152, 4500)[:: np.sign(size)]
        ip = dpkt.ip.IP(src=ends[0], dst=ends[1], p=UDP)
        ip.len = length if length < 65536 else 0
        ip.sum = dpkt.in_cksum(ip.pack_hdr())
        udp = dpkt.udp.UDP(sport=ports[0], dport=ports[1], ulen=max(ip.len - 20, 0))
        heads[size] = struct.pack("<II", UDP_HEADERS, length) + ip.pack_hdr() + udp.pack_hdr()
    out = io.BytesIO()
    magic = dpkt.pcap.TCPDUMP_MAGIC_NANO
    out.write(bytes(dpkt.pcap.LEFileHdr(magic=magic, snaplen=UDP_HEADERS, linktype=RAW_IP)))
    nanoseconds = np.round(trace.times * NANO).astype(np.int64).tolist()
    for when, size in zip(nanoseconds, trace.sizes.tolist(), strict=True):
        out.write(struct.pack("<II", *divmod(when, NANO)) + heads[size])
    return out.getvalue()
