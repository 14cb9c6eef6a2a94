"""The directory: a TOML list of relays that expires, with a line for each signature after it."""

import base64
import re
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import tomlkit
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ..base import tomlfile
from ..base.address import Address, split
from ..base.errors import InputError
from ..base.tomlfile import Table
from ..base.units import parse_rate, whole
from ..config import keys, roster
from . import policy
from .wire import Order

FORMAT = 1
MAX_BYTES = 4 << 20
MAX_RELAYS = 256
SIGNER = "pacer-signer-1:"
OWN_KEYS = ("operator", "tunnel", "unshaped", "bandwidth", "links", "exit")  # also in its own file
_CONTEXT = b"pacer relay 1 directory\n"
_SIGNED = "# signed "


@dataclass(frozen=True)
class Relay:
    name: str
    key: bytes
    operator: str
    tunnel: Address | None  # UDP
    unshaped: Address | None  # TCP
    bandwidth: int
    entry: bool  # it takes clients
    links: tuple[str, ...] | None  # the relays that it leads on to; None for all
    exit: tuple[policy.Rule, ...]

    def link_to(self, other: "Relay") -> Order | None:
        listed = self.links is None or other.name in self.links
        if self.operator == other.operator or not listed:
            return None
        if self.tunnel and other.tunnel:
            return Order.SHAPED
        return Order.UNSHAPED if other.unshaped else None

    def table(self) -> dict[str, Any]:
        values = {
            "key": keys.text_of(self.key, keys.PUBLIC),
            "operator": self.operator,
            "tunnel": self.tunnel and str(self.tunnel),
            "unshaped": self.unshaped and str(self.unshaped),
            "bandwidth": f"{self.bandwidth / 1000:.3f}".rstrip("0").rstrip(".") + "kbit",
            "entry": self.entry,
            "links": self.links,
            "exit": [str(rule) for rule in self.exit],
        }
        return {key: value for key, value in values.items() if value is not None}


@dataclass(frozen=True)
class Directory:
    serial: int
    expires: int  # seconds from 1970
    relays: Mapping[bytes, Relay]  # by key

    def has_expired(self) -> bool:
        return self.expires <= time.time()


def parse_name(text: str) -> str:
    return roster.parse_name(text.strip()).lower()


def _parse_address(text: str) -> Address:
    host, port = split(text)
    with suppress(ValueError):
        if port and "%" not in host and not (ip := ip_address(host)).is_unspecified:
            return Address(ip, port)
    raise ValueError(f"{text!r} can't be called; give an IP address and a port, as 192.0.2.1:4600")


def read_relay(table: Table, name: str, key: bytes, entry: bool, bandwidth: int) -> Relay:
    """Reads OWN_KEYS."""
    tunnel, unshaped = (table.get(kind, _parse_address) for kind in ("tunnel", "unshaped"))
    if not tunnel and not unshaped:
        raise table.error(None, 'has no address; add a line such as tunnel = "192.0.2.1:4600"')
    rules = tuple(table.each("exit", policy.parse_rule))
    if len(rules) > policy.MAX_RULES:
        raise table.error("exit", f"is past the limit of {policy.MAX_RULES} rules; join some")
    operator = table.need("operator", parse_name, "example.org")
    links = tuple(table.each("links", parse_name)) if "links" in table else None
    bandwidth = table.get("bandwidth", parse_rate) or bandwidth
    return Relay(name, key, operator, tunnel, unshaped, bandwidth, entry, links, rules)


def read_relays(tops: Iterable[Table]) -> dict[bytes, Relay]:
    relays: dict[bytes, Relay] = {}
    for spelled, table in (each for top in tops for each in top.tables("relay")):
        table.allow(("key", "entry", *OWN_KEYS))
        try:
            name = parse_name(spelled)
        except ValueError as error:
            raise table.error(None, str(error)) from None
        key = table.need("key", lambda text: keys.parse_word(text, keys.PUBLIC), keys.PUBLIC.prefix)
        for other in relays.values():
            if other.key == key or other.name.replace("-", "_") == name.replace("-", "_"):
                raise table.error(None, f"has the name or the key of {other.name}; list it once")
        if len(relays) == MAX_RELAYS:
            raise table.error(None, f"is past the limit of {MAX_RELAYS} relays; list fewer")
        bandwidth = table.need("bandwidth", parse_rate, "20mbit")
        relays[key] = read_relay(table, name, key, table.flag("entry"), bandwidth)
    return relays


