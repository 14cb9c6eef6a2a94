"""Writes the link that invites a reader's pacer-client. Documentation/client.md has its format."""

import base64
import hashlib
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from .. import abi
from ..base import address
from ..base.errors import InputError
from .identities import Mix

SUFFIX = ".pacer"
_HOST_MAX = 252


class Tag(IntEnum):
    SERVER_KEY = 1
    IDENTITY = 2
    PRESHARED = 3
    CELL = 4
    EXPIRES = 5
    TCP_PORT = 6
    SITE = 7


@dataclass(frozen=True)
class Link:
    peer: str  # HOST:PORT
    server_key: bytes
    sites: Mapping[str, int]  # the service of each HOST:PORT
    mix: Mix = Mix()
    cell: int = abi.CELL_STOCK
    tcp_port: int | None = None
    expires: float | None = None

    def text(self, identity: bytes | None = None) -> str:
        """With no identity, each reader goes by a key that is drawn for one run."""
        fields = [
            (Tag.SERVER_KEY, self.server_key),
            (Tag.IDENTITY, identity),
            (Tag.PRESHARED, self.mix.path and self.mix.preshared),
            (Tag.CELL, self.cell != abi.CELL_STOCK and self.cell.to_bytes(2)),
            (Tag.EXPIRES, self.expires and math.ceil(self.expires).to_bytes(8)),
            (Tag.TCP_PORT, self.tcp_port and self.tcp_port.to_bytes(2)),
        ]
        for name, service in self.sites.items():
            host, port = address.split(name)
            if len(host) > _HOST_MAX:
                raise InputError(f"{name} is too long for a link; use {_HOST_MAX} letters at most")
            fields.append((Tag.SITE, struct.pack("!BH", service, port) + host.encode()))
        packed = b"".join(bytes([t, len(v)]) + v for t, v in fields if isinstance(v, bytes))
        start = f"pacer://{self.peer}/1/{base64.urlsafe_b64encode(packed).decode().rstrip('=')}/"
        return start + hashlib.sha256(start.encode()).hexdigest()[:8]
