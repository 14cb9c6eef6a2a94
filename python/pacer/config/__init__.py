"""What one tenant runs, and pacer.toml, which says it. Flags build the same model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

from .. import abi
from ..base import tomlfile
from ..base.address import Address, parse_local, parse_peer, parse_published, parse_remote
from ..base.errors import InputError
from ..base.tomlfile import Table
from ..base.units import parse_rate, whole
from . import keys, roster, schedule, settings, shape, visits
from .identities import Credentials, Group, Host, Mix
from .settings import Admission, Engine, Handshake, Terms
from .shape import Cover, Exchanges, PageLoads, Shape

FORMAT = 1
DIRECTORY_SERVICE = abi.SERVICES_MAX - 1  # lists the published names; see directory.py
MAX_NAMES = 256
# The other endpoints are a client's: for IPv4 and IPv6, on loopback and off it.
MAX_LISTEN = abi.ENDPOINTS_MAX - 4


@dataclass(frozen=True)
class Key:
    path: Path = field(compare=False)
    secret: bytes = field(repr=False)

    @classmethod
    def load(cls, path: Path) -> "Key":
        return cls(path, keys.load(path))


@dataclass(frozen=True)
class Service:
    """A backend of ours."""

    to: Address
    names: tuple[str, ...] = ()
    proxy_protocol: bool = False
    hide_clients: bool = False  # all connections come from one address
    udp: bool = False


@dataclass(frozen=True)
class Client:
    """A peer that calls us."""

    name: str
    key: Key | None  # None if it has an identity
    shape: str
    services: tuple[int, ...]
    source: Address | None = None
    timeout: int | None = None


@dataclass(frozen=True)
class Server:
    """A peer that we call."""

    name: str
    key: Key | Credentials
    peer: Address
    local: Mapping[int, Address]  # by service
    proxy: Address | None = None
    terms: Terms = Terms()
    host: str | None = None  # the HOST:PORT that `peer` came from, if that has a name
    local_udp: Mapping[int, Address] = field(default_factory=dict)  # by service


Peer = Client | Server


@dataclass(frozen=True)
class Config:
    origin: str  # for messages: the file, or the command
    engine: Engine = Engine()
    listen: tuple[Address, ...] = ()
    log: Path | None = None
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    services: Mapping[int, Service] = field(default_factory=dict)
    clients: tuple[Client, ...] = ()
    servers: tuple[Server, ...] = ()
    server_cell: int = abi.CELL_STOCK  # what a client has learned from its server
    revoked: tuple[Path, ...] = ()  # clients' key files that are gone
    host: Host | None = None
    listen_tcp: tuple[Address, ...] = ()  # for clients whose UDP is blocked

    @property
    def has_identities(self) -> bool:
        return bool(self.host) or any(isinstance(s.key, Credentials) for s in self.servers)

    @property
    def secret_files(self) -> list[Path]:
        files = [self.host.identity.path, self.host.mix.path] if self.host else []
        for key in (peer.key for peer in self.peers):
            if isinstance(key, Credentials):
                files += [key.identity.path if key.identity else None, key.mix.path]
            elif key:
                files.append(key.path)
        return list(dict.fromkeys(filter(None, files)))

    @property
    def peers(self) -> tuple[Peer, ...]:
        return self.clients + self.servers

    @property
    def schedules(self) -> list[schedule.Schedule]:
        return [s.schedule for s in self.shapes.values() if isinstance(s, Exchanges)]

    @property
    def page_loads(self) -> list[visits.Visits]:
        return [s.visits for s in self.shapes.values() if isinstance(s, PageLoads)]

    @property
    def cell(self) -> int:
        cells = [s.cell for s in self.schedules] + [s.cell for s in self.page_loads]
        return self.engine.cell or next(iter(cells), self.server_cell)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.origin}: {message}")

    def checked(self) -> "Config":
        """Refuse what no single key or flag shows to be wrong."""
        names = [name for service in self.services.values() for name in service.names]
        for count, limit, what in (
            (len(self.listen), MAX_LISTEN, "addresses to listen at"),
            (len(self.shapes), abi.SHAPES_MAX, "shapes"),
            (len(self.services), DIRECTORY_SERVICE, "services"),
            (len(names), MAX_NAMES, "published names"),
            (len(self.peers), abi.TUNNELS_MAX, "peers"),
            (sum(len(s.classes) for s in self.schedules), abi.CLASSES_MAX, "classes"),
        ):
            if count > limit:
                raise self.error(f"{count:,} {what} are past the limit of {limit:,}; use fewer")
        if twice := [name for name in names if names.count(name) > 1]:
            raise self.error(f"{twice[0]} is published twice; give it to one service")
        if any(each.hide_clients and each.proxy_protocol for each in self.services.values()):
            raise self.error("the PROXY header names a client, and hide_clients hides it; drop one")
        self._check_udp()
        self._check_shapes()
        self._check_peers()
        self._check_ports()
        return self

    def _check_udp(self) -> None:
        udp = {number for number, service in self.services.items() if service.udp}
        if any(self.services[n].names or self.services[n].proxy_protocol for n in udp):
            raise self.error("a UDP service can have no names and no PROXY header; remove them")
        served: list[Client | Group] = [*self.clients, *(self.host.groups if self.host else ())]
        for each in served:
            if udp & {*each.services} and not isinstance(self.shapes[each.shape], Cover):
                raise self.error(
                    f"datagrams are no exchanges, so a UDP service needs cover; give {each.name} "
                    "cover, or list its other `services`"
                )

    def _check_shapes(self) -> None:
        if not self.servers and any(each.backend for each in self.schedules):
            raise self.error(
                "the schedule has [backend], and no backend is called from here; run `pacer up` "
                "with a [server.NAME] for each, or remove [backend]"
            )
        for name, each in self.shapes.items():
            if isinstance(each, Cover):
                if each.anchored and each.burst_ns:
                    raise self.error("an anchored backend needs constant cover; drop the burst")
                try:
                    shape.check_rate(min(each.down, each.up, each.anchored or each.up), self.cell)
                except ValueError as error:
                    raise self.error(str(error)) from None
            elif isinstance(each, PageLoads):
                if each.visits.cell != self.cell:
                    raise self.error(
                        f"the visits of {name} count cells of {each.visits.cell} bytes, and the "
                        f"tunnel's have {self.cell}; cluster again from a --base with that cell"
                    )
            elif not each.learn and each.schedule.cell != self.cell:
                raise self.error(
                    f"the schedule of {name} counts cells of {each.schedule.cell} bytes, and the "
                    f"tunnel's have {self.cell}; set cell = {self.cell} in the schedule, and check "
                    "that each class still holds its largest reply"
                )

    def _check_peers(self) -> None:
        owners: dict[bytes, Key] = {}
        mixes = [each.key.mix for each in self.servers if isinstance(each.key, Credentials)]
        for mix in mixes + ([self.host.mix] if self.host else []):
            if obstacle := mix.obstacle(self.cell):
                raise self.error(obstacle)
        if self.host and sum(not group.sources for group in self.host.groups) > 1:
            raise self.error("two groups allow anyone; keep one")
        for key in (peer.key for peer in self.peers if isinstance(peer.key, Key)):
            if key.secret in owners:
                raise self.error(
                    f"{owners[key.secret].path} and {key.path} hold the same key, and a key has "
                    "one tunnel at a time; make one for each peer with `pacer genkey`"
                )
            owners[key.secret] = key

    @property
    def tcp_listeners(self) -> list[Address]:
        addresses = [self.engine.metrics, self.engine.secret_metrics, *self.listen_tcp]
        addresses += [at for each in self.servers for at in (*each.local.values(), each.proxy)]
        return list(filter(None, addresses))

    def _check_ports(self) -> None:
        udp = [at for each in self.servers for at in each.local_udp.values()]
        for addresses in (self.tcp_listeners, [*dict.fromkeys(self.listen), *udp]):
            taken: dict[tuple[int, int], list[Address]] = {}
            for address in filter(lambda each: each.port, addresses):
                others = taken.setdefault((address.ip.version, address.port), [])
                anywhere = any(each.ip.is_unspecified for each in (address, *others[:1]))
                if others and (anywhere or address in others):
                    raise self.error(f"{address} has two listeners; give each its own port")
                others.append(address)

    def require_keys(self) -> None:
        """Where a key file that is gone is more likely a slip than a revocation."""
        if self.revoked:
            raise InputError(
                f"{self.revoked[0]}: No such file or directory; check the name, or if its client "
                "was revoked, remove the client"
            )


parse_peer_name = roster.parse_name
_OF_HOSTS = (*settings.names(Handshake), *settings.names(Admission))


def load(path: Path) -> Config:
    top = tomlfile.read_toml(path)
    top.check_format(FORMAT)
    tables = ("engine", "shape", "service", "client", "allow", "server")
    top.allow(("format", "listen", "listen_tcp", "log", "identity", *_OF_HOSTS, *tables))
    top.table("engine").allow(settings.names(Engine))
    engine = settings.from_table(top.table("engine"), Engine)
    listen = tuple(top.each("listen", parse_local))
    listen_tcp = tuple(top.each("listen_tcp", parse_local))
    shapes = {name.lower(): _shape(table, engine) for name, table in top.tables("shape")}
    services = {_number(table, None): _service(table) for _, table in top.tables("service")}
    files = [(table, table.get("key", table.file)) for _, table in top.tables("client")]
    gone = {file: None for _, file in files if file and keys.is_gone(file)}
    clients = tuple(_client(table, shapes, services) for table, file in files if file not in gone)
    servers = tuple(_server(table) for _, table in top.tables("server"))
    host = _host(top, shapes, services)
    if not listen and (files or host or listen_tcp or not servers):
        raise top.error(None, 'add listen = "0.0.0.0:4500" to serve, or [server.NAME] to connect')
    if listen and not (shapes and services):
        raise top.error("listen", "needs a [shape.NAME] and a [service.0]; add them")
    log = top.get("log", top.file)
    parts = engine, listen, log, shapes, services, clients, servers
    return Config(
        str(path), *parts, revoked=tuple(gone), host=host, listen_tcp=listen_tcp
    ).checked()


def _name(table: Table) -> str:
    try:
        return parse_peer_name(table.where[-1])
    except ValueError as error:
        raise table.error(None, str(error)) from None


def _number(table: Table, key: str | None) -> int:
    """A service's number, which is a key of the table or else its name."""
    text = key or table.where[-1]
    if not re.fullmatch("0|[1-9][0-9]{0,2}", text) or int(text) >= DIRECTORY_SERVICE:
        raise table.error(key, f"needs a service's number, from 0 to {DIRECTORY_SERVICE - 1}")
    return int(text)


