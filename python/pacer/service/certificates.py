"""Makes, reads and writes X.509 certificates and their keys."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ..base import textfile
from ..base.errors import InputError

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
MAX_FILE = 1 << 20
SKEW = timedelta(hours=1)  # certificates begin this early, for clocks that are behind


class Pair(NamedTuple):
    certificate: x509.Certificate
    key: PrivateKey

    def write(self, certificate: Path, key: Path) -> None:
        textfile.write_text(key, key_pem(self.key), 0o600)
        textfile.write_text(certificate, pem(self.certificate))


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _sign(
    name: str,
    key: PrivateKey,
    issuer: Pair | None,
    days: float,
    extensions: Sequence[tuple[x509.ExtensionType, bool]],
) -> Pair:
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:64])])
    signer, now = issuer.key if issuer else key, datetime.now(UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - SKEW)
        .not_valid_after(now + timedelta(days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
    )
    for extension, critical in extensions:
        builder = builder.add_extension(extension, critical)
    return Pair(builder.sign(signer, hashes.SHA256()), key)


def _usage(ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(not ca, False, False, False, False, ca, ca, False, False)


def new_authority(
    name: str,
    days: float = 3650,
    constraints: x509.NameConstraints | None = None,
    key: PrivateKey | None = None,
    only: x509.ObjectIdentifier | None = None,
) -> Pair:
    """A self-signed CA that signs only end certificates, and if given, for `only` one usage."""
    extensions = [x509.BasicConstraints(True, 0), _usage(ca=True), constraints]
    critical = [(each, True) for each in extensions if each]
    usage = [(x509.ExtendedKeyUsage([only]), False)] if only else []
    return _sign(name, key or new_key(), None, days, [*critical, *usage])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def issue(
    issuer: Pair | None,
    hosts: Sequence[str],
    days: float = 365,
    usage: x509.ObjectIdentifier = SERVER,
    key: PrivateKey | None = None,
) -> Pair:
    """A certificate for names and addresses, the first of which is its subject.

    With no issuer it is self-signed, and with no key it gets a new one.
    """
    extensions = [
        (x509.BasicConstraints(False, None), True),
        (_usage(ca=False), True),
        (x509.ExtendedKeyUsage([usage]), False),
        (x509.SubjectAlternativeName(map(_general_name, hosts)), False),
    ]
    return _sign(hosts[0], key or new_key(), issuer, days, extensions)


def pem(*certificates: x509.Certificate) -> str:
    return "".join(each.public_bytes(serialization.Encoding.PEM).decode() for each in certificates)


def key_pem(key: PrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def public_der(key: PublicKeyTypes) -> bytes:
    return key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def fingerprint(key: PublicKeyTypes) -> str:
    return hashlib.sha256(public_der(key)).hexdigest()


def read_chain(path: Path) -> list[x509.Certificate]:
    """One or more certificates in PEM."""
    try:
        return x509.load_pem_x509_certificates(textfile.read_text(path, MAX_FILE).encode())
    except ValueError:
        cure = "it should have a line -----BEGIN CERTIFICATE-----"
        raise InputError(f"{path}: not a whole certificate in PEM; {cure}") from None


def read_key(path: Path) -> PrivateKey:
    """Messages never quote the file."""
    try:
        key = serialization.load_pem_private_key(textfile.read_text(path, MAX_FILE).encode(), None)
    except TypeError:
        raise InputError(f"{path}: has a passphrase; remove it with `openssl pkey`") from None
    except (ValueError, UnsupportedAlgorithm):
        cure = "it should have a line such as -----BEGIN PRIVATE KEY-----"
        raise InputError(f"{path}: not a whole private key in PEM; {cure}") from None
    if not isinstance(key, PrivateKey):
        raise InputError(f"{path}: this kind of key is not supported; use RSA or ECDSA")
    return key


def read_pair(certificate: Path, key: Path) -> Pair:
    pair = Pair(read_chain(certificate)[0], read_key(key))
    if pair.certificate.public_key() != pair.key.public_key():
        raise InputError(f"{certificate}: its first certificate is not for the key in {key}")
    return pair
