"""Brings an engine to a configuration, changing only what differs, so that flows go on."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from typing import TypeVar

from .. import abi
from ..abi import eventlog, handshake
from ..base.address import Address, cannot_listen
from ..base.units import MS, SECOND, US
from ..config import DIRECTORY_SERVICE, Client, Config, Key, Peer, Server, shape
from ..config.identities import Credentials
from . import directory, limits, sources
from .control import Refused
from .engine import Attachment
from .ports import Ports

STOCK_RENEW = 120 * SECOND
STOCK_DELAY, STOCK_DELAY_EPOCHS = 100 * MS, 30

K = TypeVar("K")
P = TypeVar("P", bound=Peer)
# A listener: its address as asked for, and where that is for any port, its peer and service.
Listener = tuple[Address] | tuple[Address, str, int]


def _renumber(old: dict[K, int], keys: Iterable[K], busy: Iterable[int]) -> dict[K, int]:
    """Keys keep their numbers, and new ones take the lowest that are free."""
    keys = list(keys)
    taken = {old[key] for key in keys if key in old} | set(busy)
    free = (number for number in count() if number not in taken)
    return {key: old[key] if key in old else next(free) for key in keys}


@contextmanager
def _listening(address: Address) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        raise cannot_listen(address, refused.errno, refused.reason) from None


class Tenant:
    def __init__(self, backend: Attachment, config: Config, directory_at: Address | None) -> None:
        """Opens the UDP ports; follow with apply()."""
        self.control, self.limits, self.epoch_ns = backend
        self.config = Config(config.origin, config.engine, config.listen)
        self.peers: dict[int, Peer] = {}  # by tunnel
        # Clients with identities, who come and go in another thread. It holds the lock meanwhile.
        self.lock = threading.RLock()
        self.visitors: dict[int, Client] = {}  # by tunnel, like the next
        self.seats: dict[int, Address] = {}  # the source of each, and of those that have just left
        self.local: dict[tuple[int, int], Address] = {}  # as bound, by tunnel and service
        self.sources: dict[str, Address] = {}  # by the client's name
        self.bridged: dict[Address, Address] = {}  # where each UDP service takes its flows
        self._seated: dict[str, Address] = {}  # sources of listed visitors, by name
        self._takers: Counter[Address] = Counter()
        self._directory_at = directory_at
        self._called: dict[tuple[str, str | None], Address] = {}  # by a server's name and host
        self._shapes: dict[str, int] = {}
        self._commands: dict[int, bytes] = {}  # the last PEER of each tunnel
        self._backends: dict[int, dict[int, bytes]] = {}  # by tunnel and service
        self._listeners: dict[Listener, Address] = {}
        self._ports = Ports(self.control, config.listen)
        self.listen = self._ports.listen

    def shape_index(self, name: str) -> int:
        return self._shapes[name]

    def seat(self, tunnel: int, client: Client, listed: bool) -> None:
        """Make a tunnel ready for a visitor's flows."""
        source = sources.of_anyone(tunnel)
        if listed:
            held = self.sources.get(client.name) or self._seated.get(client.name)
            source = self._seated[client.name] = held or sources.pick(
                client.name, None, self._takers
            )
        self._takers[source] += 1
        self.visitors[tunnel], self.seats[tunnel] = client, source
        self.control.call(abi.Op.ASSIGN, abi.Assign(tunnel, self._shapes[client.shape]))
        self._set_backends({tunnel: client})

    def unseat(self, tunnel: int) -> None:
        """Its number stays taken until it is deleted from `seats`."""
        name, source = self.visitors.pop(tunnel).name, self.seats[tunnel]
        self._takers[source] -= 1
        if not self._takers[source]:
            del self._takers[source]
            self._seated.pop(name, None)
        self._set_backends({tunnel: None})

    def as_called(self, peer: P) -> P:
        """With the address that is in use, if the peer is a server that goes by a name."""
        if isinstance(peer, Server) and (peer.name, peer.host) in self._called:
            return replace(peer, peer=self._called[peer.name, peer.host])
        return peer

    def call_at(self, server: Server, address: Address) -> None:
        with self.lock:
            self._called[server.name, server.host] = address
            self._set_peers(self.servers)

    def call_from_new_port(self, tunnels: set[int]) -> None:
        with self.lock:
            self._ports.renew(tunnels, self.servers.keys() - tunnels)
            self._set_peers(self.servers)

    def check(self, config: Config) -> None:
        """Refuse what this engine can't become."""
        was = self.config
        changed = [
            name for name, old in vars(was.engine).items() if old != vars(config.engine)[name]
        ]
        changed += ["listen"] * (config.listen != was.listen)
        changed += ["cell"] * (config.cell != self.limits.cell)
        if changed:
            raise config.error(f"`{changed[0]}` can't change while Pacer runs; restart it")
        limits.check(config, self.limits, self.epoch_ns)

    def apply(self, config: Config, settled: Callable[[], None] = lambda: None) -> None:
        """All that may be refused comes first, so that a failure leaves things as they were.

        Then `settled` is called, and must unseat the visitors whom `config` does not suit.
        """
        self.check(config)
        wanted = {(type(peer), peer.name): peer for peer in config.peers}
        # No number passes straight to another peer: for a moment, connections would go astray.
        numbers = _renumber(
            {(type(p), p.name): n for n, p in self.peers.items()},
            wanted,
            [*self.peers, *self.seats],
        )
        if max(numbers.values(), default=0) >= self.limits.tunnels:
            raise config.error(
                f"old and new peers together are past the engine's limit of {self.limits.tunnels:,}"
                " tunnels; remove the old ones in one reload, and add the new in the next"
            )
        peers = {numbers[key]: peer for key, peer in wanted.items()}

        with ExitStack() as undo:
            for server in config.servers:
                self._ports.open_for(server.peer)
            listeners = self._open_listeners(peers, undo)
            shapes = self._stage(config)
            self._open_log(config)
            undo.pop_all()

        settled()
        # A key may pass from one peer to another, so those that lose theirs go first.
        for tunnel, peer in self.peers.items():
            if tunnel not in peers or peers[tunnel].key != peer.key or self._lost(peers[tunnel]):
                self.control.call(abi.Op.PEER, abi.Peer(tunnel, abi.Role.NONE))
                self._commands.pop(tunnel, None)
        if shapes is not None:
            self.control.run(abi.Op.COMMIT)
            self._shapes = shapes
        self.config, self.peers = config, peers
        self._takers -= Counter(self.sources.values())
        self.sources = sources.assign(config.clients, self.sources)
        self._takers += Counter(self.sources.values())
        self._set_backends(dict.fromkeys(self._backends) | self.clients | self.visitors)
        self._set_gate()
        # A reload does not move a tunnel that works, nor lose an address while DNS is away.
        self._called = {(s.name, s.host): self.as_called(s).peer for s in config.servers if s.host}
        self._set_peers(peers)
        self._set_listeners(listeners)

    def _lost(self, peer: Peer) -> bool:
        return isinstance(peer, Server) and self.as_called(peer).peer.ip.is_unspecified

    def _stage(self, config: Config) -> dict[str, int] | None:
        """Return the index of each shape, or None if they have not changed."""
        if config.shapes == self.config.shapes:
            return None
        # Until its peers have moved, a shape that is leaving must stay as it was.
        leaving = {n: s for n, s in self.config.shapes.items() if n not in config.shapes}
        indices = _renumber(self._shapes, config.shapes, [self._shapes[n] for n in leaving])
        staged = {self._shapes[name]: each for name, each in leaving.items()}
        staged |= {indices[name]: each for name, each in config.shapes.items()}
        try:
            self.control.run(abi.Op.BEGIN)
            for index in range(max(staged) + 1):
                self._stage_shape(staged.get(index))
        except Refused as refused:
            raise config.error(f"the engine refused a shape: {refused.reason}") from None
        return indices

    def _stage_shape(self, each: shape.Shape | None) -> None:
        """None fills an index that no peer uses."""
        each = each or shape.Cover(10**6, 10**6)
        self.control.call(abi.Op.SHAPE, each.pack(self.limits.cell))
        classes = each.classes()
        step = abi.CLASSES_PER_COMMAND
        runs = (classes[start : start + step] for start in range(0, len(classes), step))
        bodies = (bytes(abi.Classes(len(run), 0, tuple(run))) for run in runs)
        self.control.run_all(abi.Op.CLASSES, bodies)
        if isinstance(each, shape.Exchanges) and (load := each.schedule.load):
            self.control.call(abi.Op.LOAD, abi.LoadLimit(load.running, load.interval_ns))
        if rounds := shape.rounds_of(each, self.limits.cell):
            self.control.call(abi.Op.ROUNDS, rounds)

    def _open_log(self, config: Config) -> None:
        """A log that was moved away is begun anew, which is how it is rotated."""
        if config.log == self.config.log and (not config.log or config.log.exists()):
            return
        if not config.log:
            self.control.call(abi.Op.LOG, abi.Log(-1))
            return
        fd = eventlog.open_for_append(config.log)
        try:
            self.control.call(abi.Op.LOG, abi.Log(fd), fd)
        finally:
            os.close(fd)

    def _set_gate(self) -> None:
        host, stock = self.config.host, max(STOCK_DELAY, STOCK_DELAY_EPOCHS * self.epoch_ns)
        delay_us = min((self.config.engine.answer_delay or stock) // US, abi.DELAY_US_MAX)
        gate = abi.Gate(0, delay_us)
        if host:
            # Else hellos from forged addresses could take all the tunnels.
            gate.flags = abi.GATE_OPEN | abi.GATE_COOKIES * bool(host.anyone)
            gate.key[:] = handshake.envelope_key(host.identity.public)
        if self.limits.letters:
            self.control.call(abi.Op.GATE, gate)

    def _set_peers(self, peers: Mapping[int, Peer]) -> None:
        changed: dict[abi.Op, dict[int, bytes]] = {abi.Op.PEER: {}, abi.Op.DIAL: {}}
        for tunnel, peer in peers.items():
            op, dial = abi.Op.PEER, abi.Dial(abi.Peer(tunnel))
            command = dial.peer
            if isinstance(peer, Server) and isinstance(peer.key, Credentials):
                op, dial.renew_ms = abi.Op.DIAL, (peer.terms.renew or STOCK_RENEW) // MS
                command.key[:] = handshake.envelope_key(peer.key.server_key)
            elif isinstance(peer.key, Key):
                command.key[:] = peer.key.secret
            if isinstance(peer, Client):
                command.role, command.shape = abi.Role.SERVER, self._shapes[peer.shape]
                command.timeout_ms = (peer.timeout or 0) // MS
            else:
                terms, address = peer.terms, self.as_called(peer).peer
                if address.ip.is_unspecified:
                    continue
                command.role, command.server = abi.Role.CLIENT, address.pack()
                command.endpoint = self._ports.endpoint(tunnel, address)
                command.timeout_ms = (terms.timeout or 0) // MS
                command.keepalive_ms = (terms.keepalive or 0) // MS
                command.rekey_log2 = terms.rekey_log2 or 0
                command.max_part_cells = terms.max_part or 0
                if terms.max_rate:
                    spacing = shape.spacing_of(terms.max_rate, self.limits.cell)
                    command.min_spacing_ns = min(spacing, 2**32 - 1)
            if self._commands.get(tunnel) != bytes(dial):
                changed[op][tunnel] = bytes(dial)
        for op, bodies in changed.items():
            self.control.run_all(op, bodies.values())
            self._commands |= bodies

    def source_of(self, tunnel: int, client: Client) -> Address:
        return self.sources[client.name] if client.key else self.seats[tunnel]

    def _wanted_backends(self, tunnel: int, client: Client) -> Iterator[abi.Backend]:
        own = self.source_of(tunnel, client)
        for number in client.services:
            service = self.config.services[number]
            to = self.bridged[service.to] if service.udp else service.to
            backend = abi.Backend(tunnel, number, to.pack(), name=client.name.encode())
            backend.flags = abi.BACKEND_PROXY * service.proxy_protocol
            backend.client = own.pack()
            # Only this machine can answer a loopback address.
            answerable = client.source or to.ip.is_loopback
            if own.family == to.family and answerable and not service.hide_clients:
                backend.source = own.pack()
            yield backend
        if self._directory_at:
            source = directory.source_of(tunnel).pack()
            yield abi.Backend(tunnel, DIRECTORY_SERVICE, self._directory_at.pack(), source)

    def _set_backends(self, clients: Mapping[int, Client | None]) -> None:
        changed = []
        for tunnel, client in clients.items():
            backends = self._wanted_backends(tunnel, client) if client else ()
            old, wanted = self._backends.pop(tunnel, {}), {b.service: bytes(b) for b in backends}
            for service in old.keys() - wanted.keys():
                self.control.call(abi.Op.UNBACKEND, abi.Backend(tunnel, service))
            changed += [body for service, body in wanted.items() if old.get(service) != body]
            if wanted:
                self._backends[tunnel] = wanted
        self.control.run_all(abi.Op.BACKEND, changed)

    @property
    def everyone(self) -> dict[int, Peer]:
        return {**self.peers, **self.visitors}

    @property
    def clients(self) -> dict[int, Client]:
        return {n: peer for n, peer in self.peers.items() if isinstance(peer, Client)}

    @property
    def servers(self) -> dict[int, Server]:
        return {n: peer for n, peer in self.peers.items() if isinstance(peer, Server)}

    def open_listener(self, tunnel: int, service: int, address: Address) -> Address:
        with _listening(address):
            bound = self.control.call(abi.Op.LISTEN, abi.Listen(tunnel, service, address.pack()))
        return Address.unpack(bound.address)

    def close_listener(self, address: Address) -> None:
        self.control.call(abi.Op.UNLISTEN, abi.Listen(address=address.pack()))

    @staticmethod
    def _wanted_listeners(
        peers: dict[int, Peer],
    ) -> Iterator[tuple[Listener, int, int, Address]]:
        for tunnel, peer in peers.items():
            for service, address in peer.local.items() if isinstance(peer, Server) else ():
                identity = (address,) if address.port else (address, peer.name, service)
                yield identity, tunnel, service, address

    def _open_listeners(self, peers: dict[int, Peer], undo: ExitStack) -> dict[Listener, Address]:
        listeners = {}
        for identity, tunnel, service, address in self._wanted_listeners(peers):
            if identity in self._listeners:
                listeners[identity] = self._listeners[identity]
            else:
                listeners[identity] = self.open_listener(tunnel, service, address)
                undo.callback(self.close_listener, listeners[identity])
        return listeners

    def _set_listeners(self, listeners: dict[Listener, Address]) -> None:
        for identity in self._listeners.keys() - listeners.keys():
            self.close_listener(self._listeners[identity])
        local = {}
        for identity, tunnel, service, _ in self._wanted_listeners(self.peers):
            local[tunnel, service] = address = listeners[identity]
            if identity in self._listeners and self.local.get((tunnel, service)) != address:
                self.open_listener(tunnel, service, address)
        self._listeners, self.local = listeners, local
