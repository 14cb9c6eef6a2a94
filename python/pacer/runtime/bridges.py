"""Runs a bridge for each socket whose datagrams travel over TCP; bridge/main.c says how."""

import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .. import abi
from ..base.address import LOOPBACK, Address, cannot_listen
from ..base.errors import PacerError
from ..config import Config
from . import daemons
from .tenant import Tenant

CELLS, SERVICE = 0, 1
COUNTS = ("connections", "connections_taken", "connections_refused", "datagrams_dropped")


class Bridge(ExitStack):
    """Takes its port at once, and carries nothing until start()."""

    def __init__(self, address: Address, kind: socket.SocketKind) -> None:
        super().__init__()
        self._socket = self.enter_context(socket.socket(address.family, kind))
        self._control: socket.socket | None = None
        self.about: dict[str, Any] = {}
        try:
            self._socket.setsockopt(
                socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM
            )
            self._socket.bind(address.sockaddr)
            if kind == socket.SOCK_STREAM:
                self._socket.listen(socket.SOMAXCONN)
        except OSError as error:
            self.close()
            raise cannot_listen(address, error.errno, error.strerror) from None
        self._socket.setblocking(False)
        self.address = address._replace(port=self._socket.getsockname()[1])

    def start(self, carried: int, target: Address, **about: object) -> None:
        self._control = self.enter_context(daemons.running("bridge", "--control-fd", []))
        self._control.settimeout(daemons.ANSWER_WITHIN)
        setup = struct.pack("I", carried) + bytes(target.pack())
        socket.send_fds(self._control, [setup], [self._socket.fileno()])
        self.about = about

    def report(self) -> dict[str, Any]:
        with suppress(OSError, struct.error):
            if self._control and self._control.send(b"?"):
                counts = struct.unpack(f"{len(COUNTS)}Q", self._control.recv(1024))
                return self.about | dict(zip(COUNTS, counts, strict=True))
        raise PacerError(f"the bridge at {self.address} has stopped; start Pacer again")


def _way_in(listen: Iterable[Address]) -> Address:
    """The engine's port, by IPv4 if it can be, which has an address for each client."""
    ways = (LOOPBACK._replace(port=at.port) if at.ip.is_unspecified else at for at in listen)
    return min(ways, key=lambda way: way.ip.version)


class Bridges:
    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._running: dict[tuple[object, ...], Bridge] = {}

    @contextmanager
    def following(self, config: Config) -> Iterator[None]:
        """The tenant takes `config` within. If that fails, nothing has changed."""
        tenant, wanted = self._tenant, dict[tuple[object, ...], Bridge]()

        def want(key: tuple[object, ...], at: Address, kind: socket.SocketKind) -> Bridge:
            if key not in wanted:
                wanted[key] = self._running.get(key) or undo.enter_context(Bridge(at, kind))
            return wanted[key]

        if config.listen_tcp and tenant.control.host().flags & abi.Host.XEN:
            raise config.error(
                "cells by TCP would leave this guest at times of its own, past HyPace in Xen; "
                "remove `listen_tcp`"
            )
        with ExitStack() as undo:
            for at in config.listen_tcp:
                if not (bridge := want(("tcp", at), at, socket.SOCK_STREAM)).about:
                    where = str(bridge.address)
                    bridge.start(CELLS, _way_in(tenant.listen), kind="tcp", address=where)
            for to in (service.to for service in config.services.values() if service.udp):
                if not (bridge := want(("service", to), LOOPBACK, socket.SOCK_STREAM)).about:
                    bridge.start(SERVICE, to, kind="udp_service", address=str(to))
                tenant.bridged[to] = bridge.address
            for server in config.servers:
                for number, at in server.local_udp.items():
                    want(("local", server.name, number, at), at, socket.SOCK_DGRAM)
            yield
            undo.pop_all()
        self._keep(wanted)
        for tunnel, server in tenant.servers.items():
            for number, at in server.local_udp.items():
                if not (bridge := wanted["local", server.name, number, at]).about:
                    entrance = tenant.open_listener(tunnel, number, LOOPBACK)
                    bridge.callback(self._close_entrance, entrance)
                    about = {"address": str(bridge.address), "server": server.name}
                    bridge.start(SERVICE, entrance, kind="udp_local", **about, service=number)

    def _close_entrance(self, entrance: Address) -> None:
        with suppress(PacerError):
            self._tenant.close_listener(entrance)

    def _keep(self, wanted: dict[tuple[object, ...], Bridge]) -> None:
        for key in self._running.keys() - wanted.keys():
            self._running[key].close()
        self._running = wanted

    def close(self) -> None:
        self._keep({})

    def report(self) -> list[dict[str, Any]]:
        """Raises PacerError if one has stopped."""
        return [bridge.report() for bridge in self._running.values()]


def describe(bridge: dict[str, Any]) -> str:
    if bridge["kind"] == "tcp":
        return f"listening for tunnels at {bridge['address']} (TCP)"
    if bridge["kind"] == "udp_local":
        return f"listening at {bridge['address']} for datagrams to {bridge['server']}"
    return f"passing datagrams to the UDP service at {bridge['address']}"
