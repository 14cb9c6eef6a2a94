"""The master key. Every other key of a centre or authority is derived from it or sealed by it."""

import base64
import re
import secrets
from pathlib import Path

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ..base import textfile
from ..base.errors import InputError
from ..service import certificates

PREFIX = "pacer-master-1:"
NONCE_BYTES = 12


def generate() -> str:
    """The text of a new master key's file."""
    return PREFIX + base64.b64encode(secrets.token_bytes(32)).decode() + "\n"


def seal(key: bytes, plain: bytes, context: bytes = b"") -> bytes:
    nonce = secrets.token_bytes(NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plain, context)


def unseal(key: bytes, sealed: bytes, context: bytes = b"") -> bytes:
    return AESGCM(key).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], context)


class Master:
    def __init__(self, path: Path) -> None:
        text = textfile.read_text(path, 1 << 16)
        found = re.findall(rf"(?m)^\s*{PREFIX}([A-Za-z0-9+/]{{43}}=)\s*$", text)
        if len(found) != 1:
            raise InputError(f"{path}: needs one whole line {PREFIX}...; copy the master key again")
        self._secret = base64.b64decode(found[0])
        self.fingerprint = self._derive("fingerprint").hex()
        self.at_rest = self._derive("keys at rest")
        self.log = self._derive("audit log")
        self.backup = self._derive("backups")
        self.nonces = self._derive("nonces")
        self.statements = Ed25519PrivateKey.from_private_bytes(self._derive("statements"))
        self.leases = self._p256("leases")
        name = f"Pacer keys {self.fingerprint[:16]}"
        self.ca = certificates.new_authority(name, 30 * 365, key=self._p256("TLS authority"))

    def _derive(self, purpose: str) -> bytes:
        return HKDF(hashes.SHA256(), 32, None, f"pacer keys 1 {purpose}".encode()).derive(
            self._secret
        )

    def _p256(self, purpose: str) -> ec.EllipticCurvePrivateKey:
        # With 255 bits, the scalar is below the group's order.
        return ec.derive_private_key(int.from_bytes(self._derive(purpose)) // 2 + 1, ec.SECP256R1())
