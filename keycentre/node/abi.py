"""Python's view of native/protocol.h, and the numbers of PKCS#11 that it needs."""

import struct
from pathlib import Path

from ...base.errors import PacerError
from ...base.native import NATIVE

VERSION = 1
STORE, MODULE = "pacer-keystore", "libpacer-pkcs11.so"
OBJECTS, OBJECTS_TITLE = "objects", b"pacer-objects-1\n"
SOCKETS = {"process": "process.sock", "tpm": "tpm.sock"}

REQUEST = struct.Struct("=III16s96s")
STATUS = struct.Struct("=I")
COMMAND = struct.Struct("=I4xQ16s")  # a load's key, nonce and sealed key follow
LOAD, LEASE, START = 1, 2, 3

CKR_OK, CKR_ARGUMENTS_BAD, CKR_KEY_FUNCTION_NOT_PERMITTED = 0, 0x7, 0x68
CKM_RSA_PKCS, CKM_RSA_PKCS_PSS, CKM_ECDSA = 0x1, 0xD, 0x1041
CKO_CERTIFICATE, CKO_PUBLIC_KEY, CKO_PRIVATE_KEY = 1, 2, 3
CKK_RSA, CKK_EC = 0, 3

_VENDOR = 1 << 31
CKA = {
    "CLASS": 0x0,
    "TOKEN": 0x1,
    "PRIVATE": 0x2,
    "LABEL": 0x3,
    "VALUE": 0x11,
    "CERTIFICATE_TYPE": 0x80,
    "KEY_TYPE": 0x100,
    "SUBJECT": 0x101,
    "ID": 0x102,
    "SENSITIVE": 0x103,
    "DECRYPT": 0x105,
    "SIGN": 0x108,
    "VERIFY": 0x10A,
    "MODULUS": 0x120,
    "MODULUS_BITS": 0x121,
    "PUBLIC_EXPONENT": 0x122,
    "PUBLIC_KEY_INFO": 0x129,
    "EXTRACTABLE": 0x162,
    "COPYABLE": 0x171,
    "EC_PARAMS": 0x180,
    "EC_POINT": 0x181,
    "ALWAYS_AUTHENTICATE": 0x202,
    "SOCKET": _VENDOR | 1,
    "SIGNATURE_BYTES": _VENDOR | 2,
    "SUPERSEDED": _VENDOR | 3,
}


def built(name: str) -> Path:
    if not (NATIVE / name).exists():
        raise PacerError(
            f"Pacer was built without {name}; install libp11-kit-dev, then Pacer again"
        )
    return (NATIVE / name).resolve()


def attributes(**values: bytes | int | bool) -> bytes:
    """One object of the token."""
    packed = b""
    for name, value in values.items():
        if not isinstance(value, bytes):
            value = struct.pack("?" if isinstance(value, bool) else "L", value)
        packed += struct.pack("LL", CKA[name], len(value)) + value
    return packed