def _shape(table: Table, engine: Engine) -> Shape:
    table.allow(("schedules", "visits", "learn", "cover", "cover_up", "burst", "anchored"))
    schedules, rate = table.get("schedules", table.file), table.get("cover", parse_rate)
    loads = table.get("visits", table.file)
    if [bool(schedules), bool(loads), bool(rate), table.flag("learn")].count(True) != 1:
        raise table.error(None, "needs exactly one of schedules, visits, cover and learn = true")
    if rate:
        up, burst = table.get("cover_up", parse_rate), table.get("burst", shape.parse_burst)
        return Cover(rate, up or rate, burst or 0, table.get("anchored", parse_rate) or 0)
    for key in ("cover_up", "burst", "anchored"):
        if key in table:
            raise table.error(key, "belongs with cover; remove it")
    if loads:
        return PageLoads(visits.load(loads))
    if schedules:
        return Exchanges(schedule.load(schedules))
    return shape.learning(engine.cell or abi.CELL_STOCK)


def _service(table: Table) -> Service:
    table.allow(("to", "names", "proxy_protocol", "hide_clients", "udp"))
    to = table.need("to", parse_remote, "127.0.0.1:8080")
    names = tuple(table.each("names", parse_published))
    return Service(to, names, *map(table.flag, ("proxy_protocol", "hide_clients", "udp")))


