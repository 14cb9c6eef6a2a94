"""Runs one tenant in the foreground, for `pacer serve`, `connect` and `up`."""

import resource
import select
import selectors
import signal
import socket
import time
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import abi
from ..base.errors import EXIT_DONE, NotYet, PacerError
from ..base.log import Throttle, say, show_times
from ..config import Config, keys
from ..config.shape import Exchanges
from . import bridges, engine, instances, keynode
from .directory import Directory
from .finder import Finder
from .greeter import Greeter
from .monitor import Monitor
from .tenant import Tenant

if TYPE_CHECKING:
    from .proxy import Proxy

POLL, QUICK_POLL = 1.0, 0.1  # seconds
START_WITHIN = 120  # seconds of waiting for a name or a hypaced; then a service manager takes over


@contextmanager
def _signals() -> Iterator[socket.socket]:
    """Yield a socket from which the number of each signal can be read."""
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.fileno())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        try:
            yield reader
        finally:
            signal.set_wakeup_fd(-1)


def _says_stop(signals: socket.socket) -> bool:
    return any(number != signal.SIGHUP for number in signals.recv(4096))


def _warn(config: Config) -> None:
    for path in config.revoked:
        say(f"{path} is gone, so its client has no access")
    if any(isinstance(shape, Exchanges) and shape.learn for shape in config.shapes.values()):
        say("warning: learn mode hides nothing. Use it with test traffic, to record an event log")
    if hasty := [number for each in config.schedules for number in each.hasty_classes()]:
        say(
            f"warning: the delay of class {hasty[0]} leaves no room after the decide of [first], "
            "so it can overflow in a flow's first exchange; raise delay or lower decide"
        )
    if config.engine.export_keys:
        say(f"warning: whoever reads {config.engine.export_keys} can decrypt the tunnels")
    if exposed := [path for path in config.secret_files if keys.is_exposed(path)]:
        others = f" and {len(exposed) - 1} more" if exposed[1:] else ""
        say(f"warning: all users can read {exposed[0]}{others}; run chmod 600")


