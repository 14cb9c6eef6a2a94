"""The handshake library, as handshake/handshake.h and desk.h describe it. A test compares the two.

Keys that a handshake makes stay in C's memory, where they can be erased.
"""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import (
    Structure,
    c_bool,
    c_char_p,
    c_int,
    c_size_t,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from functools import cache
from typing import Self

from ..base.errors import PacerError
from ..base.native import NATIVE
from . import Address, Limits

KEY = 32
FIRST_OVERHEAD = 96
SECOND_OVERHEAD = 48
KEM_PUBLIC = 1184
GREETING_MIN = 136
GREETING_MAX = 1384
GREETING_KEM = 1320

Bytes32 = c_uint8 * KEY
_Agree = ctypes.CFUNCTYPE(c_bool, c_void_p, c_void_p, c_void_p)


class Policy(IntEnum):
    KEM_PREFERRED = 0
    KEM_REQUIRED = 1
    KEM_OFF = 2


class Result(IntEnum):
    OK = 0
    FORGED = 1
    NO_KEM = 2
    FAILED = 3


class Identity(Structure):
    _fields_ = [
        ("public_key", Bytes32),
        ("agree", _Agree),
        ("random", c_void_p),
        ("context", c_void_p),
    ]

    @classmethod
    def of(cls, private_key: bytes) -> Self:
        identity = cls()
        if len(private_key) != KEY or not library().hs_identity_init(
            ctypes.byref(identity), private_key
        ):
            raise PacerError("OpenSSL can't make an X25519 key; check its configuration")
        weakref.finalize(identity, library().hs_identity_end, bytes(identity))
        return identity

    @classmethod
    def held_elsewhere(cls, public_key: bytes, agree: Callable[[bytes], bytes | None]) -> Self:
        """`agree` returns X25519 of the private key and a peer's public one, or None."""

        def call(_: int, peer: int, out: int) -> bool:
            shared = agree(ctypes.string_at(peer, KEY))
            return bool(shared and len(shared) == KEY and ctypes.memmove(out, shared, KEY))

        return cls(Bytes32(*public_key), _Agree(call))


class Noise(Structure):
    _fields_ = [
        ("peer", Bytes32),
        *[(name, c_void_p) for name in ("identity", "ephemeral")],
        *[(name, Bytes32) for name in ("peer_ephemeral", "chain", "hash", "key")],
        ("stage", c_int),
    ]


class Keys(Structure):
    _fields_ = [(name, Bytes32) for name in ("initiator", "responder", "hash")]


class Terms(Structure):
    _fields_ = [
        *[(name, c_uint32) for name in ("spi", "room", "cell")],
        *[(name, c_bool) for name in ("continues", "post_quantum")],
        *[(name, c_uint64) for name in ("name", "device", "serial")],
    ]


class Greeting(Structure):
    _fields_ = [
        ("noise", Noise),
        ("policy", c_int),
        ("kem", c_void_p),
        ("offered", c_bool),
        ("kem_public", c_uint8 * KEM_PUBLIC),
    ]


class Party(Structure):
    _fields_ = [
        ("identity", ctypes.POINTER(Identity)),
        ("policy", c_int),
        ("preshared", Bytes32),
        ("server", Bytes32),
        ("device", c_uint64),
        ("terms", Terms),
        ("serial", c_uint64),
        ("greeting", Greeting),
    ]


class LetterKind(IntEnum):
    CALL = 1
    HELLO = 2
    ANSWER = 3


class Letter(Structure):
    _fields_ = [
        *[(name, c_uint32) for name in ("kind", "tunnel", "spi", "room")],
        ("name", c_uint64),
        *[(name, c_uint32) for name in ("cell", "reserved")],
        ("sender", Address),
        ("message", c_uint8 * GREETING_MAX),
    ]


class Desk(Structure):
    _fields_ = [
        ("mailbox", c_void_p),
        ("limits", Limits),
        ("taken", c_uint64),
        ("open", c_bool),
        ("letter", Letter),
    ]


_P = c_void_p
_SIGNATURES = {
    "hs_identity_init": (c_bool, _P, _P),
    "hs_identity_end": (None, _P),
    "hs_noise_write_first": (c_bool, _P, _P, _P, c_char_p, _P, c_size_t, _P),
    "hs_noise_read_first": (c_bool, _P, _P, c_char_p, _P, c_size_t, _P),
    "hs_noise_write_second": (c_bool, _P, _P, _P, c_size_t, _P, _P),
    "hs_noise_read_second": (c_bool, _P, _P, _P, c_size_t, _P, _P),
    "hs_noise_end": (None, _P),
    "hs_has_kem": (c_bool,),
    "hs_envelope_key": (c_bool, _P, _P),
    "hs_hello_write": (c_int, _P, _P, _P, c_int, _P, _P, c_size_t),
    "hs_hello_read": (c_int, _P, _P, c_int, _P, c_size_t, _P),
    "hs_answer_write": (c_int, _P, _P, _P, _P, c_size_t, _P),
    "hs_answer_read": (c_int, _P, _P, _P, c_size_t, _P, _P),
    "hs_greeting_end": (None, _P),
    "hs_desk_take": (c_bool, _P),
    "hs_desk_call": (c_int, _P, _P),
    "hs_desk_read_answer": (c_int, _P, _P),
    "hs_desk_read_hello": (c_int, _P, _P),
    "hs_desk_admit": (c_int, _P, _P, c_uint32, c_uint32, c_uint32),
}


@cache
def library() -> ctypes.PyDLL:
    """Calls keep Python's lock: each is short, and getting the lock back can take milliseconds."""
    loaded = ctypes.PyDLL(str(NATIVE / "libhandshake.so"))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def envelope_key(server: bytes) -> bytes:
    key = Bytes32()
    if not library().hs_envelope_key(server, key):
        raise PacerError("OpenSSL can't run SHA-256; check its configuration")
    return bytes(key)
