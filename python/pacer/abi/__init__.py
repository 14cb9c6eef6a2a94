"""ctypes copies of control.h and guest.h, which document them. A test compares the two.

A struct `pacer_foo_bar` is `FooBar` here, and `PACER_FOO` is `FOO`, or `Foo.BAR` in an enum.
"""

from ctypes import Structure, c_char, c_int32, c_uint8, c_uint32, c_uint64
from enum import IntEnum, IntFlag
from typing import Any

from ..base.address import Packed

ABI_VERSION = 1
KEY_BYTES = 32
BLOCK = 4096
CELL_MIN = 256
CELL_STOCK = 1440
CELL_MAX = 8952
CELL_OVERHEAD = 72
SHORT_CELL = 128
PART_BYTES_MAX = 48 << 20
PART_SLACK = 4 * BLOCK
TUNNELS_MAX = 16384
FLOWS_MAX = 65536
CLASSES_MAX = 1 << 20
BLOCKS_MIN = 64
BLOCKS_MAX = 1 << 20
IN_FLIGHT_MAX = 1 << 20
CELLS_PER_EPOCH_MAX = 4096
LETTERS_MAX = 1024
SHAPES_MAX = 16
ENDPOINTS_MAX = 16
SERVICES_MAX = 256
TIME_US_MAX = 60_000_000
SHAPE_LEARN = 1
SHAPE_RESET = 2
CLASSES_PER_COMMAND = 62
COMMAND_BYTES = 1024
PATH_BYTES = 108
NAME_BYTES = 64
BACKEND_PROXY = 1
GATE_OPEN = 1
GATE_COOKIES = 2
DELAY_US_MAX = 1_000_000
VISIT_UP_MAX = 65535
ROUNDS_MAX = 1024
ROUNDS_BY_CLASS = 1
RENEW_MS_MAX = 300_000
ENVELOPE_BYTES = 56
NAME_NONE = 0
NAME_OFFERED = 1

# From ioctl.h.
SIZE_CLASS = 4_000_000_000
SIZE_MAX = 100_000_000


def size_class(body_bytes: int) -> int:
    """What to indicate for a body of this size. GPace rounds it up to a class of the schedule."""
    return SIZE_CLASS + min(max(body_bytes, 0), SIZE_MAX)


class Result(IntEnum):
    OK = 0
    BAD_VERSION = 1
    BAD_COMMAND = 2
    BAD_VALUE = 3
    TOO_MANY = 4
    TOO_LARGE = 5
    KEY_IN_USE = 6
    OVERSUBSCRIBED = 7
    HOST_ERROR = 8


class Op(IntEnum):
    BEGIN = 1
    SHAPE = 2
    CLASSES = 3
    COMMIT = 4
    PEER = 5
    STOP = 6
    COUNTERS = 7
    TUNNEL = 8
    LOAD = 12
    ROUNDS = 13
    GATE = 16
    DIAL = 17
    BIND = 64
    HOST = 65
    ATTACH = 128
    LISTEN = 129
    UNLISTEN = 130
    BACKEND = 131
    UNBACKEND = 132
    LOG = 133
    STATUS = 134
    MAILBOX = 135
    ASSIGN = 136


class Mode(IntEnum):
    NONE = 0
    EXCHANGES = 1
    COVER = 2
    VISITS = 3


class Role(IntEnum):
    NONE = 0
    CLIENT = 1
    SERVER = 2


class State(IntEnum):
    UNUSED = 0
    DOWN = 1
    JOINING = 2
    UP = 3
    SILENT = 4


class Trouble(IntFlag):
    MTU_OUT = 1
    MTU_IN = 2
    SLOW_OUT = 4
    SLOW_IN = 8


class Refusal(IntEnum):
    NONE = 0
    CELL = 1
    PART = 2
    RATE = 3
    MEMORY = 4
    TERMS = 5


class Host(IntFlag):
    XEN = 1
    DEDICATED = 2
    REALTIME = 4
    PINNED = 8
    GSO = 16
    GRO = 32
    EXPORTS_KEYS = 64


class Link(IntEnum):
    NONE = 0
    HYPACED = 1
    XEN = 2


class Guest(IntFlag):
    KERNEL = 1
    LINKED = 2
    PRIORITY = 4
    LOGGING = 8