def describe(relays: Iterable[Relay], **top: int) -> str:
    tables = {relay.name: relay.table() for relay in relays}
    return tomlkit.dumps({"format": FORMAT, **top, "relay": tables})


def _signing_key(identity: keys.Identity) -> Ed25519PrivateKey:
    seed = HKDF(hashes.SHA256(), 32, None, _CONTEXT).derive(identity.secret)
    return Ed25519PrivateKey.from_private_bytes(seed)


def signer_of(identity: keys.Identity) -> str:
    form = serialization.Encoding.Raw, serialization.PublicFormat.Raw
    public = _signing_key(identity).public_key().public_bytes(*form)
    return SIGNER + base64.b64encode(public).decode()


def parse_signer(text: str) -> str:
    """Never quotes it, since a private key may have been pasted by mistake."""
    if not re.fullmatch(SIGNER + r"[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=", text.strip()):
        raise ValueError("it is no signer's public key; `pacer relay signer` prints one")
    return text.strip()


def _split(text: str) -> tuple[str, dict[str, str]]:
    """The signed text, which spaces at a line's ends don't change, and signatures by signer."""
    lines = [line.strip() for line in text.split("\n")]
    marks = (
        line.removeprefix(_SIGNED).partition(" ") for line in lines if line.startswith(_SIGNED)
    )
    body = "".join(f"{line}\n" for line in lines if line and not line.startswith(_SIGNED))
    return body, {signer: signature for signer, _, signature in marks}


def sign(text: str, identity: keys.Identity) -> str:
    body, signatures = _split(text)
    signature = _signing_key(identity).sign(_CONTEXT + body.encode())
    signatures[signer_of(identity)] = base64.b64encode(signature).decode()
    marks = "".join(f"{_SIGNED}{signer} {mark}\n" for signer, mark in signatures.items())
    return body.replace("\n[", "\n\n[") + "\n" + marks


def signed_by(text: str, signers: Collection[str] | None = None) -> list[str]:
    """Those of the signers, or of all that it names, whose signatures are right."""
    body, signatures = _split(text)
    found = []
    for signer in list(signatures)[:MAX_RELAYS] if signers is None else signers:
        with suppress(InvalidSignature, KeyError, ValueError):
            key = Ed25519PublicKey.from_public_bytes(
                base64.b64decode(parse_signer(signer)[len(SIGNER) :])
            )
            key.verify(base64.b64decode(signatures[signer]), _CONTEXT + body.encode())
            found.append(signer)
    return found


def parse(text: str, origin: object) -> Directory:
    """Checks no signature."""
    top = tomlfile.parse_toml(_split(text)[0], Path(str(origin)))
    top.check_format(FORMAT)
    top.allow(("format", "serial", "expires", "relay"))
    serial, expires = (top.need(key, whole(1, 1 << 37), "1") for key in ("serial", "expires"))
    return Directory(serial, expires, read_relays([top]))


def verify(
    text: str, origin: object, signers: Collection[str], needed: int, seen: int
) -> Directory:
    """`seen` is the highest serial number that was ever accepted."""
    cure = "get the current one from the network's operator"
    if (count := len(signed_by(text, signers))) < needed:
        raise InputError(
            f"{origin}: {count} of your signers signed this directory, and {needed} must. It was "
            f"changed, or lacks a signature; {cure}"
        )
    directory = parse(text, origin)
    if directory.serial < seen:
        raise InputError(
            f"{origin}: this directory is number {directory.serial}, older than {seen}, which was "
            f"in use before; {cure}"
        )
    if directory.has_expired():
        when = roster.format_date(directory.expires)
        raise InputError(f"{origin}: this directory expired at {when}; check the clock, or {cure}")
    return directory
