"""The store's CA and secret, and the certificates that go with one name."""

import secrets
import shutil
import tempfile
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from ..base import textfile
from ..base.errors import InputError
from ..config import keys
from ..service import certificates

_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # none looks like another


class Bundle(NamedTuple):
    """The visitor's certificate and key. It is shown once, and never stored."""

    pkcs12: bytes
    password: str


class Issued(NamedTuple):
    subject: str
    client: str  # her certificate, in PEM
    server: str  # the tenant's certificate and key
    bundle: Bundle


def new_code(groups: int) -> str:
    """For people to type: 19.8 bits in each group of four."""
    return "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(groups))


def _create(state: Path, domain: str) -> None:
    """All three files or none, even if two stores start at once."""
    no_address = [x509.IPAddress(ip_network(each)) for each in ("0.0.0.0/0", "::/0")]
    constraints = x509.NameConstraints([x509.DNSName(domain)], no_address)
    try:
        state.mkdir(0o700, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=state))
    except OSError as error:
        raise InputError(f"{state}: {error.strerror}; set state to a folder to write in") from None
    # Some systems trust an imported root for mail and programs too, which no host name limits.
    title = f"Pseudonyms of {domain}"
    pair = certificates.new_authority(title, 7305, constraints, only=certificates.SERVER)
    pair.write(draft / "ca.pem", draft / "ca-key.pem")
    textfile.write_text(draft / "secret.key", keys.generate(), 0o600)
    try:
        draft.rename(state / "authority")
    except OSError:
        shutil.rmtree(draft)


class Authority:
    def __init__(self, state: Path, domain: str) -> None:
        self.folder, self._domain = state / "authority", domain
        if not self.folder.exists():
            _create(state, domain)
        self.pair = certificates.read_pair(self.folder / "ca.pem", self.folder / "ca-key.pem")
        self.secret = keys.load(self.folder / "secret.key")
        constraints = self.pair.certificate.extensions.get_extension_for_class(x509.NameConstraints)
        if constraints.value.permitted_subtrees != [x509.DNSName(domain)]:
            raise InputError(f"{self.folder}: is for another domain than {domain}; change state")

    def fingerprint(self) -> str:
        return self.pair.certificate.fingerprint(hashes.SHA256()).hex(" ").upper()

    def issue(self, label: str, days: int) -> Issued:
        """The client's certificate signs itself, and is all that the tenant trusts for the name.

        The tenant asks for it by its subject, so a browser offers no other, nor an older one.
        """
        server = certificates.issue(self.pair, [f"{label}.{self._domain}"], days)
        subject = f"{label[:8]}-{secrets.token_hex(8)}.pseudonym"
        client = certificates.issue(None, [subject], days, certificates.CLIENT)
        password = new_code(4)
        # Older Apple and Android devices read no newer scheme.
        encryption = (
            serialization.PrivateFormat.PKCS12.encryption_builder()
            .kdf_rounds(2048)
            .key_cert_algorithm(pkcs12.PBES.PBESv1SHA1And3KeyTripleDESCBC)
            .hmac_hash(hashes.SHA1())
            .build(password.encode())
        )
        file = pkcs12.serialize_key_and_certificates(
            subject.encode(), client.key, client.certificate, None, encryption
        )
        return Issued(
            subject,
            certificates.pem(client.certificate),
            certificates.pem(server.certificate) + certificates.key_pem(server.key),
            Bundle(file, password),
        )
