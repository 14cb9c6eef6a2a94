"""The border's TOML file. Reading it names every mistake, and not only the first."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from ipaddress import (
    IPv4Address,
    IPv4Network,
    IPv6Address,
    IPv6Network,
    collapse_addresses,
    ip_address,
    ip_network,
)
from pathlib import Path
from typing import Any, TypeVar

from ..base.address import Address, parse_local, parse_name, split
from ..base.errors import InputError
from ..base.tomlfile import Table, read_toml
from ..base.units import MS, SECOND, format_time, time_within
from ..runtime import keynode
from . import abi
from .layout import CLIENT_BITS_MAX, SHORTEST_PREFIX, Layout

T = TypeVar("T")
Network = IPv4Network | IPv6Network

FORMAT = 1
MISTAKES_SHOWN = 20
POLICIES = ("tcp", "unmapped", "ipv6")
# No border lies between a client and these.
NEVER_BEYOND = tuple(
    map(ip_network, ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "fe80::/10"))
) + (IPv6Network("ff00::/8"), IPv6Network("::/127"))


@dataclass(frozen=True)
class Server:
    title: str
    pairs: tuple[tuple[IPv4Address, IPv6Address], ...] = ()
    name: str | None = None
    hold: int = 0


@dataclass(frozen=True)
class Config:
    """Times are in nanoseconds."""

    prefix: IPv6Network
    clients: tuple[IPv4Network, ...]
    inside: tuple[str, ...]
    outside: tuple[str, ...]
    secret: Path
    state: Path | None = None
    rotation: int = 5 * SECOND
    nat64: IPv6Network | None = None
    local: tuple[Network, ...] = ()
    resolver: Address | None = None
    metrics: Address | None = None
    passes: frozenset[str] = frozenset()
    servers: tuple[Server, ...] = field(default=(), repr=False)

    @property
    def layout(self) -> Layout:
        return Layout.of(self.prefix.prefixlen, sum(net.num_addresses for net in self.clients))

    @property
    def near(self) -> tuple[Network, ...]:
        """Destinations that are not beyond the border."""
        return (*NEVER_BEYOND, *self.clients, *self.local)

    def may_serve(self, address: IPv4Address | IPv6Address) -> bool:
        mapped = isinstance(address, IPv6Address) and address.ipv4_mapped
        return not mapped and not any(address in net for net in (*self.near, self.prefix))


def _parser(kind: Callable[[str], T], what: str, example: str) -> Callable[[str], T]:
    def parse(text: str) -> T:
        try:
            return kind(text.strip())
        except ValueError as error:
            if "host bits" in str(error):
                meant = ip_network(text.strip(), strict=False)
                raise ValueError(f"{text!r} does not start a network; write {meant}") from None
            raise ValueError(f"{text!r} is not {what}; write as {example}") from None

    return parse


_four = _parser(IPv4Address, "an IPv4 address", "192.0.2.53")
_six = _parser(IPv6Address, "an IPv6 address", "2001:db8::53")
_network4 = _parser(IPv4Network, "an IPv4 network", "10.1.0.0/16")
_network6 = _parser(IPv6Network, "an IPv6 prefix", "2001:db8:b0::/64")
_network = _parser(ip_network, "a network", "10.2.0.0/16 or 2001:db8:1::/48")


def _prefix(text: str) -> IPv6Network:
    prefix = _network6(text)
    if prefix.prefixlen > 64:
        raise ValueError(f"{text!r} has too little room; give a /64, or a shorter prefix")
    if prefix[0] not in IPv6Network("2000::/3") and prefix[0] not in IPv6Network("fc00::/7"):
        raise ValueError(f"{text!r} can't be routed; give a prefix that is routed to this machine")
    return IPv6Network((prefix[0], max(prefix.prefixlen, SHORTEST_PREFIX)))


def _nat64(text: str) -> IPv6Network:
    prefix = _network6(text)
    if prefix.prefixlen not in (32, 40, 48, 56, 64, 96) or prefix[0].packed[8]:
        cure = "give a /32, /40, /48, /56, /64 or /96 whose bits 64 to 71 are 0, as 64:ff9b::/96"
        raise ValueError(f"{text!r} is no NAT64 prefix; {cure}")
    return prefix


def _interface(text: str) -> str:
    if not re.fullmatch(r"[!-.0-9;-~]{1,15}", text.strip()):
        raise ValueError(f"{text!r} is not an interface's name; `ip link` lists them")
    return text.strip()


def _host(text: str) -> str:
    host = split(parse_name(text))[0]
    if ":" in text or re.fullmatch(r"[0-9.]+", host):
        raise ValueError(f"{text!r} is not a plain name; write as dns.example.org, or use ipv4")
    if not all(0 < len(label) < 64 for label in host.split(".")):
        raise ValueError(f"{text!r} is not a host name; write as dns.example.org")
    return host


def _resolver(text: str) -> Address:
    host, port = (text, 53) if text.count(":") > 1 and "[" not in text else split(text, 53)
    return Address(_parser(ip_address, "an IP address", "192.0.2.53")(host), port)


def _rotation(text: str) -> int:
    return time_within(2 * SECOND, 3600 * SECOND)(text) // MS * MS


def _passes(text: str) -> bool:
    if text.strip().lower() not in ("pass", "drop"):
        raise ValueError(f'{text!r} is no policy; write "pass" or "drop"')
    return text.strip().lower() == "pass"


def _some(table: Table, key: str, parse: Callable[[str], T], example: str) -> tuple[T, ...]:
    if not (values := table.each(key, parse)):
        raise table.error(None, f'lacks {key}; add a line such as {key} = ["{example}"]')
    return tuple(dict.fromkeys(values))


def _clients(top: Table) -> tuple[IPv4Network, ...]:
    """In one order, so that all borders number them alike."""
    networks = tuple(collapse_addresses(_some(top, "clients", _network4, "10.1.0.0/16")))
    if len(networks) > abi.NETWORKS:
        raise top.error("clients", f"has over {abi.NETWORKS} networks; join some into wider ones")
    if sum(net.num_addresses for net in networks) > 1 << CLIENT_BITS_MAX:
        raise top.error("clients", "has more addresses than a /4; list only the networks in use")
    return networks


def _server(title: str, table: Table) -> Server:
    table.allow(("ipv4", "ipv6", "name", "hold"))
    hold = table.get("hold", time_within(10 * MS, 3600 * SECOND)) or 0
    if name := table.get("name", _host):
        if "ipv4" in table or "ipv6" in table:
            raise table.error("name", "is given with addresses; keep the name or the addresses")
        return Server(title, name=name, hold=hold)
    fours, sixes = _some(table, "ipv4", _four, "192.0.2.53"), table.each("ipv6", _six)
    if len(sixes) not in (1, len(fours)):
        cure = 'give one for each IPv4 address, or one for all, as in ipv6 = "2001:db8::53"'
        raise table.error("ipv6", f"has {len(sixes)} addresses; {cure}")
    pairs = tuple((four, sixes[n % len(sixes)]) for n, four in enumerate(fours))
    return Server(title, pairs, hold=hold)


def _conflicts(top: Table, config: Config, tables: dict[str, Table]) -> Iterator[InputError]:
    if both := set(config.inside) & set(config.outside):
        yield top.error("outside", f"has {min(both)}, which is inside too; remove one of the two")
    if config.nat64 and config.nat64.overlaps(config.prefix):
        yield top.error("nat64", "overlaps prefix; give the border a prefix of its own")
    if config.state and keynode.is_secret(config.secret):
        yield top.error("state", "would outlast the key centre's lease; remove this line")
    if config.state and config.state.resolve() in (config.secret.resolve(), top.path.resolve()):
        yield top.error("state", "would overwrite a file that the border reads; name another")
    if not config.servers and not config.nat64:
        yield top.error(None, "hides nothing; add a table [servers.NAME], or nat64")
    owners: dict[IPv4Address, str] = {}
    sharing: dict[IPv6Address, int] = {}
    for server in config.servers:
        error = tables[server.title].error
        if server.hold > config.rotation:
            yield error("hold", f"outlasts a key; choose at most {format_time(config.rotation)}")
        for four, six in server.pairs:
            sharing[six] = sharing.get(six, 0) + 1
            for key, address in (("ipv4", four), ("ipv6", six)):
                if not config.may_serve(address):
                    yield error(key, f"{address} is not beyond the border; give the server's own")
            if owners.setdefault(four, server.title) != server.title:
                yield error("ipv4", f"{four} is also {owners[four]}'s; remove one of the two")
            if sharing[six] == abi.ALIASES + 1:
                yield error("ipv6", f"{six} stands for over {abi.ALIASES} addresses; remove some")
    if len(owners) > abi.SERVERS:
        yield top.error("servers", f"has over {abi.SERVERS:,} addresses; use nat64 for so many")


def load(path: Path) -> Config:
    top = read_toml(path)
    top.check_format(FORMAT)
    mistakes: list[str] = []

    def note(error: InputError) -> None:
        mistakes.append(str(error))
        if len(mistakes) == MISTAKES_SHOWN:
            raise InputError("\n".join([*mistakes, f"{path}: there may be more; mend these first"]))

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if len(mistakes) == MISTAKES_SHOWN:
                raise
            note(error)

    readers: dict[str, Callable[[str], Any]] = {
        "prefix": lambda key: top.need(key, _prefix, "2001:db8:b0::/64"),
        "clients": lambda _: _clients(top),
        "inside": lambda key: _some(top, key, _interface, "lan0"),
        "outside": lambda key: _some(top, key, _interface, "wan0"),
        "secret": lambda key: top.need(key, top.file, "border.key"),
        "state": lambda key: top.get(key, top.file),
        "rotation": lambda key: top.get(key, _rotation) or Config.rotation,
        "nat64": lambda key: top.get(key, _nat64),
        "local": lambda key: tuple(top.each(key, _network)),
        "resolver": lambda key: top.get(key, _resolver),
        "metrics": lambda key: top.get(key, parse_local),
    }
    values, passes, servers, tables = {}, set(), [], {}
    with noting():
        top.allow((*readers, "format", "policy", "servers"))
    for key, read in readers.items():
        with noting():
            values[key] = read(key)
    with noting():
        policy = top.table("policy")
        for key in POLICIES:
            with noting():
                if policy.need(key, _passes, "drop"):
                    passes.add(key)
        policy.allow(POLICIES)
    with noting():
        for title, table in top.tables("servers"):
            tables[title] = table
            with noting():
                servers.append(_server(title, table))
    if len(values) == len(readers) and (servers or not mistakes):
        config = Config(**values, passes=frozenset(passes), servers=tuple(servers))
        for error in _conflicts(top, config, tables):
            note(error)
    if mistakes:
        raise InputError("\n".join(mistakes))
    return config