def _served(
    table: Table, shapes: Mapping[str, Shape], services: Mapping[int, Service]
) -> tuple[str, tuple[int, ...]]:
    """The shape and the services of a client, or of a group."""
    chosen = table.get("shape", str.lower) or (next(iter(shapes)) if len(shapes) == 1 else "")
    if chosen not in shapes:
        raise table.error("shape", f"must name a [shape.NAME]: {', '.join(shapes) or 'add one'}")
    allowed = table.each("services", whole(0, DIRECTORY_SERVICE - 1))
    if missing := [number for number in allowed if number not in services]:
        raise table.error("services", f"has {missing[0]}; add [service.{missing[0]}] or remove it")
    return chosen, tuple(allowed if "services" in table else services)


def _client(table: Table, shapes: Mapping[str, Shape], services: Mapping[int, Service]) -> Client:
    table.allow(("key", "shape", "services", "source", "timeout"))
    name, served = _name(table), _served(table, shapes, services)
    return Client(
        name,
        Key.load(table.need("key", table.file, f"{name}.key")),
        *served,
        table.get("source", lambda text: Address(ip_address(text.strip()))),
        table.get("timeout", settings.parse_timeout),
    )


def _group(table: Table, shapes: Mapping[str, Shape], services: Mapping[int, Service]) -> Group:
    table.allow(("keys", "anyone", "shape", "services", "timeout"))
    sources = tuple(table.each("keys", table.file))
    if bool(sources) == table.flag("anyone"):
        raise table.error(None, 'needs exactly one of keys = "clients" and anyone = true')
    timeout = table.get("timeout", settings.parse_timeout)
    return Group(_name(table), sources, *_served(table, shapes, services), timeout)


