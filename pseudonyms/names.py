"""Pseudonyms, which need no table, and the secrets that follow from a key.

A pseudonym's label is a tenant's number and a nonce under AES-SIV, in Base32. No byte of it is
clear, not even which key made it.
"""

import base64
import hmac
import re
import secrets
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

LABEL_LENGTH = 48  # 16 bytes of tag, 4 of number and 10 of nonce: Base32 leaves no spare bit
MAX_KEYS = 64  # a junk label costs one decryption for each
MAX_TENANT = 2**32 - 1

_FORMAT = [b"pacer pseudonym 1"]
_LABEL = re.compile(f"[a-z2-7]{{{LABEL_LENGTH}}}")
_TO_DIGITS = str.maketrans("abcdefghijklmnopqrstuvwxyz234567", "0123456789abcdefghijklmnopqrstuv")


def new_key() -> bytes:
    return AESSIV.generate_key(512)


def new_label(key: bytes, tenant: int) -> str:
    sealed = AESSIV(key).encrypt(tenant.to_bytes(4) + secrets.token_bytes(10), _FORMAT)
    return base64.b32encode(sealed).decode().lower()


def label_of(name: str, domain: str) -> str | None:
    """The first label of a name that has a pseudonym's form."""
    label, _, rest = name.lower().partition(".")
    return label if rest == domain and _LABEL.fullmatch(label) else None


class Keyring:
    def __init__(self, keys: Iterable[bytes]) -> None:
        self._ciphers = [AESSIV(key) for key in keys]

    def tenant(self, label: str) -> int | None:
        """`label` comes from label_of()."""
        sealed = int(label.translate(_TO_DIGITS), 32).to_bytes(30)  # b32decode is far slower
        for cipher in self._ciphers:
            try:
                return int.from_bytes(cipher.decrypt(sealed, _FORMAT)[:4])
            except InvalidTag:
                continue
        return None


def derive(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, f"pacer pseudonyms 1: {purpose}".encode(), "sha256")


def capability(key: bytes, name: str) -> str:
    """What a bookmark holds. haproxy.cfg computes the same, so HAProxy needs no table either."""
    return hmac.digest(key, name.encode(), "sha256")[:16].hex()
