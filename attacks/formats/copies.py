"""A capture by `tcpdump -i any` has a packet once for each interface that it crossed."""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from ..trace import Ints
from .packets import HEAD, TCP, UDP, Packets
from .pcap import Frames

COOKED, COOKED_2 = 113, 276
# The first cooked format names no interface, so there a copy is known by how soon it comes.
CROSSING_NS = 500_000
MOST_CROSSINGS = 6


def _vantages(frames: Frames) -> Ints:
    """A number for the interface and the direction in which each frame was seen."""
    vantages = frames.interface.astype(np.int64)
    # Their headers' bytes that hold the interface's index, if any, and the packet's type.
    for link, columns in (COOKED, [1]), (COOKED_2, [4, 5, 6, 7, 10]):
        if (chosen := frames.link == link).any():
            rows = frames.bytes_at(np.zeros(len(chosen), np.int64), 11)[chosen][:, columns]
            vantages[chosen] += (rows @ 256 ** np.arange(len(columns))) << 16
    return vantages


def _contents(frames: Frames, packets: Packets) -> list[bytes]:
    """The start of each packet, without what a hop may change: hop limit, class and checksums."""
    offsets = np.zeros(len(frames.start), np.int64)
    offsets[packets.frame] = packets.start - frames.start[packets.frame]
    heads = frames.bytes_at(offsets, HEAD)[packets.frame]
    heads[np.arange(HEAD) >= packets.size[:, None]] = 0
    six = heads[:, 0] >> 4 == 6
    heads[np.ix_(six, [0, 1, 7])] = heads[np.ix_(~six, [1, 8, 10, 11])] = 0
    protocol = np.array([header.protocol for header in packets.headers])[packets.group]
    for kind, checksum in (TCP, 16), (UDP, 6):
        for family, start in (six, 40), (~six, 20):
            heads[family & (protocol == kind), start + checksum : start + checksum + 2] = 0
    contents: list[bytes] = heads.view(f"V{HEAD}").ravel().tolist()
    return contents


def find(frames: Frames, packets: Packets) -> NDArray[np.bool_]:
    """Mark the copies. A packet that was really sent twice is none."""
    copies = np.zeros(len(packets.frame), bool)
    vantages, nameless = _vantages(frames)[packets.frame], frames.link[packets.frame] == COOKED
    if not nameless.any() and len(np.unique(vantages)) < 2:
        return copies
    contents = _contents(frames, packets)

    times, counts = frames.nanoseconds[packets.frame].tolist(), Counter(contents)
    first: dict[tuple[bytes, int], int] = {}
    for index in np.flatnonzero(nameless).tolist():
        key = contents[index], int(vantages[index])
        soon = key in first and abs(times[index] - first[key]) < CROSSING_NS
        copies[index] = soon and counts[contents[index]] <= MOST_CROSSINGS
        if not soon:
            first[key] = times[index]

    # Interfaces may cut a train differently. So where two saw one packet of a flow, the whole
    # flow is taken from the one that saw more of it.
    flows = [(h.source, h.source_port, h.destination, h.destination_port) for h in packets.headers]
    numbers = {flow: number for number, flow in enumerate(flows)}
    flow_of = np.array([numbers[flow] for flow in flows])[packets.group]
    views = list(zip(flow_of.tolist(), vantages.tolist(), strict=True))
    volumes: Counter[tuple[int, int]] = Counter()
    witnesses = defaultdict(set)
    for view, content, size in zip(views, contents, (packets.size * ~copies).tolist(), strict=True):
        volumes[view] += size
        witnesses[content].add(view)
    rank = {view: place for place, (view, _) in enumerate(volumes.most_common())}
    lesser = {
        view for seen in witnesses.values() for view in sorted(seen, key=rank.__getitem__)[1:]
    }
    copies[[view in lesser for view in views]] = True
    return copies
