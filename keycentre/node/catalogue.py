"""What web servers read: each key's certificates, and the token's objects. None of it is secret.

A key stays listed when its lease is over. Otherwise a server with several keys could not reload.
"""

import base64
from collections.abc import Iterator
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ...service.certificates import public_der
from ..messages import Id, Message, Name
from . import abi, files

_CURVES = {"secp256r1": "06082a8648ce3d030107", "secp384r1": "06052b81040022"}  # OIDs, in DER


class Entry(Message):
    name: Name
    version: Id
    store: str
    current: bool
    certificates: str


class Catalogue(Message):
    format: int = files.FORMAT
    entries: list[Entry] = []

    def updated(self, leased: list[Entry]) -> "Catalogue":
        names = {entry.name for entry in leased}
        return Catalogue(entries=[e for e in self.entries if e.name not in names] + leased)

    def publish(self, folder: Path) -> None:
        objects = b"".join(each for entry in self.entries for each in _objects(entry))
        files.replace(folder / abi.OBJECTS, abi.OBJECTS_TITLE + objects, 0o644)
        for entry in self.entries:
            if entry.current:
                text = entry.certificates + _reference(entry)
                files.replace(folder / f"{entry.name}.pem", text.encode(), 0o644)


def _der(tag: int, body: bytes) -> bytes:
    assert len(body) < 128  # the short form of a length
    return bytes([tag, len(body)]) + body


def _reference(entry: Entry) -> str:
    """What OpenSSL's PKCS#11 provider reads in place of a private key."""
    escaped = "".join(f"%{byte:02x}" for byte in bytes.fromhex(entry.version))
    uri = f"pkcs11:token=pacer;id={escaped};type=private"
    body = _der(0x30, _der(0x1A, b"PKCS#11 Provider URI v1.0") + _der(0x0C, uri.encode()))
    label = "PKCS#11 PROVIDER URI"
    return f"-----BEGIN {label}-----\n{base64.encodebytes(body).decode()}-----END {label}-----\n"


def _objects(entry: Entry) -> Iterator[bytes]:
    certificate = x509.load_pem_x509_certificate(entry.certificates.encode())
    key = certificate.public_key()
    about: dict[str, bytes | int]
    if isinstance(key, rsa.RSAPublicKey):
        size, numbers = key.key_size // 8, key.public_numbers()
        exponent = numbers.e.to_bytes((numbers.e.bit_length() + 7) // 8)
        about = {"KEY_TYPE": abi.CKK_RSA, "MODULUS_BITS": key.key_size}
        about |= {"MODULUS": numbers.n.to_bytes(size), "PUBLIC_EXPONENT": exponent}
    else:
        assert isinstance(key, ec.EllipticCurvePublicKey)
        size = 2 * key.key_size // 8
        point = _der(0x04, key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))
        curve = bytes.fromhex(_CURVES[key.curve.name])
        about = {"KEY_TYPE": abi.CKK_EC, "EC_PARAMS": curve, "EC_POINT": point}
    about["PUBLIC_KEY_INFO"] = public_der(key)
    common: dict[str, bytes | bool] = {
        "ID": bytes.fromhex(entry.version),
        "LABEL": entry.name.encode(),
        "SUBJECT": certificate.subject.public_bytes(),
        "TOKEN": True,
        "PRIVATE": False,
        "COPYABLE": False,
    }
    if not entry.current:
        common["SUPERSEDED"] = True
    yield abi.attributes(
        CLASS=abi.CKO_PRIVATE_KEY,
        **common,
        **about,
        SIGN=True,
        DECRYPT=False,
        SENSITIVE=True,
        EXTRACTABLE=False,
        ALWAYS_AUTHENTICATE=False,
        SOCKET=abi.SOCKETS[entry.store].encode(),
        SIGNATURE_BYTES=size,
    )
    yield abi.attributes(CLASS=abi.CKO_PUBLIC_KEY, **common, **about, VERIFY=True)
    der = certificate.public_bytes(Encoding.DER)
    yield abi.attributes(CLASS=abi.CKO_CERTIFICATE, **common, CERTIFICATE_TYPE=0, VALUE=der)
