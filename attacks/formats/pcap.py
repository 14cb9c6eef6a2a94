"""The pcap and pcapng containers: where each frame lies in the file, and when it was seen.

dpkt decodes the file's headers and options. Its readers would drop each frame's length on the
wire and every interface but the first, so the records are stepped through here.
"""

import struct
from dataclasses import dataclass, field
from typing import Any

import dpkt
import numpy as np

from pacer.base.errors import InputError

from ..trace import Ints

NANO = 1_000_000_000
SECTION = b"\x0a\x0d\x0d\x0a"
# Magic number: byte order, nanoseconds in a tick.
CLASSIC = {
    b"\xa1\xb2\xc3\xd4": (">", 1000),
    b"\xd4\xc3\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\x3c\x4d": (">", 1),
    b"\x4d\x3c\xb2\xa1": ("<", 1),
}


@dataclass(frozen=True)
class Frames:
    """An entry in each array for each frame."""

    data: bytes
    start: Ints
    captured: Ints
    length: Ints
    nanoseconds: Ints
    link: Ints
    interface: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def bytes_at(self, offsets: Ints, width: int) -> Ints:
        """A row of `width` bytes from each frame; zeros where the capture stopped short."""
        columns = offsets[:, None] + np.arange(width)
        rows = np.frombuffer(self.data, np.uint8).take(self.start[:, None] + columns, mode="clip")
        rows[columns >= self.captured[:, None]] = 0
        return rows


def is_capture(data: bytes) -> bool:
    return data[:4] == SECTION or data[:4] in CLASSIC


def read_frames(data: bytes, name: str) -> Frames:
    try:
        columns = _pcapng(data, name) if data[:4] == SECTION else _classic(data, name)
    except (dpkt.Error, struct.error, ValueError, OverflowError, IndexError) as error:
        raise InputError(f"{name}: the capture's headers are damaged; record it again") from error
    return Frames(data, *columns)


def _truncated(name: str, whole: int) -> InputError:
    return InputError(
        f"{name}: the capture is truncated after {whole} whole packets. A cut trace would pass for"
        " a shorter one: record it again, or remove the file"
    )


def _classic(data: bytes, name: str) -> list[Ints]:
    order, tick = CLASSIC[data[:4]]
    if len(data) < 24:
        raise _truncated(name, 0)
    header = (dpkt.pcap.FileHdr if order == ">" else dpkt.pcap.LEFileHdr)(data[:24])
    captured_at = struct.Struct(order + "8xI").unpack_from
    starts = []
    at = 24
    while at + 16 <= len(data):
        starts.append(at)
        at += 16 + captured_at(data, at)[0]
    if at != len(data):
        raise _truncated(name, len(starts) - (at > len(data)))
    start = np.array(starts, np.int64)
    records = np.frombuffer(data, np.uint8)[start[:, None] + np.arange(16)]
    seconds, ticks, captured, length = records.view(order + "u4").astype(np.int64).T
    # The upper bits of the link type say whether frames end in a checksum.
    link = np.full(len(start), header.linktype & 0xFFFF)
    return [start + 16, captured, length, seconds * NANO + ticks * tick, link, link * 0]


def _interface(block: bytes, order: str) -> tuple[int, int, int]:
    """The link type, ticks in a second, and nanoseconds to add."""
    ng: Any = dpkt.pcapng
    decode = ng.InterfaceDescriptionBlock if order == ">" else ng.InterfaceDescriptionBlockLE
    interface = decode(block)
    ticks, offset = 1_000_000, 0
    for option in interface.opts:
        if option.code == ng.PCAPNG_OPT_IF_TSRESOL:
            ticks = (2 if option.data[0] & 0x80 else 10) ** (option.data[0] & 0x7F)
        elif option.code == ng.PCAPNG_OPT_IF_TSOFFSET:
            offset = struct.unpack(order + "q", option.data)[0] * NANO
    return interface.linktype, ticks, offset


def _pcapng(data: bytes, name: str) -> list[Ints]:
    rows: list[tuple[int, ...]] = []
    interfaces: list[tuple[int, int, int]] = []
    order = "<"
    at = 0
    while at < len(data):
        if at + 12 > len(data):
            raise _truncated(name, len(rows))
        if data.startswith(SECTION, at):
            order = ">" if data[at + 8] == 0x1A else "<"
            interfaces = []
        kind, size = struct.unpack_from(order + "II", data, at)
        if size < 12 or size % 4:
            raise ValueError("block size")
        if at + size > len(data):
            raise _truncated(name, len(rows))
        if kind == dpkt.pcapng.PCAPNG_BT_IDB:
            interfaces.append(_interface(data[at : at + size], order))
        elif kind in (dpkt.pcapng.PCAPNG_BT_EPB, dpkt.pcapng.PCAPNG_BT_PB):
            layout = order + ("5I" if kind == dpkt.pcapng.PCAPNG_BT_EPB else "H2x4I")
            number, high, low, captured, length = struct.unpack_from(layout, data, at + 8)
            if captured > size - 32:
                raise ValueError("packet size")
            link, ticks, offset = interfaces[number]
            when = (high << 32 | low) * NANO // ticks + offset
            rows.append((at + 28, captured, length, when, link, number))
        elif kind == dpkt.pcapng.PCAPNG_BT_SPB:
            raise InputError(f"{name}: its packets have no times; record it with tcpdump")
        at += size
    return list(np.array(rows, np.int64).reshape(-1, 6).T)
