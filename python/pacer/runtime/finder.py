"""Finds a way to a server that does not answer: a new source port, and each address of its name."""

import threading
import time
from contextlib import suppress

from .. import abi
from ..base import address
from ..base.address import Address
from ..base.errors import PacerError
from ..base.log import Throttle, say
from .monitor import Monitor
from .tenant import Tenant

PORT_TURN = 5  # seconds for which one source port is tried
TURN = 4  # seconds for which one address is tried, and between two lookups of a name


class Finder:
    def __init__(self, tenant: Tenant, monitor: Monitor) -> None:
        self._tenant, self._monitor = tenant, monitor
        self._found: dict[str, list[Address]] = {}  # these two by HOST:PORT
        self._lookups: dict[str, threading.Thread] = {}
        self._since: dict[int, float] = {}  # by tunnel
        self._stuck_since: float | None = None
        self._pace, self._throttle = Throttle(TURN), Throttle()

    def _look_up(self, host: str) -> None:
        """In a thread, since a resolver can take a minute to fail. A failure forgets nothing."""

        def resolve() -> None:
            with suppress(ValueError):
                self._found[host] = [a for a in address.resolve(host) if not a.ip.is_unspecified]

        running = host in self._lookups and self._lookups[host].is_alive()
        if not running and self._pace.allows(host):
            self._lookups[host] = threading.Thread(target=resolve, daemon=True)
            self._lookups[host].start()

    def _try_new_port(self, now: float) -> None:
        """A firewall, a NAT or one of several parallel links may have dropped just our flow."""
        stuck = {tunnel for tunnel in self._tenant.servers if self._monitor.unanswered(tunnel)}
        self._stuck_since = (self._stuck_since or now) if stuck else None
        if self._stuck_since and now - self._stuck_since >= PORT_TURN:
            self._stuck_since = now
            with suppress(PacerError):
                self._tenant.call_from_new_port(stuck)

    def poll(self) -> None:
        now = time.monotonic()
        self._try_new_port(now)
        for tunnel, server in self._tenant.servers.items():
            state = self._monitor.state(tunnel)
            if not server.host or state == abi.State.UP:
                self._since.pop(tunnel, None)
                continue
            self._look_up(server.host)
            found, current = self._found.get(server.host), self._tenant.as_called(server).peer
            waited = now - self._since.setdefault(tunnel, now)
            # A silent tunnel still has flows, which a move to another server would reset.
            if not found or (current in found and (waited < TURN or state == abi.State.SILENT)):
                continue
            following = found[(found.index(current) + 1) % len(found) if current in found else 0]
            self._since[tunnel] = now
            if following != current:
                if self._throttle.allows((tunnel, following)):
                    say(f"tunnel to {server.name}: trying {following}")
                # This machine may lack the address's family. Then the next one has its turn.
                with suppress(PacerError):
                    self._tenant.call_at(server, following)