class Supervisor:
    def __init__(
        self,
        stack: ExitStack,
        command: str,
        load: Callable[[], Config],
        stop: socket.socket,
        requests: socket.socket,
    ) -> None:
        self._load, self._signals = load, stop
        config = load()
        # A service must come back after a revocation, but flags are typed anew.
        if command != "up" or not (config.peers or config.host):
            config.require_keys()
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._selector.register(stop, selectors.EVENT_READ)
        attachment = stack.enter_context(engine.attached(config))
        self._directory = None
        if config.listen:
            self._directory = stack.enter_context(closing(Directory(self._selector)))
        self._tenant = Tenant(
            attachment, config, self._directory.address if self._directory else None
        )
        self._monitor = Monitor(self._tenant, command)
        self._finder = Finder(self._tenant, self._monitor)
        self._leases: dict[Path, keynode.Lease] = {}
        self._greeter = None
        if attachment.limits.letters:
            self._greeter = stack.enter_context(Greeter(self._tenant))
            self._greeter.start()
        self._proxies: dict[str, Proxy] = {}
        stack.callback(self._keep_proxies, {})
        self._bridges = stack.enter_context(closing(bridges.Bridges(self._tenant)))
        self._apply(config)

        self._metrics = {}
        for name, secret in (("metrics", False), ("secret_metrics", True)):
            if address := getattr(config.engine, name):
                from . import metrics

                self._latest = self._report()
                serving = metrics.serving(address, lambda: self._latest, secret)
                self._metrics[name] = str(stack.enter_context(serving))

        handlers = {"status": self._status, "reload": lambda: instances.reloaded(self._reload)}
        self._selector.register(
            requests, selectors.EVENT_READ, lambda: instances.answer(requests, handlers)
        )
        # Once the engine has gone, polling raises Gone. Other threads' answers must not wake us.
        gone = stack.enter_context(select.epoll())
        gone.register(attachment.control, select.EPOLLHUP)
        self._selector.register(gone, selectors.EVENT_READ, self._monitor.poll)
        _warn(config)
        self._announce()

    def _announce(self) -> None:
        tenant = self._tenant
        for address in tenant.listen:
            say(f"listening for tunnels at {address} (UDP)")
        for bridge in self._bridges.report():
            say(bridges.describe(bridge))
        for (tunnel, _), address in tenant.local.items():
            say(f"listening at {address} for connections to {tenant.peers[tunnel].name}")
        for name, proxy in self._proxies.items():
            say(f"listening at {proxy.address} as an HTTP CONNECT and SOCKS5 proxy to {name}")
        for name, address_text in self._metrics.items():
            say(f"{name.replace('_', ' ')} at http://{address_text}/metrics")

    def _apply(self, config: Config) -> None:
        proxies = {}
        # A key from the key centre is ours only while its node goes on serving it.
        leased = filter(keynode.is_secret, config.secret_files)
        leases = {path: self._leases.get(path) or keynode.Lease(path) for path in leased}
        with ExitStack() as undo:
            for server in config.servers:
                if not server.proxy:
                    continue
                # asyncio is slow to import in a small VM, and only a proxy needs it.
                from .proxy import Proxy

                proxy = self._proxies.get(server.name)
                if not proxy or proxy.asked != server.proxy:
                    proxy = undo.enter_context(closing(Proxy(server.proxy)))
                proxies[server.name] = proxy
            with self._bridges.following(config):
                (self._greeter or self._tenant).apply(config)
            undo.pop_all()
        self._leases = leases
        self._keep_proxies(proxies)
        for tunnel, server in self._tenant.servers.items():
            if server.name in proxies:
                proxies[server.name].start(self._tenant, tunnel)
        if self._directory:
            clients = ChainMap(self._tenant.clients, self._tenant.visitors)
            self._directory.publish(clients, config.services)

    def _keep_proxies(self, proxies: dict[str, "Proxy"]) -> None:
        for name, proxy in self._proxies.items():
            if proxies.get(name) is not proxy:
                proxy.close()
        self._proxies = proxies

    def _report(self) -> dict[str, Any]:
        with self._tenant.lock:
            report = self._monitor.report()
            if self._greeter:
                self._greeter.complete(report)
        for tunnel in report["tunnels"]:
            if tunnel["role"] == "client" and (proxy := self._proxies.get(tunnel["name"])):
                tunnel |= {"proxy": str(proxy.address), "names": sorted(proxy.names or ())}
        return report | {"bridges": self._bridges.report()}

    def _status(self) -> dict[str, Any]:
        self._monitor.poll(everything=True)
        return self._report() | self._metrics

    def _reload(self) -> str:
        try:
            config = self._load()
            self._apply(config)
        except Exception:
            self._revoke()
            raise
        _warn(config)
        classes = sum(len(schedule.classes) for schedule in config.schedules)
        classes += sum(len(each.classes) - 1 for each in config.page_loads)
        revoked = f", revoked: {len(config.revoked)}" if config.revoked else ""
        return f"peers: {len(self._tenant.peers)}, classes: {classes}{revoked}"

    def _revoke(self) -> None:
        """A client whose key file is gone loses its access even if the rest is refused."""
        config = self._tenant.config
        gone = {each.name for each in config.clients if each.key and keys.is_gone(each.key.path)}
        if gone:
            kept = tuple(client for client in config.clients if client.name not in gone)
            self._apply(replace(config, clients=kept))
            say(f"revoked {', '.join(sorted(gone))}, whose key file is gone")

    def run(self) -> int | None:
        """Return None when told to stop, or the size of cell to begin again with."""
        config = self._tenant.config
        follows_server = len(config.peers) == 1 and not config.listen and not config.engine.cell
        due = time.monotonic() + QUICK_POLL
        while True:
            for key, _ in self._selector.select(max(0, due - time.monotonic())):
                if key.data:
                    key.data()
                elif _says_stop(self._signals):
                    self._finish()
                    return None
                else:
                    instances.reloaded(self._reload)
            if time.monotonic() >= due:
                self._monitor.poll()
                self._finder.poll()
                self._bridges.report()
                if self._greeter:
                    self._greeter.check()
                if sum(lease.refresh() for lease in self._leases.values()):
                    instances.reloaded(self._reload)
                cell = self._monitor.refused_cell()
                if follows_server and cell and cell <= abi.CELL_MAX:
                    return cell
                if self._metrics:
                    self._latest = self._report()
                due = time.monotonic() + (POLL if self._monitor.is_settled else QUICK_POLL)

    def _finish(self) -> None:
        # A service manager may have signalled the daemons too.
        with suppress(PacerError):
            self._monitor.flush()


def _with_cell(load: Callable[[], Config], cell: int) -> Config:
    return replace(load(), server_cell=cell)


def _wait(reason: NotYet, signals: socket.socket, requests: socket.socket) -> bool:
    """Pause before another try at starting. Return False if told to stop."""

    def explain() -> dict[str, Any]:
        raise PacerError(f"waiting to start: {reason}")

    ready, _, _ = select.select([signals, requests], [], [], POLL)
    if requests in ready:
        instances.answer(requests, {"status": explain, "reload": explain})
    return not (signals in ready and _says_stop(signals))


def run(command: str, load: Callable[[], Config]) -> int:
    """`load` reads the configuration, now and at each reload."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a flow takes a descriptor
    show_times()
    deadline, throttle = time.monotonic() + START_WITHIN, Throttle()
    with _signals() as signals, instances.listening() as requests:
        while True:
            try:
                with ExitStack() as stack:
                    cell = Supervisor(stack, command, load, signals, requests).run()
            except NotYet as reason:
                if time.monotonic() > deadline:
                    raise
                if throttle.allows(str(reason)):
                    say(f"waiting to start: {reason}")
                if _wait(reason, signals, requests):
                    continue
                return EXIT_DONE
            if cell is None:
                return EXIT_DONE
            say(f"starting again with the server's cells of {cell} bytes")
            load = partial(_with_cell, load, cell)
