"""The configuration files of the store, a gate and an agent."""

import re
import ssl
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import NamedTuple

from ..base import address, tomlfile
from ..base.address import Address, parse_local, parse_remote
from ..base.tomlfile import Table
from ..base.units import whole
from ..config import keys
from . import forwarding, names
from .sites import parse_host

FORMAT = 1
_MAX_DOMAIN = 253 - names.LABEL_LENGTH - 1


class Origin(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"https://{self.host}" + (f":{self.port}" if self.port != 443 else "")


@dataclass(frozen=True)
class Tenant:
    number: int
    names: tuple[str, ...]
    agent: Address
    key: bytes
    trusts: frozenset[str]


@dataclass(frozen=True)
class Store:
    path: Path
    domain: str
    port: int
    url: Origin
    listen: Address
    tls: tuple[Path, Path] | None
    state: Path
    database: str
    gate_key: bytes
    registrations_per_hour: int
    metrics: Address | None
    tenants: dict[int, Tenant]
    sites: dict[str, Tenant]  # by each of their names
    gate_addresses: list[IPv4Address | IPv6Address]
    store_addresses: list[IPv4Address | IPv6Address]
    name_servers: list[str]


@dataclass(frozen=True)
class Caller:
    """How a gate or an agent reaches the store."""

    store: Origin
    address: Address | None
    ca: Path | None
    key: bytes


@dataclass(frozen=True)
class Gate:
    caller: Caller
    listen: list[Address]
    hand_off: bool
    metrics: Address | None


@dataclass(frozen=True)
class Agent:
    caller: Caller
    listen: Address
    to: Address
    to_tls: bool
    to_ca: Path | None
    embeds: list[str]
    names_loaded: int
    connections: int
    metrics: Address | None


def _parse_origin(text: str) -> Origin:
    if not (match := re.fullmatch(r"(?i)(?:https://)?([^/]+)/?", text.strip())):
        raise ValueError(f"{text!r} is not the store's address; write as https://pop.example")
    host, port = address.split(match[1], 443)
    return Origin(parse_host(host), port)


def _parse_domain(text: str) -> str:
    if len(domain := parse_host(text)) > _MAX_DOMAIN:
        raise ValueError(f"it leaves no room for a pseudonym; use {_MAX_DOMAIN} letters at most")
    return domain


def _parse_ip(text: str) -> IPv4Address | IPv6Address:
    if "%" in text:  # Python takes any text for a scope
        raise ValueError(f"{text!r} has a scope; give a public address")
    return ip_address(text.strip())


def _with_ports(agent: Address) -> Address:
    if agent.port > (highest := 65536 - forwarding.TENANT_PORTS):
        raise ValueError(f"an agent also uses the ports above its own; choose one up to {highest}")
    return agent


def _parse_embed(text: str) -> str:
    if (text := text.strip()) == "*":
        return text
    return "*." * text.startswith("*.") + parse_host(text.removeprefix("*."))


def _read(path: Path, *allowed: str) -> Table:
    top = tomlfile.read_toml(path)
    top.check_format(FORMAT)
    top.allow(["format", "metrics", "listen", *allowed])
    return top


def _ca(top: Table, key: str) -> Path | None:
    if path := top.get(key, top.file):
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            cause = "has no certificate in PEM" if isinstance(error, ssl.SSLError) else "won't open"
            raise top.error(key, f"names {path}, which {cause}; check the file") from None
    return path


def _tenants(top: Table, gate_key: bytes) -> tuple[dict[int, Tenant], dict[str, Tenant]]:
    tenants: dict[int, Tenant] = {}
    sites: dict[str, Tenant] = {}
    tables: list[tuple[Table, Tenant]] = []
    taken = {gate_key}
    for spelled, table in top.tables("tenant"):
        table.allow(["names", "agent", "key", "trusts"])
        try:
            number = whole(0, names.MAX_TENANT)(spelled)
        except ValueError:
            raise table.error(None, "needs a number for its name, as in [tenant.1]") from None
        tenant = Tenant(
            number,
            tuple(dict.fromkeys(table.each("names", parse_host))),
            table.need("agent", lambda text: _with_ports(parse_remote(text)), "10.0.0.7:4600"),
            keys.load(table.need("key", table.file, "shop.key")),
            frozenset(table.each("trusts", parse_host)),
        )
        if number in tenants:
            raise table.error(None, "has another tenant's number; give each its own")
        if not tenant.names:
            raise table.error(None, 'lacks names; add a line such as names = ["shop.example"]')
        if shared := sites.keys() & tenant.names:
            raise table.error("names", f"has {min(shared)}, as another tenant does; remove one")
        if tenant.key in taken:
            raise table.error("key", "is also used elsewhere; make another with `pacer genkey`")
        taken.add(tenant.key)
        tenants[number] = tenant
        sites |= dict.fromkeys(tenant.names, tenant)
        tables.append((table, tenant))
    for table, tenant in tables:
        if unknown := tenant.trusts - sites.keys():
            raise table.error("trusts", f"has {min(unknown)}, which is no tenant's name; remove it")
    return tenants, sites


def load_store(path: Path) -> Store:
    top = _read(
        path,
        *("domain", "port", "url", "certificate", "certificate_key", "state", "database"),
        *("gate_key", "registrations_per_hour", "dns", "tenant"),
    )
    domain = top.need("domain", _parse_domain, "pop.example")
    listen = top.need("listen", parse_local, "192.0.2.10:443")
    url = top.get("url", _parse_origin) or Origin(domain, listen.port)
    tls = None
    if "certificate" in top or "certificate_key" in top:
        certificate = top.need("certificate", top.file, "store.pem")
        tls = certificate, top.need("certificate_key", top.file, "store-key.pem")
    elif not f".{url.host}".endswith(f".{domain}"):
        raise top.error("url", f"is outside {domain}; add certificate and certificate_key for it")
    gate_key = keys.load(top.need("gate_key", top.file, "gate.key"))
    state = top.get("state", top.file) or top.file("state")
    dns = top.table("dns")
    dns.allow(["gates", "store", "servers"])
    return Store(
        path,
        domain,
        top.integer("port", 443, 1, 65535),
        url,
        listen,
        tls,
        state,
        top.get("database", str) or str(state.absolute() / "store.db"),
        gate_key,
        top.integer("registrations_per_hour", 20, 1, 10**9),
        top.get("metrics", parse_local),
        *_tenants(top, gate_key),
        dns.each("gates", _parse_ip),
        dns.each("store", _parse_ip),
        dns.each("servers", parse_host),
    )


_CALLER = ("store", "store_address", "store_ca", "key")


def _caller(top: Table, example_key: str) -> Caller:
    return Caller(
        top.need("store", _parse_origin, "https://pop.example"),
        top.get("store_address", parse_remote),
        _ca(top, "store_ca"),
        keys.load(top.need("key", top.file, example_key)),
    )


def load_gate(path: Path) -> Gate:
    top = _read(path, *_CALLER, "hand_off")
    listen = top.each("listen", parse_local) or [top.need("listen", parse_local, "192.0.2.1:443")]
    hand_off = "hand_off" not in top or top.flag("hand_off")
    return Gate(_caller(top, "gate.key"), listen, hand_off, top.get("metrics", parse_local))


def load_agent(path: Path) -> Agent:
    top = _read(path, *_CALLER, "to", "to_tls", "to_ca", "embeds", "names_loaded", "connections")
    if "to_ca" in top and not top.flag("to_tls"):
        raise top.error("to_ca", "has no use without TLS; add to_tls = true")
    return Agent(
        _caller(top, "shop.key"),
        top.need("listen", lambda text: _with_ports(parse_local(text)), "10.0.0.7:4600"),
        top.need("to", parse_remote, "127.0.0.1:8080"),
        top.flag("to_tls"),
        _ca(top, "to_ca"),
        top.each("embeds", _parse_embed),
        top.integer("names_loaded", 12_000, 1, 10**7),
        top.integer("connections", 2000, 1, 10**6),
        top.get("metrics", parse_local),
    )
