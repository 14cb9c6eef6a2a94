"""The TOML files of a relay and of a client."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from ..base import tomlfile
from ..base.address import Address, parse_local
from ..base.tomlfile import Table
from ..base.units import parse_rate
from ..config import settings
from ..config.keys import Identity
from ..config.settings import Admission, Engine
from ..config.shape import Cover
from . import directory
from .directory import Relay

FORMAT = 1
MAX_HOPS = 8
MBIT = 10**6
_COMMON = ("format", "identity", "directory", "signers", "signatures", "state", "metrics", "engine")


@dataclass(frozen=True)
class Common:
    path: Path
    identity: Identity | None
    directory: Path | str  # a file, or a URL
    signers: frozenset[str]
    signatures: int
    state: Path
    metrics: Address | None
    max_cover: int  # that a neighbour may ask for
    engine: Mapping[str, str]  # checked, and passed on as text


@dataclass(frozen=True)
class Clients:
    """Whom a relay serves as their first, and each one's caps."""

    keys: tuple[Path, ...]
    anyone: bool
    cover: Cover
    max_circuits: int
    max_rate: int
    admission: Mapping[str, str]


@dataclass(frozen=True)
class RelayConfig:
    common: Common
    identity: Identity
    me: Relay
    tunnel_at: Address | None
    unshaped_at: Address | None
    cover: Cover
    clients: Clients
    max_hops: int
    max_circuits: int
    show_circuits: bool


@dataclass(frozen=True)
class ClientConfig:
    common: Common
    proxy: Address
    hops: int
    first: tuple[str, ...]
    unshaped: bool
    confirm: bool
    spares: int


def _passed_on(table: Table, kind: Any) -> dict[str, str]:
    checked = vars(settings.from_table(table, kind))
    return {
        key: str(value.absolute()) if isinstance(value, Path) else table.need(key, str, "")
        for key, value in checked.items()
        if value is not None
    }


def _open(path: Path, *own_keys: str) -> tuple[Table, Common]:
    top = tomlfile.read_toml(path, 4096)
    top.check_format(FORMAT)
    top.allow((*_COMMON, "max_cover", *own_keys))
    top.table("engine").allow(settings.names(Engine))

    def parse_source(text: str) -> Path | str:
        return text if re.match(r"https?://", text, re.IGNORECASE) else top.file(text)

    source = top.need("directory", parse_source, "directory.toml")
    if not (signers := frozenset(top.each("signers", directory.parse_signer))):
        raise top.error(None, f'trusts no directory; add signers = ["{directory.SIGNER}..."]')
    identity = top.get("identity", top.file)
    home = Path(os.environ.get("STATE_DIRECTORY") or path.parent)  # systemd sets it
    return top, Common(
        path,
        Identity.load(identity.absolute()) if identity else None,
        source,
        signers,
        top.integer("signatures", 1, 1, len(signers)),
        top.get("state", top.file) or home / f"{path.stem}.state",
        top.get("metrics", parse_local),
        top.get("max_cover", parse_rate) or 100 * MBIT,
        _passed_on(top.table("engine"), Engine),
    )


def _cover(table: Table, stock: int) -> Cover:
    down = table.get("cover", parse_rate) or stock
    return Cover(down, table.get("cover_up", parse_rate) or max(down // 5, min(down, MBIT // 10)))


def _clients(table: Table) -> Clients:
    caps = ("max_circuits", "max_rate", *settings.names(Admission))
    table.allow(("keys", "anyone", "cover", "cover_up", *caps))
    sources, cover = tuple(table.each("keys", table.file)), _cover(table, 5 * MBIT)
    if list(table) and not sources and not table.flag("anyone"):
        raise table.error(None, 'lets nobody in; add keys = "clients", or anyone = true')
    return Clients(
        sources,
        table.flag("anyone"),
        cover,
        table.integer("max_circuits", 128, 1, 4096),
        table.get("max_rate", parse_rate) or cover.down + cover.up,
        _passed_on(table, Admission),
    )


def load_relay(path: Path) -> RelayConfig:
    caps = ("max_hops", "max_circuits", "show_circuits", "clients")
    top, common = _open(path, "name", "listen", "cover", "cover_up", *caps, *directory.OWN_KEYS)
    if not common.identity:
        raise top.error(
            None, "lacks identity; make one with `pacer genkey --identity`, and name it"
        )
    name = top.need("name", directory.parse_name, "ash")
    cover, clients = _cover(top, 10 * MBIT), _clients(top.table("clients"))
    entry = bool(clients.keys or clients.anyone)
    me = directory.read_relay(top, name, common.identity.public, entry, cover.down)
    ip = top.get("listen", lambda text: ip_address(text.strip()))
    tunnel, unshaped = (at and at._replace(ip=ip or at.ip) for at in (me.tunnel, me.unshaped))
    return RelayConfig(
        common,
        common.identity,
        me,
        tunnel,
        unshaped,
        cover,
        clients,
        top.integer("max_hops", 5, 2, MAX_HOPS),
        top.integer("max_circuits", 2048, 1, 65536),
        top.flag("show_circuits"),
    )


def load_client(path: Path) -> ClientConfig:
    top, common = _open(path, "proxy", "hops", "first", "unshaped", "confirm", "spares")
    return ClientConfig(
        common,
        top.get("proxy", parse_local) or parse_local("127.0.0.1:1080"),
        top.integer("hops", 3, 2, MAX_HOPS),
        tuple(top.each("first", directory.parse_name)),
        top.flag("unshaped"),
        top.flag("confirm"),
        top.integer("spares", 4, 1, 32),
    )
