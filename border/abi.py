"""Python's view of bpf/abi.h."""

import re
from ctypes import Structure, c_int64, c_uint8, c_uint32, c_uint64
from pathlib import Path

from ..abi.counters import Counter

VERSIONS = 4
NETWORKS = 16
SERVERS = 65536
ALIASES = 8
MTU_MAX = 9216
PORT_TAG_BITS = 13
SPECK64_ROUNDS, SPECK128_ROUNDS = 27, 32
LOCAL, NO_NAT64 = 1, 2

COUNTERS = tuple(
    Counter(name, flag == "1", text)
    for name, flag, text in re.findall(
        r'X\((\w+), ([01]), "([^"]*)"\)', (Path(__file__).parent / "bpf/abi.h").read_text()
    )
)


class Network(Structure):
    _fields_ = [("first", c_uint32), ("size", c_uint32), ("number", c_uint32)]


class Settings(Structure):
    _fields_ = [
        ("prefix", c_uint64),
        ("rotation_ns", c_uint64),
        ("salt", c_uint64),
        ("clients", Network * NETWORKS),
        ("nat64", c_uint8 * 16),
        ("nat64_at", c_uint8 * 4),
        ("networks", c_uint8),
        ("room_bits", c_uint8),
        ("padding_bits", c_uint8),
        ("check_bits", c_uint8),
        ("pass_tcp", c_uint8),
        ("pass_unmapped", c_uint8),
        ("pass_ipv6", c_uint8),
    ]


class State(Structure):
    _fields_ = [("mtu", c_uint32), ("unresolved", c_uint32)]


class Key(Structure):
    _fields_ = [
        ("tag", c_uint64 * SPECK128_ROUNDS),
        ("cipher", c_uint32 * SPECK64_ROUNDS),
        ("live", c_uint32),
        ("from_ns", c_int64),
    ]


class Server(Structure):
    _fields_ = [("address", c_uint8 * 16), ("hold_ns", c_uint64)]


class Range(Structure):
    _fields_ = [("length", c_uint32), ("address", c_uint8 * 16)]
