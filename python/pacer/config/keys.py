"""Keys and their files: one line, with the key's kind, a version, and the key in Base64.

No message quotes a file, since it may hold a secret.
"""

import base64
import os
import re
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from .. import abi
from ..abi import handshake
from ..base import textfile
from ..base.errors import InputError, NotYet

MAX_BYTES = 1 << 16


class Kind(NamedTuple):
    prefix: str
    noun: str
    maker: str


SHARED = Kind("pacer-key-1:", "a shared key", "pacer genkey > FILE")
PRIVATE = Kind("pacer-identity-1:", "a private identity", "pacer genkey --identity > FILE")
PUBLIC = Kind("pacer-public-1:", "a public key", "pacer pubkey < IDENTITY > FILE")
PREFIX = SHARED.prefix
_KEY = re.compile(r"(pacer-(?:key|identity|public)-)(\d+:)([A-Za-z0-9+/]{43}=$)?")


def text_of(key: bytes, kind: Kind) -> str:
    return kind.prefix + base64.b64encode(key).decode()


def generate(kind: Kind = SHARED) -> str:
    """The text of a new key file."""
    return text_of(secrets.token_bytes(abi.KEY_BYTES), kind) + "\n"


def _cure(kind: Kind) -> str:
    return f"copy the key again, or make one with `{kind.maker}`"


def parse_word(word: str, kind: Kind) -> bytes:
    """Raises ValueError."""
    found = _KEY.match(word)
    if found and found[2] != "1:":
        raise ValueError("a key of a later version; upgrade Pacer to use it")
    if not found or not found[3]:
        raise ValueError(f"not a whole key; {_cure(kind)}")
    if not word.startswith(kind.prefix):
        other = next(each for each in (SHARED, PRIVATE, PUBLIC) if word.startswith(each.prefix))
        raise ValueError(
            f"this is {other.noun}, and {kind.noun} belongs here; make one with `{kind.maker}`"
        )
    return base64.b64decode(found[3])


def parse(text: str, origin: object, kind: Kind) -> bytes:
    lines = [line.strip() for line in text.split("\n")]
    found = [(n, line) for n, line in enumerate(lines, 1) if line and not line.startswith("#")]
    if len(found) != 1:
        raise InputError(
            f"{origin}: a key file has one line, and this has {len(found)}; {_cure(kind)}"
        )
    number, line = found[0]
    try:
        # A public key may be followed by its owner's name.
        return parse_word(line.split()[0] if kind is PUBLIC else line, kind)
    except ValueError as error:
        raise InputError(f"{origin}:{number}: {error}") from None


@cache
def _read_pipe(path: Path) -> str:
    """It can be read only once, so a reload finds what it held."""
    return textfile.read_text(path, MAX_BYTES)


def _read_socket(path: Path) -> str:
    """As a key centre's node serves a secret: to whoever connects, while it has a lease."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(2)
        connection.connect(str(path))
        with connection.makefile("rb") as stream:
            if data := stream.read(MAX_BYTES):
                return textfile.decode(data)
    raise NotYet(f"{path}: no key comes from this socket; see `pacer status`")


def load(path: Path, kind: Kind = SHARED) -> bytes:
    if os.path.exists(path) and path.is_fifo():
        return parse(_read_pipe(path), path, kind)
    leased = path.is_socket() if os.path.exists(path) else path.suffix == ".secret"
    return parse(_read_socket(path) if leased else textfile.read_text(path, MAX_BYTES), path, kind)


@dataclass(frozen=True)
class Identity:
    """A private key, and the file that it came from, if any."""

    path: Path | None = field(compare=False)
    secret: bytes = field(repr=False)

    @classmethod
    def load(cls, path: Path) -> "Identity":
        return cls(path, load(path, PRIVATE))

    @classmethod
    def new(cls) -> "Identity":
        return cls(None, secrets.token_bytes(abi.KEY_BYTES))

    @cached_property
    def native(self) -> handshake.Identity:
        return handshake.Identity.of(self.secret)

    @property
    def public(self) -> bytes:
        return bytes(self.native.public_key)


def is_gone(path: Path) -> bool:
    """Whether the file was removed, which is how a client is revoked."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def is_exposed(path: Path) -> bool:
    """Whether every user of the machine may read the file."""
    return path.is_file() and bool(path.stat().st_mode & 0o004)