def _all(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


Address = Packed


class Limits(Structure):
    _fields_ = _all(
        c_uint32,
        "version cell cells_per_epoch tunnels flows classes tx_blocks rx_blocks in_flight letters",
    )


class Timing(Structure):
    _fields_ = _all(c_uint32, "request_cells decide_us delay_us cells spacing_ns")


class Shape(Structure):
    _fields_ = [
        *_all(c_uint32, "mode flags grid_us max_part"),
        *_all(Timing, "first usual"),
        *_all(c_uint32, "down_ns up_ns burst_us"),
    ]


class Class(Structure):
    _fields_ = _all(c_uint32, "id delay_us cells spacing_ns")


class Classes(Structure):
    _fields_ = [*_all(c_uint32, "count reserved"), ("entries", Class * CLASSES_PER_COMMAND)]


class LoadLimit(Structure):
    _fields_ = _all(c_uint32, "running interval_ns")


class Rounds(Structure):
    _fields_ = _all(
        c_uint32, "flags count after_us every_us request_cells delay_us cells spacing_ns"
    )


class Peer(Structure):
    _fields_ = [
        *_all(c_uint32, "tunnel role"),
        ("key", c_uint8 * KEY_BYTES),
        *_all(c_uint32, "timeout_ms shape endpoint"),
        ("server", Address),
        *_all(c_uint32, "keepalive_ms rekey_log2 max_part_cells min_spacing_ns"),
    ]


class Gate(Structure):
    _fields_ = [*_all(c_uint32, "flags delay_us"), ("key", c_uint8 * KEY_BYTES)]


class Dial(Structure):
    _fields_ = [("peer", Peer), ("renew_ms", c_uint32)]


class Mailbox(Structure):
    _fields_ = [*_all(c_uint64, "posted collected"), ("reserved", c_uint64 * 6)]


class TunnelStatus(Structure):
    _fields_ = [
        *_all(c_uint32, "tunnel role state refusal"),
        ("peer", Address),
        *_all(c_uint32, "unanswered_hellos cell mode flags grid_us request_cells part_cells"),
        *_all(c_uint32, "spacing_ns down_ns up_ns burst_us rtt_us window flows"),
        *_all(c_uint64, "cells_sent cells_received bytes_sent bytes_received padding_sent"),
        *_all(c_uint32, "trouble path_rate"),
    ]


class Counters(Structure):
    _fields_ = [
        ("open_room", c_uint64 * 64),
        ("secret_room", c_uint64 * 48),
        ("rx_blocks_used", c_uint64),
    ]


class Bind(Structure):
    _fields_ = [("endpoint", c_uint32), ("address", Address)]


class HostStatus(Structure):
    _fields_ = [
        *_all(c_uint32, "flags cpu"),
        *_all(c_uint64, "epoch_ns guard_ns guard_cap_ns send_errors last_send_errno late_turns"),
    ]


class GuestAttach(Structure):
    _fields_ = [
        ("limits", Limits),
        ("link", c_uint32),
        ("path", c_char * PATH_BYTES),
        ("fd", c_int32),
        ("core", c_uint32),
        *_all(c_uint64, "memory_left flows_left cells_per_epoch_left memory"),
        *_all(c_int32, "region_fd bell_fd"),
    ]


class Listen(Structure):
    _fields_ = [*_all(c_uint32, "tunnel service"), ("address", Address)]


class Backend(Structure):
    _fields_ = [
        *_all(c_uint32, "tunnel service"),
        *_all(Address, "address source client"),
        ("flags", c_uint32),
        ("name", c_char * NAME_BYTES),
    ]


class Log(Structure):
    _fields_ = [("fd", c_int32)]


class GuestMailbox(Structure):
    _fields_ = [("fd", c_int32), ("reserved", c_uint32), *_all(c_uint64, "offset size")]


class Assign(Structure):
    _fields_ = _all(c_uint32, "tunnel shape")


class GuestStatus(Structure):
    _fields_ = [
        *_all(c_uint32, "flags link sockets tx_blocks_used log_errno failed_service"),
        ("reserved", c_uint32 * 2),
        ("counters_room", c_uint64 * 32),
    ]


class Command(Structure):
    _fields_ = [
        *_all(c_uint32, "version op result host_errno"),
        ("body", c_uint8 * (COMMAND_BYTES - 16)),
    ]
