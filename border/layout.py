"""Divides a source's bits between padding, which keeps packets apart, and the tag, which keeps
forgeries out. bpf/source.h shows where they go."""

from typing import NamedTuple

from . import abi

SHORTEST_PREFIX = 48  # all of one site's sources share this much, so servers see one path
CLIENT_BITS_MAX = 28
PADDING_BITS_MIN = 20
TAG_BITS_ADVISED = 24


class Layout(NamedTuple):
    room_bits: int
    padding_bits: int
    check_bits: int

    @classmethod
    def of(cls, prefix_length: int, clients: int) -> "Layout":
        room = 64 - prefix_length
        spare = 64 - 16 - (clients - 1).bit_length()
        half = (spare + room + abi.PORT_TAG_BITS) // 2
        padding = min(spare, max(PADDING_BITS_MIN, half - 2))
        return cls(room, padding, spare - padding)

    @property
    def tag_bits(self) -> int:
        return self.room_bits + abi.PORT_TAG_BITS + self.check_bits
