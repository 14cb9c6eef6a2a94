"""The two configuration files: centre.toml, for a centre or an authority, and node.toml."""

import base64
import pwd
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sql
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding

from ..base import address
from ..base.address import Address
from ..base.tomlfile import Table, quote, read_toml
from ..base.units import SECOND, time_within, whole
from ..service import database
from .names import LAST_PCR, PORT, parse_host, parse_name

FORMAT = 1
# Firmware, option ROMs, boot loader, Secure Boot, and what GRUB and systemd-stub load.
PCRS = [0, 2, 4, 7, 8, 9, 11]
RUNTIME = Path("/run/pacer-keys")
STATE = Path("/var/lib/pacer-keys")


def _decoded(text: str) -> bytes:
    return base64.b64decode("".join(text.split()), validate=True)


@dataclass(frozen=True)
class Card:
    """Where a centre or an authority is, and how to know it. It holds nothing secret."""

    address: str
    certificate: x509.Certificate
    key: Ed25519PublicKey

    def toml(self, title: str) -> str:
        der = self.certificate.public_bytes(Encoding.DER)
        return (
            f"[{title}]\naddress = {quote(self.address)}\n"
            f'key = "{base64.b64encode(self.key.public_bytes_raw()).decode()}"\n'
            f'certificate = """\n{base64.encodebytes(der).decode()}"""\n'
        )

    @classmethod
    def read(cls, parent: Table, title: str) -> "Card | None":
        if title not in parent:
            return None
        table = parent.table(title)
        table.allow(["address", "key", "certificate"])
        host = table.need("address", parse_host, f"keys.example.org:{PORT}")
        key, certificate = (table.get(name, str) or "" for name in ("key", "certificate"))
        try:
            return cls(
                host,
                x509.load_der_x509_certificate(_decoded(certificate)),
                Ed25519PublicKey.from_public_bytes(_decoded(key)),
            )
        except ValueError:
            raise table.error(None, "is damaged; copy it again from `pacer keys card`") from None


@dataclass(frozen=True)
class Home:
    path: Path
    role: str
    address: str
    listen: Address
    master_key: Path
    database: sql.URL
    manufacturers: Path
    lease: int  # seconds
    pcrs: list[int]
    rate: int
    metrics: Address | None
    authority: Card | None
    centre: Card | None


def read_home(path: Path) -> Home:
    table = read_toml(path)
    table.check_format(FORMAT)
    table.allow(["format", *list(Home.__annotations__)[1:]])
    host = table.need("address", parse_host, f"keys.example.org:{PORT}")
    lease = table.get("lease", time_within(3 * SECOND, 86400 * SECOND)) or 300 * SECOND
    return Home(
        path=path,
        role=table.choice("role", "both", ["both", "centre", "authority"]),
        address=host,
        listen=table.get("listen", address.parse_local)
        or address.parse_local(f"0.0.0.0:{address.split(host)[1]}"),
        master_key=table.get("master_key", table.file) or table.file("master.key"),
        database=table.get("database", lambda text: database.locate(text, path.parent))
        or database.locate("centre.db", path.parent),
        manufacturers=table.get("manufacturers", table.file) or table.file("manufacturers.pem"),
        lease=lease // SECOND,
        pcrs=sorted(set(table.each("pcrs", whole(0, LAST_PCR)))) or PCRS,
        rate=table.integer("rate", 20, 1, 1_000_000),
        metrics=table.get("metrics", address.parse_local),
        authority=Card.read(table, "authority"),
        centre=Card.read(table, "centre"),
    )


@dataclass(frozen=True)
class Token:
    module: Path
    label: str
    pin_file: Path


@dataclass(frozen=True)
class Node:
    invitation: str
    centre: Card
    authority: Card
    tpm: str
    ek_chain: Path | None
    state: Path
    runtime: Path
    users: list[int]
    readers: dict[str, list[int]]
    on_change: list[str]
    allow_swap: bool
    provider: str | None
    token: Token | None
    metrics: Address | None


def _parse_user(text: str) -> int:
    try:
        return int(text) if re.fullmatch("[0-9]{1,9}", text) else pwd.getpwnam(text).pw_uid
    except KeyError:
        raise ValueError(f"this host has no user {text!r}; check the name") from None


def _token(table: Table) -> Token:
    table.allow(Token.__annotations__)
    return Token(
        table.need("module", table.file, "/usr/lib/softhsm/libsofthsm2.so"),
        table.need("label", str, "edge"),
        table.need("pin_file", table.file, "token.pin"),
    )


def _readers(table: Table) -> dict[str, list[int]]:
    readers = {}
    for name, entry in table.tables("readers"):
        entry.allow(["users"])
        try:
            readers[parse_name(name)] = entry.each("users", _parse_user)
        except ValueError as error:
            raise entry.error(None, f"is wrong: {error}") from None
    return readers


def read_node(path: Path) -> Node:
    table = read_toml(path)
    table.check_format(FORMAT)
    table.allow(["format", *Node.__annotations__])
    centre = Card.read(table, "centre")
    if not centre or "invitation" not in table:
        raise table.error(None, "lacks [centre] or its invitation; see `pacer keys invite`")
    if "provider" in table and "token" in table:
        raise table.error("provider", "can't be used beside [token]; remove one of the two")
    return Node(
        invitation=table.need("invitation", str.strip, ""),
        centre=centre,
        authority=Card.read(table, "authority") or centre,
        tpm=table.get("tpm", str) or "device:/dev/tpmrm0",
        ek_chain=table.get("ek_chain", table.file),
        state=table.get("state", table.file) or STATE,
        runtime=table.get("runtime", table.file) or RUNTIME,
        users=table.each("users", _parse_user),
        readers=_readers(table),
        on_change=table.get("on_change", shlex.split) or [],
        allow_swap=table.flag("allow_swap"),
        provider=table.get("provider", str),
        token=_token(table.table("token")) if "token" in table else None,
        metrics=table.get("metrics", address.parse_local),
    )