def _host(top: Table, shapes: Mapping[str, Shape], services: Mapping[int, Service]) -> Host | None:
    if "identity" not in top:
        if stray := [key for key in ("allow", *_OF_HOSTS) if key in top]:
            raise top.error(stray[0], 'needs an identity; add identity = "server.key" at the top')
        return None
    groups = tuple(_group(table, shapes, services) for _, table in top.tables("allow"))
    if not groups:
        raise top.error("identity", 'lets nobody in; add [allow.NAME], with keys = "clients"')
    identity = keys.Identity.load(top.need("identity", top.file, "server.key"))
    mix = Mix.load(settings.from_table(top, Handshake))
    return Host(identity, groups, mix, settings.from_table(top, Admission))


def _server_key(table: Table, name: str) -> Key | Credentials:
    if "key" not in table:
        server_key = table.need("server_key", table.file, f"{name}.pub")
        handshake = settings.from_table(table, Handshake)
        return Credentials.load(server_key, table.get("identity", table.file), handshake)
    for key in ("server_key", "identity", "renew", *settings.names(Handshake)):
        if key in table:
            raise table.error(key, "is for identities, and key for a shared key; keep one kind")
    return Key.load(table.need("key", table.file, f"{name}.key"))


def _locals(table: Table, key: str) -> dict[int, Address]:
    """By service. One address alone is for service 0."""
    if table.is_table(key):
        each = table.table(key)
        return {_number(each, number): each.need(number, parse_local, "") for number in each}
    address = table.get(key, parse_local)
    return {0: address} if address else {}


def _server(table: Table) -> Server:
    of_keys = ("key", "server_key", "identity", *settings.names(Handshake))
    table.allow(("peer", *of_keys, "local", "local_udp", "proxy", *settings.names(Terms)))
    name = _name(table)
    local, local_udp = _locals(table, "local"), _locals(table, "local_udp")
    proxy = table.get("proxy", parse_local)
    if not (local or local_udp or proxy):
        raise table.error(None, 'needs a listener; add local = "127.0.0.1:9000", or proxy')
    peer, host = table.need("peer", parse_peer, "192.0.2.1:4500")
    key = _server_key(table, name)
    return Server(name, key, peer, local, proxy, settings.from_table(table, Terms), host, local_udp)
